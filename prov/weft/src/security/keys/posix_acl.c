/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/posix_acl.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <sys/xattr.h>

#define ATTRIBUTE "system.posix_acl_access"

struct stored_acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[WEFT_POSIX_ACL_ENTRIES_MAX];
};

/*
 * Appends @entry if it is for a group or a named user. When a file has an ACL, the group bits of
 * its mode hold the ACL mask.
 */
static void add(struct weft_posix_acl *acl, const struct stat *status,
		struct weft_posix_acl_entry entry)
{
	entry.rights &= (status->st_mode & S_IRWXG) >> 3;
	if (entry.tag == ACL_GROUP_OBJ)
		entry.id = status->st_gid;
	if (entry.tag == ACL_GROUP_OBJ || entry.tag == ACL_GROUP || entry.tag == ACL_USER)
		acl->entries[acl->count++] = entry;
}

int weft_posix_acl_read(const char *path, int fd, const struct stat *status,
			struct weft_posix_acl *acl)
{
	struct stored_acl *stored = calloc(1, sizeof(*stored));
	int ret = 0;

	if (!stored)
		return -ENOMEM;
	acl->count = 0;
	if (status->st_mode & S_IRWXG &&
	    (path ? getxattr(path, ATTRIBUTE, stored, sizeof(*stored)) :
		    fgetxattr(fd, ATTRIBUTE, stored, sizeof(*stored))) < 0 &&
	    errno != ENODATA && errno != EOPNOTSUPP && errno != ENOSYS)
		ret = -errno;
	for (size_t i = 0; i < WEFT_POSIX_ACL_ENTRIES_MAX && stored->entries[i].e_tag; i++) {
		const struct posix_acl_xattr_entry entry = stored->entries[i];

		add(acl, status,
		    (struct weft_posix_acl_entry){ le16toh(entry.e_tag), le16toh(entry.e_perm),
						   le32toh(entry.e_id) });
	}
	if (!acl->count)
		add(acl, status, (struct weft_posix_acl_entry){ ACL_GROUP_OBJ, S_IRWXO, 0 });
	free(stored);
	return ret;
}
