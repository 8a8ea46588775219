/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a host has more ranks than cores. */
#ifndef WEFT_BASE_OS_OVERSUBSCRIBED_H
#define WEFT_BASE_OS_OVERSUBSCRIBED_H

#include "base/compiler.h"

/*
 * Whether the calling thread has lately shared its processor with others that take short turns, as
 * ranks do that wait for each other. It reads the clock, and seldom makes a system call.
 */
bool weft_oversubscribed(void);

#endif
