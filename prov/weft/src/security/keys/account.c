/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/account.h"

#include <errno.h>
#include <grp.h>
#include <linux/limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

#define ENTRY_MAX (64 * WEFT_KIB)

struct lookup {
	struct passwd user;
	char user_text[ENTRY_MAX];
	char other_text[ENTRY_MAX];
	gid_t groups[NGROUPS_MAX];
};

/*
 * Converts the result of getpwuid_r() or getgrgid_r() to 1 (found), 0 (no entry) or a negative
 * errno.
 */
static int lookup_result(int error, const void *entry)
{
	return entry ? 1 : error == ENOENT || error == ESRCH ? 0 : -error;
}

static int find_user(struct lookup *lookup, uid_t uid)
{
	struct passwd *found = NULL;
	const int error = getpwuid_r(uid, &lookup->user, lookup->user_text, ENTRY_MAX, &found);

	return lookup_result(error, found);
}

static int is_member(struct lookup *lookup, gid_t gid)
{
	int count = NGROUPS_MAX;

	if (lookup->user.pw_gid == gid)
		return WEFT_MEMBER;
	if (getgrouplist(lookup->user.pw_name, lookup->user.pw_gid, lookup->groups, &count) < 0)
		return -ENOMEM;
	for (int i = 0; i < count; i++) {
		if (lookup->groups[i] == gid)
			return WEFT_MEMBER;
	}
	return WEFT_NOT_MEMBER;
}

int weft_account_membership(uid_t uid, gid_t gid)
{
	struct lookup *lookup = calloc(1, sizeof(*lookup));
	int ret = lookup ? find_user(lookup, uid) : -ENOMEM;

	if (ret >= 0)
		ret = ret ? is_member(lookup, gid) : WEFT_NO_ACCOUNT;
	free(lookup);
	return ret;
}

/*
 * Returns 1 if the user's primary group has the user's name and lists no other member; otherwise 0
 * or a negative errno.
 */
static int group_names_only_user(struct lookup *lookup)
{
	const char *name = lookup->user.pw_name;
	struct group group, *found = NULL;
	const int error = getgrgid_r(lookup->user.pw_gid, &group, lookup->other_text, ENTRY_MAX,
				     &found);

	/* ERANGE means that the entry overflows the buffer, so the group has many members. */
	if (!found)
		return error == ERANGE ? 0 : lookup_result(error, NULL);
	for (char *const *member = group.gr_mem; *member; member++) {
		if (strcmp(*member, name) != 0)
			return 0;
	}
	return !strcmp(group.gr_name, name);
}

/*
 * Returns 1 if no other user has the same primary group, which the group's own entry would not
 * show; otherwise 0 or a negative errno. Searches only /etc/passwd: getpwent() would enumerate a
 * whole directory server, and move the application's own cursor.
 */
static int primary_group_is_unshared(struct lookup *lookup)
{
	FILE *file = fopen("/etc/passwd", "re");
	struct passwd other, *found;
	int error;

	if (!file)
		return errno == ENOENT ? 1 : -errno;
	do
		error = fgetpwent_r(file, &other, lookup->other_text, ENTRY_MAX, &found);
	while (!error &&
	       (other.pw_gid != lookup->user.pw_gid || other.pw_uid == lookup->user.pw_uid));
	fclose(file);
	return error == ENOENT ? 1 : -error;
}

int weft_account_has_private_group(uid_t uid, gid_t gid)
{
	struct lookup *lookup = calloc(1, sizeof(*lookup));
	int ret = lookup ? find_user(lookup, uid) : -ENOMEM;

	if (ret > 0)
		ret = lookup->user.pw_gid == gid ? group_names_only_user(lookup) : 0;
	if (ret > 0)
		ret = primary_group_is_unshared(lookup);
	free(lookup);
	return ret;
}
