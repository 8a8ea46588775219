/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks that no untrusted user can redirect the path of a key file. weft_partitions(7) has the
 * rules.
 *
 * The check goes from the top down, so no untrusted user can change a component that has already
 * passed. A path that passes can therefore be used by name afterwards.
 *
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_KEYPATH_H
#define WEFT_SECURITY_KEYS_KEYPATH_H
#include <sys/stat.h>

#include "security/keys/errmsg.h"

/*
 * The user and group that share a key, and so are trusted besides root and the caller. Either may
 * be -1 for none.
 */
struct weft_key_holders {
	uid_t owner;
	gid_t group;
};

#define WEFT_NO_KEY_HOLDERS ((struct weft_key_holders){ (uid_t)-1, (gid_t)-1 })

/*
 * Checks @path, and stores the status of the file it leads to in *@found. Returns 0, -FI_EACCES if
 * an untrusted user could have put the file there, or the system's error. On -ENOENT, all
 * directories before the missing component have passed.
 */
int weft_key_path_check(const char *path, struct weft_key_holders holders, struct stat *found,
			struct weft_errmsg *errmsg);

#endif
