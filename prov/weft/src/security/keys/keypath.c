/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/keypath.h"

#include <errno.h>
#include <limits.h>
#include <linux/magic.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "security/keys/account.h"
#include "security/keys/job_key.h"
#include "security/keys/posix_acl.h"

/* Most symbolic links followed in one path; the same limit as the kernel's. */
#define LINKS_MAX 40

struct walk {
	struct weft_key_holders holders;
	struct weft_errmsg *errmsg;
	char key[WEFT_QUOTED_PATH_MAX];
	char shown[WEFT_QUOTED_PATH_MAX];
	char done[PATH_MAX]; /* the path walked so far */
	struct stat status; /* status of the file at "done" */
	char todo[PATH_MAX];
	/* Rest of the path: in the caller's string, or in todo after a symbolic link. */
	const char *next;
	char scratch[PATH_MAX];
	unsigned int links;
	struct weft_posix_acl acl; /* ACL of the directory at "done" */
};

static const char *quoted_path(struct walk *walk)
{
	return weft_quote_path(walk->shown, walk->done);
}

static int walk_error(struct walk *walk, int error)
{
	return weft_errmsg_set(walk->errmsg, error,
			       "cannot check the path of the key file %s, at %s: %s", walk->key,
			       quoted_path(walk), strerror(-error));
}

/*
 * Returns 1 if @gid is -1 or is not mapped in the user namespace; otherwise 0 or a negative errno.
 */
static int is_unknown_group(gid_t gid)
{
	return gid == (gid_t)-1 ? 1 : weft_gid_is_unmapped(gid);
}

/*
 * Returns 1 if user @uid is trusted, 0 if not, or a negative errno. The group of a file or
 * directory does not prove that its owner is a member: root or a set-group-ID directory may have
 * set it. So that evidence (@presumed) counts only for a user missing from the user database, as
 * most are in a container.
 */
static int trusts_user(const struct walk *walk, uid_t uid, bool presumed)
{
	const bool owns_key = uid == walk->holders.owner;
	int ret;

	if (!uid || uid == geteuid())
		return 1;
	if (uid == (uid_t)-1)
		return 0;
	ret = is_unknown_group(walk->holders.group);
	if (ret)
		return ret < 0 ? ret : owns_key;
	ret = weft_account_membership(uid, walk->holders.group);
	if (ret == WEFT_NO_ACCOUNT)
		return owns_key || presumed;
	return ret < 0 ? ret : ret == WEFT_MEMBER;
}

/*
 * Returns 1 if group @gid is trusted, 0 if not, or a negative errno. Root has no private group:
 * system accounts share group 0, and in a rootless container group 0 may be any group of the host.
 */
static int trusts_group(const struct walk *walk, gid_t gid)
{
	const int unknown = is_unknown_group(gid);

	if (unknown)
		return unknown < 0 ? unknown : 0;
	if (gid == walk->holders.group)
		return 1;
	return geteuid() ? weft_account_has_private_group(geteuid(), gid) : 0;
}

/*
 * Checks the owner of the current directory. An unmapped owner has to be trusted, since the host's
 * root is unmapped in a rootless container.
 */
static int check_owner(struct walk *walk)
{
	const uid_t owner = walk->status.st_uid;
	const bool shared = walk->status.st_gid == walk->holders.group &&
			    walk->status.st_mode & S_IWGRP;
	int ret = owner && owner != geteuid() ? weft_uid_is_unmapped(owner) : 1;

	if (!ret)
		ret = trusts_user(walk, owner, shared);
	if (ret)
		return ret < 0 ? walk_error(walk, ret) : 0;
	return weft_errmsg_set(walk->errmsg, -FI_EACCES,
			       "user %u owns %s, and so could replace the key file %s: "
			       "move the file, or change that owner",
			       owner, quoted_path(walk), walk->key);
}

/* Returns 1 if an untrusted user can write the current directory, 0 if not, or a negative errno. */
static int has_untrusted_writers(struct walk *walk)
{
	int ret;

	if (walk->status.st_mode & S_IWOTH)
		return 1;
	if (!(walk->status.st_mode & S_IWGRP))
		return 0;
	ret = weft_posix_acl_read(walk->done, -1, &walk->status, &walk->acl);
	if (ret)
		return ret;
	for (size_t i = 0; i < walk->acl.count; i++) {
		const struct weft_posix_acl_entry entry = walk->acl.entries[i];

		if (!(entry.rights & ACL_WRITE))
			continue;
		ret = entry.tag == ACL_USER ? trusts_user(walk, entry.id, false) :
					      trusts_group(walk, entry.id);
		if (ret <= 0)
			return ret ? ret : 1;
	}
	return 0;
}

static int reject_writable(struct walk *walk)
{
	const bool everyone = walk->status.st_mode & S_IWOTH;

	return weft_errmsg_set(walk->errmsg, -FI_EACCES,
			       "%s can write to a directory on the path of the key file %s: "
			       "run chmod %s %s",
			       everyone ? "everyone" : "users who do not share the key", walk->key,
			       everyone ? (walk->status.st_mode & S_IWGRP ? "go-w" : "o-w") : "g-w",
			       quoted_path(walk));
}

/*
 * Checks an entry of a sticky directory that untrusted users can write. Anybody can create a name
 * there, so the entry must belong to root or the caller. A file must also have a single hard link,
 * since anybody may have made a second one.
 */
static int check_sticky_entry(struct walk *walk)
{
	const uid_t owner = walk->status.st_uid;
	const int unmapped = weft_uid_is_unmapped(owner);

	if (unmapped < 0)
		return walk_error(walk, unmapped);
	if (!unmapped && (!owner || owner == geteuid()) &&
	    (S_ISDIR(walk->status.st_mode) || walk->status.st_nlink <= 1))
		return 0;
	return weft_errmsg_set(walk->errmsg, -FI_EACCES,
			       "another user could have put %s in its sticky directory: "
			       "move the key file %s",
			       quoted_path(walk), walk->key);
}

/*
 * Starts the walk at "/", or at $HOME for a path below it. As in ssh, directories above the
 * caller's home are trusted, since whoever controls them controls the account.
 */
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
	return stat("/", &walk->status) ? walk_error(walk, -errno) : 0;
}

/* Prepends the link target in walk->scratch to the rest of the path. */
static int prepend(struct walk *walk)
{
	const size_t len = strlen(walk->scratch), room = sizeof(walk->scratch) - len;

	if ((size_t)snprintf(walk->scratch + len, room, "/%s", walk->next) >= room)
		return walk_error(walk, -ENAMETOOLONG);
	walk->next = memcpy(walk->todo, walk->scratch, sizeof(walk->todo));
	return *walk->todo == '/' ? start_at_top(walk) : 0;
}

/*
 * Follows the symbolic link at walk->done, whose first @parent_len bytes name the link's directory.
 */
static int follow(struct walk *walk, size_t parent_len)
{
	const ssize_t len = readlink(walk->done, walk->scratch, sizeof(walk->scratch) - 1);
	const char cut = walk->done[parent_len];
	struct statfs system;

	if (len < 0 || ++walk->links > LINKS_MAX)
		return walk_error(walk, len < 0 ? -errno : -ELOOP);
	walk->scratch[len] = '\0';
	walk->done[parent_len] = '\0';
	if (statfs(walk->done, &system) || stat(walk->done, &walk->status))
		return walk_error(walk, -errno);
	if (system.f_type != PROC_SUPER_MAGIC)
		return prepend(walk);
	/*
	 * A /proc link such as /proc/self/fd/3 leads to an open file, whatever readlink() returns.
	 */
	walk->done[parent_len] = cut;
	return stat(walk->done, &walk->status) ? walk_error(walk, -errno) : 0;
}

/* Checks the directory at walk->done, and advances to the path's next component. */
static int descend(struct walk *walk)
{
	const size_t parent_len = strlen(walk->done), room = sizeof(walk->done) - parent_len;
	const int name_len = (int)strcspn(walk->next, "/");
	int exposed;
	int ret = S_ISDIR(walk->status.st_mode) ? check_owner(walk) : walk_error(walk, -ENOTDIR);

	if (ret)
		return ret;
	exposed = has_untrusted_writers(walk);
	if (exposed < 0)
		return walk_error(walk, exposed);
	if (exposed && !(walk->status.st_mode & S_ISVTX))
		return reject_writable(walk);
	if ((size_t)snprintf(walk->done + parent_len, room, "%s%.*s", parent_len > 1 ? "/" : "",
			     name_len, walk->next) >= room)
		return walk_error(walk, -ENAMETOOLONG);
	walk->next += name_len;
	if (lstat(walk->done, &walk->status))
		return walk_error(walk, -errno);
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
			struct weft_errmsg *errmsg)
{
	struct walk *walk;
	int ret;

	if (*path != '/')
		return weft_errmsg_set(errmsg, -FI_EINVAL,
				       "the key file's path is relative to an unknown directory");
	walk = calloc(1, sizeof(*walk));
	if (!walk)
		return weft_errmsg_set(errmsg, -FI_ENOMEM, "out of memory");
	walk->holders = holders;
	walk->errmsg = errmsg;
	walk->next = path;
	weft_quote_path(walk->key, path);
	ret = walk_all(walk);
	*found = walk->status;
	free(walk);
	return ret;
}
