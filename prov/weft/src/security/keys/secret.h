/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An authorization key, or a partition's secret.
 *
 * A process has one object for each value, so two secrets are equal if their pointers are.
 *
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_SECRET_H
#define WEFT_SECURITY_KEYS_SECRET_H
#include "base/compiler.h"

#define WEFT_SECRET_MAX 1024

struct weft_secret;

/*
 * Takes a reference. Logs and returns -FI_EINVAL for a length that is 0 or too great, and
 * -FI_ENOSYS in a build with no cryptography.
 */
int weft_secret_get(const void *bytes, size_t len, const struct weft_secret **secret);
/* Both take NULL. The first returns @secret. */
const struct weft_secret *weft_secret_hold(const struct weft_secret *secret);
void weft_secret_put(const struct weft_secret *secret);

const uint8_t *weft_secret_bytes(const struct weft_secret *secret, size_t *len);

#endif
