/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl partition */
#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "argument.h"
#include "commands.h"
#include "provider.h"

#define ROW "%-7s %-7s %-4s %-12s %-12s %s"
#define NEEDS_PKEY "a PKey from 1 to 0xffff is needed, as 0x8001 or in decimal"
/* The next means "no change" to chown(). */
#define ID_MAX (UINT32_MAX - 1)

/* The last id that was looked up. Thousands of files tend to share a few. */
struct name {
	id_t id;
	char text[64];
};

struct listing {
	size_t rows;
	struct name owner;
	struct name group;
	char pkey[8];
	char mode[8];
};

static void find_name(struct name *name, id_t id, bool of_group)
{
	const struct passwd *user;
	const struct group *group;

	if (*name->text && name->id == id)
		return;
	name->id = id;
	user = of_group ? NULL : getpwuid(id);
	group = of_group ? getgrgid(id) : NULL;
	if (user || group)
		snprintf(name->text, sizeof(name->text), "%s",
			 user ? user->pw_name : group->gr_name);
	else
		snprintf(name->text, sizeof(name->text), "%u", id);
}

/* Fills in the listing's texts, and gives the members of a JSON object. */
static void spell(const struct fi_weft_partition *partition, struct listing *listing)
{
	snprintf(listing->pkey, sizeof(listing->pkey), "0x%04x", partition->pkey);
	snprintf(listing->mode, sizeof(listing->mode), "%04o", partition->mode & 07777);
	if (partition->mode) {
		find_name(&listing->owner, partition->owner, false);
		find_name(&listing->group, partition->group, true);
	} else {
		*listing->mode = *listing->owner.text = *listing->group.text = '\0';
	}
	json_text("pkey", listing->pkey);
	json_bool("usable", !partition->error);
	json_text("reason", partition->reason);
	json_text("warning", partition->warning);
	json_text("path", partition->path);
	json_text("mode", listing->mode);
	json_text("owner", listing->owner.text);
	json_text("group", listing->group.text);
	json_text("label", partition->label);
	json_text("pkey_label", partition->pkey_label);
}

static const char *or_dash(const char *text)
{
	return *text ? text : "-";
}

static int list_one(const struct fi_weft_partition *partition, void *context)
{
	struct listing *listing = context;

	if (!listing->rows++)
		say(ROW, "PKEY", "USABLE", "MODE", "OWNER", "GROUP", "LABEL");
	json_open(NULL, '{');
	spell(partition, listing);
	json_close('}');
	say(ROW, listing->pkey, partition->error ? "no" : "yes", or_dash(listing->mode),
	    or_dash(listing->owner.text), or_dash(listing->group.text), or_dash(partition->label));
	if (*partition->warning)
		say("        warning: %s", partition->warning);
	return 0;
}

int run_partition_list(const struct request *request)
{
	struct listing listing = { 0 };
	struct provider provider;
	const char *directory;
	char why[TEXT_MAX];
	int ret;

	if (!provider_open(&provider, why))
		return fail("%s", why);
	directory = provider.partitions->directory(provider.fabric);
	json_open(NULL, '{');
	json_text("directory", directory);
	json_open("partitions", '[');
	ret = provider.partitions->list(provider.fabric, list_one, &listing);
	json_close(']');
	if (ret) {
		snprintf(why, sizeof(why), "cannot read %s: %s", directory, strerror(-ret));
		json_text("error", why);
	} else if (!listing.rows) {
		say("%s has no partitions", directory);
	}
	json_close('}');
	provider_close(&provider);
	return ret && !json_wanted ? fail("%s", why) : ret != 0;
}

/* @context is the verb for what has just been done to it, or NULL if it is being checked. */
static int show_one(const struct fi_weft_partition *partition, void *context)
{
	const bool refused = !context && partition->error;
	struct listing listing = { 0 };

	json_open(NULL, '{');
	spell(partition, &listing);
	if (refused)
		json_text("error", partition->reason);
	json_close('}');

	if (context)
		say("%s partition %s", (const char *)context, listing.pkey);
	else
		say("you may %suse partition %s%s%s", refused ? "not " : "", listing.pkey,
		    refused ? ": " : "", partition->reason);
	if (partition->mode)
		say("  key file:    %s, mode %s, owner %s, group %s", partition->path, listing.mode,
		    listing.owner.text, listing.group.text);
	if (*partition->label)
		say("  its label:   %s", partition->label);
	if (*partition->pkey_label)
		say("  PKey label:  %s", partition->pkey_label);
	if (*partition->warning)
		say("  warning:     %s", partition->warning);
	return refused;
}

int run_partition_check(const struct request *request)
{
	struct provider provider;
	char why[TEXT_MAX];
	uint16_t pkey = 0;
	int status;

	if (request->operand && !parse_pkey(request->operand, &pkey))
		return misuse(NEEDS_PKEY);
	if (!provider_open(&provider, why))
		return fail("%s", why);
	if (!pkey)
		pkey = provider.partitions->default_pkey(provider.fabric);
	status = pkey ? provider.partitions->check(provider.fabric, pkey, show_one, NULL) :
			misuse(NEEDS_PKEY);
	provider_close(&provider);
	return status;
}

/* As for chown(1), a name comes before a number. */
static bool parse_id(const char *text, bool of_group, id_t *id)
{
	const struct passwd *user = of_group ? NULL : getpwnam(text);
	const struct group *group = of_group ? getgrnam(text) : NULL;
	unsigned long number;

	if (user || group)
		*id = user ? user->pw_uid : group->gr_gid;
	else if (parse_number(text, 0, ID_MAX, &number))
		*id = (id_t)number;
	else
		return false;
	return true;
}

static bool is_context(const char *text)
{
	size_t colons = 0;

	for (; isgraph((unsigned char)*text); text++)
		colons += *text == ':';
	return !*text && colons >= 2;
}

int run_partition_create(const struct request *request)
{
	struct fi_weft_partition_attr attr = { sizeof(attr), (uid_t)-1, (gid_t)-1, request->label };
	struct provider provider;
	char why[TEXT_MAX];
	uint16_t pkey;
	int ret;

	if (!parse_pkey(request->operand, &pkey))
		return misuse(NEEDS_PKEY);
	if (request->owner && !parse_id(request->owner, false, &attr.owner))
		return misuse("there is no user \"%s\"", request->owner);
	if (request->group && !parse_id(request->group, true, &attr.group))
		return misuse("there is no group \"%s\"", request->group);
	if (request->label && !is_context(request->label))
		return misuse(
			"--label takes a whole context, such as system_u:object_r:weft_key_t:s0");
	if (!provider_open(&provider, why))
		return fail("%s", why);
	ret = provider.partitions->create(provider.fabric, pkey, &attr, why, sizeof(why));
	if (!ret)
		provider.partitions->check(provider.fabric, pkey, show_one, "created");
	provider_close(&provider);
	return ret ? fail("%s", why) : 0;
}

int run_partition_remove(const struct request *request)
{
	struct provider provider;
	char why[TEXT_MAX], name[8];
	uint16_t pkey;
	int ret;

	if (!parse_pkey(request->operand, &pkey))
		return misuse(NEEDS_PKEY);
	if (!provider_open(&provider, why))
		return fail("%s", why);
	snprintf(name, sizeof(name), "0x%04x", pkey);
	ret = provider.partitions->remove(provider.fabric, pkey);
	if (ret) {
		fail("cannot remove partition %s from %s: %s", name,
		     provider.partitions->directory(provider.fabric), strerror(-ret));
	} else {
		say("removed partition %s from this host", name);
		json_open(NULL, '{');
		json_text("removed", name);
		json_close('}');
	}
	provider_close(&provider);
	return ret != 0;
}
