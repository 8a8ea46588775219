/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading of key files, which weft_partitions(7) specifies.
 *
 * Threads: any.
 * Errors:  nothing here logs. On failure, @errmsg describes the cause and the remedy.
 */
#ifndef WEFT_SECURITY_KEYS_KEYFILE_H
#define WEFT_SECURITY_KEYS_KEYFILE_H
#include <sys/uio.h>

#include "security/keys/errmsg.h"
#include "security/keys/secret.h"

/*
 * Extracts the key from the @content of a file or a variable, in place: drops trailing line ends
 * and, from text, a byte order mark, line breaks and the whitespace around them. Returns the key,
 * which may be empty.
 */
struct iovec weft_key_extract(struct iovec content);

/* Returns 0, or -FI_ENOSYS in a build without OpenSSL, which supports no keys. */
int weft_keys_supported(struct weft_errmsg *errmsg);

/*
 * Reads a key of at least @min bytes, and stores a new reference in *@secret. With a NULL @secret,
 * only checks that the read would succeed. Returns 0, -FI_EINVAL for a malformed file, -FI_EACCES
 * for an insecure one, or the system's error.
 */
int weft_keyfile_read(const char *path, size_t min, const struct weft_secret **secret,
		      struct weft_errmsg *errmsg);

#endif
