/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells valgrind's memcheck and MemorySanitizer what they cannot see for themselves.
 *
 * Memcheck misses what a peer or an adapter writes. MemorySanitizer misses every store of code that
 * it has not instrumented, and so takes weft's own memory for uninitialised too. Each is found at
 * run time, so one build serves both. Memcheck needs valgrind's headers when weft is built.
 */
#ifndef WEFT_BASE_CHECKER_H
#define WEFT_BASE_CHECKER_H

#include "base/compiler.h"

/* Whether the process runs under either. */
extern __attribute__((visibility("hidden"))) bool weft_checker_active;

void weft_checker_init(void);
bool weft_checker_is_msan(void);

WEFT_COLD void weft_checker_mark_defined(const void *bytes, size_t len);

/*
 * These say that memory has been written. The first is for paths that one more branch cannot slow.
 */
static inline void weft_mark_defined(const void *bytes, size_t len)
{
	if (weft_unlikely(weft_checker_active))
		weft_checker_mark_defined(bytes, len);
}

/* @text may be NULL. */
void weft_mark_string_defined(const char *text);

/* These go round weft's own work on a thread, and may nest. The C library checks no arguments
 * there. */
void weft_msan_enter(void);
void weft_msan_leave(void);

/* These go round a system call that is meant to be given uninitialised or inaccessible memory. */
void weft_memcheck_pause(void);
void weft_memcheck_resume(void);

/* For a stack that weft switches to. The first returns what the second takes. */
unsigned int weft_checker_add_stack(const void *start, size_t len);
void weft_checker_remove_stack(unsigned int id);

#endif
