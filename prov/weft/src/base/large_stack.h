/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A large alternate stack for rare calls that need much stack: OpenSSL, libnl and logging.
 *
 * A data or progress call may use only 8 KiB of its caller's stack, since user-level threads have
 * as little as 16 KiB. Switching stacks takes three system calls, so it is not for hot paths.
 */
#ifndef WEFT_BASE_LARGE_STACK_H
#define WEFT_BASE_LARGE_STACK_H

#include "base/compiler.h"

/* Preallocates one large stack. More are mapped only while several threads need one at once. */
void weft_large_stack_init(void);

/*
 * Calls @run on this thread, on a large stack that core dumps omit, with cancellation disabled. If
 * no stack can be allocated, or the thread is already on one, calls @run on the current stack.
 */
void weft_with_large_stack(void (*run)(void *arg), void *arg);
bool weft_on_large_stack(void);

#endif
