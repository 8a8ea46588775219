/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/partition.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/param.h"
#include "security/keys/selinux.h"

#define SECRET_MIN 16

struct pkeys {
	uint64_t bits[(UINT16_MAX + 1) / 64];
};

static char directory[PATH_MAX];
static uint16_t default_pkey;

/*
 * Parses FI_WEFT_PARTITION. A leading zero is rejected as ambiguous: it could mean hex, as in a key
 * file's name, or octal.
 */
static bool parse_default(const char *text)
{
	unsigned long value;
	bool hex;
	char *end;

	text += strspn(text, WEFT_BLANKS);
	hex = !strncasecmp(text, "0x", 2);
	if (!strspn(text, "0123456789") || (!hex && *text == '0' && strspn(text + 1, "0123456789")))
		return false;
	value = strtoul(text, &end, hex ? 16 : 10);
	if (value > UINT16_MAX || end[strspn(end, WEFT_BLANKS)])
		return false;
	default_pkey = (uint16_t)value;
	return true;
}

int weft_partitions_load(void)
{
	static const struct weft_text_param pkey = {
		.name = "partition",
		.help = "Partition of endpoints that choose none",
		.accepted = "a PKey from 1 to 0xffff, as 0x8001 or in decimal, or 0 for none",
		.parse = parse_default,
	};
	static const struct weft_path_param dir = {
		.name = "partition_dir",
		.help = "Directory of the partitions' key files",
		.unset = "/etc/weft/partitions",
	};
	const int dir_error = weft_param_load_path(&dir, directory);
	int ret = weft_param_load_strict(&pkey);
	struct weft_errmsg errmsg;

	if (default_pkey && weft_keys_supported(&errmsg)) {
		weft_warn_always("FI_WEFT_PARTITION: %s\n", errmsg.text);
		ret = -FI_ENOSYS;
	}
	return ret ? ret : dir_error;
}

uint16_t weft_partition_default(void)
{
	return default_pkey;
}

const char *weft_partition_directory(void)
{
	return directory;
}

const char *weft_partition_path(uint16_t pkey, char out[WEFT_PARTITION_PATH_MAX])
{
	snprintf(out, WEFT_PARTITION_PATH_MAX, "%s/%04x.key", directory, pkey);
	return out;
}

/*
 * Reads the key file before consulting the SELinux policy, so that a denial comes from the kernel
 * and is audited.
 */
int weft_partition_check_access(uint16_t pkey, const struct weft_secret **secret,
				struct weft_errmsg *errmsg)
{
	char path[WEFT_PARTITION_PATH_MAX];
	int ret;

	if (!pkey)
		return weft_errmsg_set(errmsg, -FI_EINVAL, "a PKey is 1 to 0xffff");
	ret = weft_keyfile_read(weft_partition_path(pkey, path), SECRET_MIN, secret, errmsg);
	if (ret == -FI_EACCES)
		weft_selinux_explain(path, errmsg);
	if (ret)
		return ret;
	ret = weft_selinux_check_pkey(pkey, errmsg);
	if (ret && secret) {
		weft_secret_put(*secret);
		*secret = NULL;
	}
	return ret;
}

int weft_partition_join(uint16_t pkey, const struct weft_secret **secret)
{
	struct weft_errmsg errmsg;
	int ret;

	*secret = NULL;
	ret = weft_partition_check_access(pkey, secret, &errmsg);
	if (ret)
		weft_warn_always("cannot join partition 0x%04x: %s%s\n", pkey, errmsg.text,
				 ret == -FI_ENOENT ? "; see weftctl partition list" : "");
	return ret;
}

static int find_files(struct pkeys *found)
{
	DIR *dir = opendir(directory);
	const struct dirent *entry;

	memset(found, 0, sizeof(*found));
	if (!dir)
		return errno == ENOENT ? 0 : -errno;
	while ((entry = readdir(dir))) {
		const char *name = entry->d_name;

		if (strspn(name, "0123456789abcdef") == 4 && !strcmp(name + 4, ".key")) {
			const unsigned long pkey = strtoul(name, NULL, 16);

			found->bits[pkey / 64] |= 1ULL << (pkey % 64);
		}
	}
	closedir(dir);
	return 0;
}

static int walk(const struct pkeys *found, bool (*wanted)(uint16_t pkey),
		int (*each)(uint16_t pkey, void *context), void *context)
{
	int ret = 0;

	for (uint32_t pkey = 1; pkey <= UINT16_MAX && !ret; pkey++) {
		if (found->bits[pkey / 64] >> (pkey % 64) & 1 &&
		    (!wanted || wanted((uint16_t)pkey)))
			ret = each((uint16_t)pkey, context);
	}
	return ret;
}

/*
 * Consults the SELinux policy before the key file, so that listing partitions leaves fewer denials
 * in the audit log.
 */
static bool may_join(uint16_t pkey)
{
	char path[WEFT_PARTITION_PATH_MAX];
	struct weft_errmsg errmsg;

	return !weft_selinux_check_pkey(pkey, &errmsg) &&
	       !weft_keyfile_read(weft_partition_path(pkey, path), SECRET_MIN, NULL, &errmsg);
}

int weft_partitions_each(int (*each)(uint16_t pkey, void *context), void *context)
{
	struct pkeys found;

	return find_files(&found) ? 0 : walk(&found, may_join, each, context);
}

int weft_partition_files_each(int (*each)(uint16_t pkey, void *context), void *context)
{
	struct pkeys found;
	const int ret = find_files(&found);

	return ret ? ret : walk(&found, NULL, each, context);
}
