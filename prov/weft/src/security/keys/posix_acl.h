/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The permissions that a file's mode and POSIX access ACL grant to its group, and to named users
 * and groups.
 */
#ifndef WEFT_SECURITY_KEYS_POSIX_ACL_H
#define WEFT_SECURITY_KEYS_POSIX_ACL_H
#include <linux/posix_acl.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define WEFT_POSIX_ACL_ENTRIES_MAX 512

struct weft_posix_acl_entry {
	uint16_t tag; /* ACL_GROUP_OBJ, ACL_GROUP or ACL_USER */
	uint16_t rights; /* ACL_READ, ACL_WRITE and ACL_EXECUTE, with the ACL mask applied */
	uint32_t id; /* user or group id; for ACL_GROUP_OBJ, the file's group */
};

struct weft_posix_acl {
	size_t count;
	struct weft_posix_acl_entry entries[WEFT_POSIX_ACL_ENTRIES_MAX];
};

/*
 * Reads the ACL of @path, or of @fd if @path is NULL. A file without an ACL yields one entry, for
 * its group. Returns 0 or a negative errno.
 */
int weft_posix_acl_read(const char *path, int fd, const struct stat *status,
			struct weft_posix_acl *acl);

#endif
