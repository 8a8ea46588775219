/* SPDX-License-Identifier: BSD-2-Clause */
/* weftctl partition: creates, lists, checks and removes partition key files. */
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
/* The largest user or group id. UINT32_MAX means "no change" to chown(). */
#define ID_MAX (UINT32_MAX - 1)

/* Caches the last user or group name looked up. Thousands of key files tend to share a few. */
struct id_name {
	id_t id;
	char text[64];
};

struct listing {
	size_t rows;
	struct id_name owner;
	struct id_name group;
	char pkey[8];
	char mode[8];
};

static void find_name(struct id_name *id_name, id_t id, bool of_group)
{
	const struct passwd *user;
	const struct group *group;

	if (*id_name->text && id_name->id == id)
		return;
	id_name->id = id;
	user = of_group ? NULL : getpwuid(id);
	group = of_group ? getgrgid(id) : NULL;
	if (user || group)
		snprintf(id_name->text, sizeof(id_name->text), "%s",
			 user ? user->pw_name : group->gr_name);
	else
		snprintf(id_name->text, sizeof(id_name->text), "%u", id);
}

/*
 * Formats the PKey, mode, owner and group into @listing, and writes the partition's JSON members.
 */
static void format_partition(const struct fi_weft_partition *partition, struct listing *listing)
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
		print_line(ROW, "PKEY", "USABLE", "MODE", "OWNER", "GROUP", "LABEL");
	json_open(NULL, '{');
	format_partition(partition, listing);
	json_close('}');
	print_line(ROW, listing->pkey, partition->error ? "no" : "yes", or_dash(listing->mode),
		   or_dash(listing->owner.text), or_dash(listing->group.text),
		   or_dash(partition->label));
	if (*partition->warning)
		print_line("        warning: %s", partition->warning);
	return 0;
}

int run_partition_list(const struct args *args)
{
	struct listing listing = { 0 };
	struct provider provider;
	const char *directory;
	char errmsg[TEXT_MAX];
	int ret;

	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	directory = provider.partitions->directory(provider.fabric);
	json_open(NULL, '{');
	json_text("directory", directory);
	json_open("partitions", '[');
	ret = provider.partitions->list(provider.fabric, list_one, &listing);
	json_close(']');
	if (ret) {
		snprintf(errmsg, sizeof(errmsg), "cannot read %s: %s", directory, strerror(-ret));
		json_text("error", errmsg);
	} else if (!listing.rows) {
		print_line("%s has no partitions", directory);
	}
	json_close('}');
	provider_close(&provider);
	return ret && !json_wanted ? fail("%s", errmsg) : ret != 0;
}

/* Prints one partition. @context is a verb such as "created", or NULL for "partition check". */
static int show_one(const struct fi_weft_partition *partition, void *context)
{
	const bool refused = !context && partition->error;
	struct listing listing = { 0 };

	json_open(NULL, '{');
	format_partition(partition, &listing);
	if (refused)
		json_text("error", partition->reason);
	json_close('}');

	if (context)
		print_line("%s partition %s", (const char *)context, listing.pkey);
	else
		print_line("you may %suse partition %s%s%s", refused ? "not " : "", listing.pkey,
			   refused ? ": " : "", partition->reason);
	if (partition->mode)
		print_line("  key file:    %s, mode %s, owner %s, group %s", partition->path,
			   listing.mode, listing.owner.text, listing.group.text);
	if (*partition->label)
		print_line("  its label:   %s", partition->label);
	if (*partition->pkey_label)
		print_line("  PKey label:  %s", partition->pkey_label);
	if (*partition->warning)
		print_line("  warning:     %s", partition->warning);
	return refused;
}

int run_partition_check(const struct args *args)
{
	struct provider provider;
	char errmsg[TEXT_MAX];
	uint16_t pkey = 0;
	int status;

	if (args->operand && !parse_pkey(args->operand, &pkey))
		return usage_error(NEEDS_PKEY);
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	if (!pkey)
		pkey = provider.partitions->default_pkey(provider.fabric);
	status = pkey ? provider.partitions->check(provider.fabric, pkey, show_one, NULL) :
			usage_error(NEEDS_PKEY);
	provider_close(&provider);
	return status;
}

/* Parses a user or group. As in chown(1), a name takes precedence over a numeric id. */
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

int run_partition_create(const struct args *args)
{
	struct fi_weft_partition_attr attr = { sizeof(attr), (uid_t)-1, (gid_t)-1, args->label };
	struct provider provider;
	char errmsg[TEXT_MAX];
	uint16_t pkey;
	int ret;

	if (!parse_pkey(args->operand, &pkey))
		return usage_error(NEEDS_PKEY);
	if (args->owner && !parse_id(args->owner, false, &attr.owner))
		return usage_error("there is no user \"%s\"", args->owner);
	if (args->group && !parse_id(args->group, true, &attr.group))
		return usage_error("there is no group \"%s\"", args->group);
	if (args->label && !is_context(args->label))
		return usage_error(
			"--label takes a whole context, such as system_u:object_r:weft_key_t:s0");
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	ret = provider.partitions->create(provider.fabric, pkey, &attr, errmsg, sizeof(errmsg));
	if (!ret)
		provider.partitions->check(provider.fabric, pkey, show_one, "created");
	provider_close(&provider);
	return ret ? fail("%s", errmsg) : 0;
}

int run_partition_remove(const struct args *args)
{
	struct provider provider;
	char errmsg[TEXT_MAX], id_name[8];
	uint16_t pkey;
	int ret;

	if (!parse_pkey(args->operand, &pkey))
		return usage_error(NEEDS_PKEY);
	if (!provider_open(&provider, errmsg))
		return fail("%s", errmsg);
	snprintf(id_name, sizeof(id_name), "0x%04x", pkey);
	ret = provider.partitions->remove(provider.fabric, pkey);
	if (ret) {
		fail("cannot remove partition %s from %s: %s", id_name,
		     provider.partitions->directory(provider.fabric), strerror(-ret));
	} else {
		print_line("removed partition %s from this host", id_name);
		json_open(NULL, '{');
		json_text("removed", id_name);
		json_close('}');
	}
	provider_close(&provider);
	return ret != 0;
}
