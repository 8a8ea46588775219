/* SPDX-License-Identifier: BSD-2-Clause */
#include "guard/keypath.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guard/job.h"

/* The kernel's own limit. */
#define LINKS_MAX 40
#define ACL_ENTRIES_MAX 512

struct walk {
	struct weft_key_holders holders;
	struct weft_why *why;
	char key[WEFT_SHOWN_MAX];
	char shown[WEFT_SHOWN_MAX];
	char done[PATH_MAX]; /* the part that has been walked */
	struct stat status; /* of done */
	char todo[PATH_MAX];
	const char *next; /* what is left: in the path given, or after a link in todo */
	char scratch[PATH_MAX];
	unsigned int links;
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
	} acl;
};

static const char *shown(struct walk *walk)
{
	return weft_path_shown(walk->shown, walk->done);
}

static int failed(struct walk *walk, int error)
{
	return weft_because(walk->why, error, "cannot check the path of the key file %s, at %s: %s",
			    walk->key, shown(walk), strerror(-error));
}

/* Whether the user namespace does not map @uid, which may then be anybody: 1, 0 or a shortage. */
static int is_unmapped(uid_t uid)
{
	uint64_t job;
	const int ret = weft_job_of_user(uid, &job);

	return ret ? ret : !job;
}

static bool trusts_user(const struct walk *walk, uid_t uid)
{
	return !uid || uid == geteuid() || (uid != (uid_t)-1 && uid == walk->holders.owner);
}

static bool trusts_group(const struct walk *walk, gid_t gid)
{
	return gid != (gid_t)-1 && gid == walk->holders.group;
}

/*
 * Only root or a member can give a directory a group. An unmapped owner has to be trusted, since
 * in a rootless container the host's root is one.
 */
static int check_owner(struct walk *walk)
{
	const uid_t owner = walk->status.st_uid;
	int ret;

	if (trusts_user(walk, owner) || trusts_group(walk, walk->status.st_gid))
		return 0;
	ret = is_unmapped(owner);
	if (ret)
		return ret < 0 ? failed(walk, ret) : 0;
	return weft_because(walk->why, -FI_EACCES,
			    "user %u owns %s, and so could replace the key file %s: "
			    "move the file, or change that owner",
			    owner, shown(walk), walk->key);
}

static bool trusts_acl_entry(const struct walk *walk, struct posix_acl_xattr_entry entry)
{
	if (!(le16toh(entry.e_perm) & ACL_WRITE))
		return true;
	switch (le16toh(entry.e_tag)) {
	case ACL_USER:
		return trusts_user(walk, le32toh(entry.e_id));
	case ACL_GROUP:
		return trusts_group(walk, le32toh(entry.e_id));
	case ACL_GROUP_OBJ:
		return trusts_group(walk, walk->status.st_gid);
	default:
		return true;
	}
}

/* With an ACL, the group's bits of the mode are a mask for all the users and groups that it names.
 */
static bool has_untrusted_writers(struct walk *walk)
{
	ssize_t len;

	if (walk->status.st_mode & S_IWOTH)
		return true;
	if (!(walk->status.st_mode & S_IWGRP))
		return false;
	len = getxattr(walk->done, "system.posix_acl_access", &walk->acl, sizeof(walk->acl));
	if (len < (ssize_t)sizeof(walk->acl.header))
		return (len < 0 && errno == ERANGE) || !trusts_group(walk, walk->status.st_gid);
	len -= (ssize_t)sizeof(walk->acl.header);
	for (size_t i = 0; i < (size_t)len / sizeof(*walk->acl.entries); i++) {
		if (!trusts_acl_entry(walk, walk->acl.entries[i]))
			return true;
	}
	return false;
}

static int refuse_writable(struct walk *walk)
{
	const bool everyone = walk->status.st_mode & S_IWOTH;

	return weft_because(walk->why, -FI_EACCES,
			    "%s can write to a directory on the path of the key file %s: "
			    "run chmod %s %s",
			    everyone ? "everyone" : "users who do not share the key", walk->key,
			    everyone ? (walk->status.st_mode & S_IWGRP ? "go-w" : "o-w") : "g-w",
			    shown(walk));
}

/*
 * Anybody can take a free name in a sticky directory, so to own an entry there earns no trust. And
 * a second link to a file may be anybody's work.
 */
static int check_sticky_entry(struct walk *walk)
{
	const uid_t owner = walk->status.st_uid;
	const int unmapped = is_unmapped(owner);

	if (unmapped < 0)
		return failed(walk, unmapped);
	if (!unmapped && (!owner || owner == geteuid()) &&
	    (S_ISDIR(walk->status.st_mode) || walk->status.st_nlink <= 1))
		return 0;
	return weft_because(walk->why, -FI_EACCES,
			    "another user could have put %s in its sticky directory: "
			    "move the key file %s",
			    shown(walk), walk->key);
}

/* Like ssh, it trusts what lies above the caller's home: whoever controls that has the account. */
static int start_at_top(struct walk *walk)
{
	const char *home = secure_getenv("HOME");
	const size_t len = home ? strlen(home) : 0;

	if (len && len < PATH_MAX && !strncmp(walk->next, home, len) && walk->next[len] == '/' &&
	    !stat(home, &walk->status) && walk->status.st_uid == geteuid()) {
		memcpy(walk->done, home, len + 1);
		walk->next += len;
		return 0;
	}
	strcpy(walk->done, "/");
	return stat("/", &walk->status) ? failed(walk, -errno) : 0;
}

/* Puts the path in scratch before what is left to walk. */
static int prepend(struct walk *walk)
{
	const size_t len = strlen(walk->scratch), room = sizeof(walk->scratch) - len;

	if ((size_t)snprintf(walk->scratch + len, room, "/%s", walk->next) >= room)
		return failed(walk, -ENAMETOOLONG);
	walk->next = memcpy(walk->todo, walk->scratch, sizeof(walk->todo));
	return *walk->todo == '/' ? start_at_top(walk) : 0;
}

/* done is a link, and its first @parent_len bytes are the directory that has it. */
static int follow(struct walk *walk, size_t parent_len)
{
	const ssize_t len = readlink(walk->done, walk->scratch, sizeof(walk->scratch) - 1);
	const char cut = walk->done[parent_len];
	struct statfs system;

	if (len < 0 || ++walk->links > LINKS_MAX)
		return failed(walk, len < 0 ? -errno : -ELOOP);
	walk->scratch[len] = '\0';
	walk->done[parent_len] = '\0';
	if (statfs(walk->done, &system) || stat(walk->done, &walk->status))
		return failed(walk, -errno);
	if (system.f_type != PROC_SUPER_MAGIC)
		return prepend(walk);
	/* A link such as /proc/self/fd/3 leads to an open file, whatever its text says. */
	walk->done[parent_len] = cut;
	return stat(walk->done, &walk->status) ? failed(walk, -errno) : 0;
}

/* Checks the directory done, and moves on to its entry of the next name. */
static int descend(struct walk *walk)
{
	const size_t parent_len = strlen(walk->done), room = sizeof(walk->done) - parent_len;
	const int name_len = (int)strcspn(walk->next, "/");
	bool exposed;
	int ret = S_ISDIR(walk->status.st_mode) ? check_owner(walk) : failed(walk, -ENOTDIR);

	if (ret)
		return ret;
	exposed = has_untrusted_writers(walk);
	if (exposed && !(walk->status.st_mode & S_ISVTX))
		return refuse_writable(walk);
	if ((size_t)snprintf(walk->done + parent_len, room, "%s%.*s", parent_len > 1 ? "/" : "",
			     name_len, walk->next) >= room)
		return failed(walk, -ENAMETOOLONG);
	walk->next += name_len;
	if (lstat(walk->done, &walk->status))
		return failed(walk, -errno);
	ret = exposed ? check_sticky_entry(walk) : 0;
	return !ret && S_ISLNK(walk->status.st_mode) ? follow(walk, parent_len) : ret;
}

static int walk_all(struct walk *walk)
{
	int ret = start_at_top(walk);

	while (!ret && *(walk->next += strspn(walk->next, "/"))) {
		if (*walk->next == '.' && strcspn(walk->next, "/") == 1)
			walk->next++;
		else
			ret = descend(walk);
	}
	return ret;
}

int weft_key_path_check(const char *path, struct weft_key_holders holders, struct stat *found,
			struct weft_why *why)
{
	struct walk *walk;
	int ret;

	if (*path != '/')
		return weft_because(why, -FI_EINVAL,
				    "the key file's path is relative to an unknown directory");
	walk = calloc(1, sizeof(*walk));
	if (!walk)
		return weft_because(why, -FI_ENOMEM, "memory is short");
	walk->holders = holders;
	walk->why = why;
	walk->next = path;
	weft_path_shown(walk->key, path);
	ret = walk_all(walk);
	*found = walk->status;
	free(walk);
	return ret;
}
