/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A large stack for rare work that goes deep: OpenSSL, libnl and the log.
 *
 * A data or progress call may use only 8 KiB of its caller's stack, since user-level threads have
 * as little as 16 KiB. A switch takes three system calls, so it is not for hot paths.
 */
#ifndef WEFT_BASE_LARGE_STACK_H
#define WEFT_BASE_LARGE_STACK_H

#include "base/compiler.h"

/* Sets one stack aside. Further ones are mapped only while several threads need them at once. */
void weft_large_stack_init(void);

/*
 * Calls @run on this thread, with cancellation disabled. Core dumps leave the stack out. If there
 * is no memory for one, or this is such a stack already, it calls @run where it is.
 */
void weft_with_large_stack(void (*run)(void *arg), void *arg);
bool weft_on_large_stack(void);

#endif
