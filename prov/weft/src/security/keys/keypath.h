/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks that nobody untrusted can change where the path of a key file leads. weft_partitions(7)
 * has the rules.
 *
 * The check goes from the top down, so nobody else can change a part that it has passed. A path
 * that passes can therefore be used by name afterwards.
 *
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_KEYPATH_H
#define WEFT_SECURITY_KEYS_KEYPATH_H
#include <sys/stat.h>

#include "security/keys/errmsg.h"

/* Who shares the key, besides root and the caller. Either may be -1. */
struct weft_key_holders {
	uid_t owner;
	gid_t group;
};

#define WEFT_NO_KEY_HOLDERS ((struct weft_key_holders){ (uid_t)-1, (gid_t)-1 })

/*
 * Returns 0 and the status of what @path leads to; -FI_EACCES if others could have put that there;
 * or the system's error. With -ENOENT, all directories up to the missing name have passed.
 */
int weft_key_path_check(const char *path, struct weft_key_holders holders, struct stat *found,
			struct weft_errmsg *errmsg);

#endif
