/* SPDX-License-Identifier: BSD-2-Clause */
/* Process-wide state: set-up at load, teardown at exit, and reset in a forked child. */
#ifndef WEFT_BASE_OS_PROCESS_H
#define WEFT_BASE_OS_PROCESS_H

#include <sys/types.h>

#include "base/compiler.h"

int weft_process_init(void);
/*
 * Called at exit() and on unloading. Delivers the pending sends of open endpoints, and then shuts
 * those endpoints down.
 */
void weft_process_fini(void);

/*
 * Returns a number that differs between a process and its forked children, so that an object can
 * detect that it was inherited. The number changes at the fork, even if no atfork handler runs.
 * Async-signal-safe.
 */
unsigned int weft_process_generation(void);

/*
 * In a forked child, discards the inherited process-wide state unless that is already done. Every
 * API call that takes no weft object calls this first, since a program's atfork child handler may
 * run before weft's.
 */
void weft_process_reset_if_child(void);

/*
 * A callback that resets one module's state in a forked child. It must take no lock, since any
 * inherited mutex may be locked.
 */
struct weft_child_hook {
	/* If !owns_fds, the program may have reused weft's descriptor numbers. */
	void (*reset)(bool owns_fds);
	struct weft_child_hook *next;
};

/* Registers @hook. Call only from a constructor function. */
void weft_child_hook_add(struct weft_child_hook *hook);

/*
 * Bracket calls into a third-party library that has locks of its own, with one process-wide mutex.
 * They block fork() and thread cancellation, either of which would leave the library's lock held.
 * No other weft lock may be taken in between.
 */
void weft_library_enter(void);
void weft_library_leave(void);

/* Returns whether every thread of process @pid is stopped by a signal or a debugger. */
bool weft_process_stopped(pid_t pid);

/* Fills @bytes with random data fit for keys. Returns 0 or a negative errno. */
int weft_random_fill(void *bytes, size_t len);
/* Returns a nonzero random number, which is unpredictable unless getrandom() fails. */
uint64_t weft_random(void);

#endif
