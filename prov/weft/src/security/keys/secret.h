/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A reference-counted secret: an authorization key, or a partition's key.
 *
 * A process has one object for each distinct value, so secrets can be compared by pointer.
 *
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_SECRET_H
#define WEFT_SECURITY_KEYS_SECRET_H
#include "base/compiler.h"

#define WEFT_SECRET_MAX 1024

struct weft_secret;

/*
 * Stores in *@secret a new reference to the secret with these bytes. Returns 0 or -FI_ENOMEM; or
 * logs and returns -FI_EINVAL if @len is 0 or above WEFT_SECRET_MAX, and -FI_ENOSYS in a build
 * without OpenSSL.
 */
int weft_secret_get(const void *bytes, size_t len, const struct weft_secret **secret);
/* Take and drop a reference. Both accept NULL; weft_secret_hold() returns @secret. */
const struct weft_secret *weft_secret_hold(const struct weft_secret *secret);
void weft_secret_put(const struct weft_secret *secret);

const uint8_t *weft_secret_bytes(const struct weft_secret *secret, size_t *len);

#endif
