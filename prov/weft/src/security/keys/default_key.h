/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The default authorization key, from FI_WEFT_AUTH_KEY or FI_WEFT_AUTH_KEY_FILE, for programs that
 * supply none.
 */
#ifndef WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#define WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#include "security/keys/keyfile.h"

/*
 * Registers and reads both variables. Returns 0, or logs the reason and returns a negative errno.
 */
int weft_default_key_load(void);
bool weft_default_key_is_set(void);

/*
 * Stores a new reference to the default key in *@secret, or NULL if there is none. A key file is
 * read on each call. Returns 0, or logs the reason and returns a negative errno.
 */
int weft_default_key_get(const struct weft_secret **secret);

#endif
