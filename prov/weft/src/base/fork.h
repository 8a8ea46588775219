/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps fork() out of critical sections, and detects that the process is a forked child.
 *
 * weft is loaded late, so a program's atfork handlers may run between weft's prepare handler and
 * the fork, and again before weft's parent or child handler. Those handlers may call libfabric, or
 * wait for a thread that does. So no mutex is held across a fork. Instead, while a fork is pending,
 * other threads wait before entering a critical section, unless the forking thread may be waiting
 * for them: it has long been asleep, or has called weft_fork_yield().
 */
#ifndef WEFT_BASE_FORK_H
#define WEFT_BASE_FORK_H

#include "base/compiler.h"

/* Sets up child detection. Returns 0 or a negative errno. */
int weft_fork_init(void);

/* Bracket a critical section that fork() must not interrupt. Sections may nest. */
void weft_fork_block(void);
void weft_fork_unblock(void);

/*
 * weft_fork_begin() is called from the atfork prepare handler, by one thread at a time, and returns
 * once no critical section is open. weft_fork_end() is called from the parent handler. @stat_fd is
 * the forking thread's stat file in /proc, or negative.
 */
void weft_fork_begin(int stat_fd);
void weft_fork_end(void);
/*
 * In the forking thread, lets the waiting threads run their critical sections. In any other thread,
 * does nothing.
 */
void weft_fork_yield(void);

/*
 * Returns whether this process is a forked child that still has its parent's state.
 * Async-signal-safe.
 */
bool weft_fork_is_new_child(void);
/*
 * In a forked child that still has its parent's state, calls @reset once; other threads wait until
 * it returns. @prepared is false if the atfork prepare handler did not run, in which case the
 * program may have reused the numbers of weft's descriptors.
 */
void weft_fork_reset_child(void (*reset)(bool prepared));
/*
 * Marks this process as a new child. Called from the atfork child handler, for kernels without
 * MADV_WIPEONFORK.
 */
void weft_fork_mark_child(void);

#endif
