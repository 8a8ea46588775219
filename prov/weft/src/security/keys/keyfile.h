/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Files that hold a key. weft_partitions(7) specifies them.
 *
 * Threads: any.
 * Errors:  nothing here logs. A failure comes with its cause and its cure, in words.
 */
#ifndef WEFT_SECURITY_KEYS_KEYFILE_H
#define WEFT_SECURITY_KEYS_KEYFILE_H
#include <sys/uio.h>

#include "security/keys/errmsg.h"
#include "security/keys/secret.h"

/* The key that a file's or a variable's @content gives, gathered in place. It may be empty. */
struct iovec weft_key_extract(struct iovec content);

/* Returns 0, or -FI_ENOSYS in a build that can have no keys. */
int weft_keys_supported(struct weft_errmsg *errmsg);

/*
 * Reads a key of at least @min bytes, and takes a reference. With a NULL @secret it only tells
 * whether that would succeed. Returns -FI_EINVAL for a file that is unfit, or the system's error.
 */
int weft_keyfile_read(const char *path, size_t min, const struct weft_secret **secret,
		      struct weft_errmsg *errmsg);

#endif
