/* SPDX-License-Identifier: BSD-2-Clause */
/* The authorization key that the environment gives to a program that brings none. */
#ifndef WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#define WEFT_SECURITY_KEYS_DEFAULT_KEY_H
#include "security/keys/keyfile.h"

/* Registers and reads the variables. Logs why it fails. */
int weft_auth_load(void);
bool weft_auth_has_default(void);

/*
 * Takes a reference, or gives NULL if there is no such key. A key file is read now. Logs why it
 * fails.
 */
int weft_auth_default(const struct weft_secret **secret);

#endif
