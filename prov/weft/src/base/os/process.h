/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft keeps per process, from loading to unloading and across fork(). */
#ifndef WEFT_BASE_OS_PROCESS_H
#define WEFT_BASE_OS_PROCESS_H

#include <sys/types.h>

#include "base/compiler.h"

int weft_process_init(void);
/* For exit() and unloading. Delivers what open endpoints have promised, and ends them. */
void weft_process_fini(void);

/*
 * Differs between a process and its children, so an object can tell that it was inherited. That
 * holds from the fork on, even if no atfork handler has run. It is async-signal-safe.
 */
unsigned int weft_process_generation(void);

/*
 * Drops what a child has inherited of weft's process-wide state, if that is yet to be done. It
 * starts each call that needs no object, since a program's child handler may run before weft's.
 */
void weft_process_reset_if_child(void);

/* A part of that reset. It takes no lock, and any mutex that it inherits may be locked. */
struct weft_child_hook {
	void (*reset)(bool owns_fds); /* otherwise the program may have reused their numbers */
	struct weft_child_hook *next;
};

/* For constructors alone. */
void weft_child_hook_add(struct weft_child_hook *hook);

/*
 * These go round calls into a library that has locks of its own. They hold off fork() and
 * cancellation, either of which would leave such a lock taken. No other lock of weft's is taken
 * between them.
 */
void weft_library_enter(void);
void weft_library_leave(void);

/* Whether every thread of another process is stopped, by a signal or a debugger. */
bool weft_process_stopped(pid_t pid);

/* For secrets. Returns 0 or a negative errno. */
int weft_random_fill(void *bytes, size_t len);
/* Unpredictable if the kernel helps, and never zero. */
uint64_t weft_random(void);

#endif
