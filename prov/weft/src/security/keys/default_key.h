/* SPDX-License-Identifier: BSD-2-Clause */
/* The authorization key that the environment gives to a program that brings none. */
#ifndef WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#define WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#include "security/keys/keyfile.h"

/* Registers and reads the variables. Logs why it fails. */
int weft_default_key_load(void);
bool weft_default_key_is_set(void);

/*
 * Takes a reference, or gives NULL if there is no such key. A key file is read now. Logs why it
 * fails.
 */
int weft_default_key_get(const struct weft_secret **secret);

#endif
