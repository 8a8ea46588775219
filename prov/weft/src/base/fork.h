/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps fork() away from critical sections, and tells a child from its parent.
 *
 * weft is loaded late, so a program's atfork handlers may run between weft's prepare handler and
 * the fork, and again before weft's parent or child handler. They may call libfabric there, or wait
 * for a thread that does. So no mutex is held across a fork. Instead, other threads wait before a
 * critical section while a fork is pending, unless the forking thread may be waiting for them: it
 * has long been asleep, or has called weft_fork_yield().
 */
#ifndef WEFT_BASE_FORK_H
#define WEFT_BASE_FORK_H

#include "base/compiler.h"

/* Returns 0 or a negative errno. */
int weft_fork_init(void);

/* These go round a critical section, which may be inside another. */
void weft_fork_block(void);
void weft_fork_unblock(void);

/*
 * From the prepare handler to the parent handler, for one thread at a time. @stat_fd reads that
 * thread's stat file in /proc, or is negative. The first returns when no critical section is open.
 */
void weft_fork_begin(int stat_fd);
void weft_fork_end(void);
/*
 * In the forking thread, lets waiting threads through their critical sections. Otherwise nothing.
 */
void weft_fork_yield(void);

/* Whether this is a child that still has its parent's state. It is async-signal-safe. */
bool weft_fork_is_new_child(void);
/*
 * Calls @reset if this is such a child, once. Other threads wait until it has returned. Unless the
 * prepare handler has @seen the fork, the program may have reused the numbers of weft's
 * descriptors.
 */
void weft_fork_reset_child(void (*reset)(bool prepared));
/* For the child handler, where the kernel may have left no sign of the fork. */
void weft_fork_mark_child(void);

#endif
