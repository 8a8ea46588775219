/* SPDX-License-Identifier: BSD-2-Clause */
/* Dropping the privileges that the daemon needs only to create its interfaces. */
#ifndef IPD_PRIVILEGE_H
#define IPD_PRIVILEGE_H

#include "provider.h"

/*
 * Keeps only the capabilities that weft's devices need, and switches to @user unless that is NULL.
 * The process must be single-threaded. On failure, prints the error and returns false.
 */
bool drop_privileges(const struct provider *provider, const char *user);

#endif
