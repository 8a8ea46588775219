/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Annotations for two memory checkers: valgrind's memcheck and MemorySanitizer.
 *
 * Memcheck does not see writes by a peer process or an adapter. MemorySanitizer does not see stores
 * by code that it has not instrumented, so it treats weft's own memory as uninitialised too. Each
 * checker is detected at run time, so one build serves both. Memcheck support needs valgrind's
 * headers when weft is built.
 */
#ifndef WEFT_BASE_CHECKER_H
#define WEFT_BASE_CHECKER_H

#include "base/compiler.h"

/* True if the process runs under memcheck or MemorySanitizer. */
extern __attribute__((visibility("hidden"))) bool weft_checker_active;

void weft_checker_init(void);
bool weft_checker_is_msan(void);

WEFT_COLD void weft_checker_mark_defined(const void *bytes, size_t len);

/*
 * Marks @len bytes as initialised for the memory checker. Costs one branch when no checker is
 * active.
 */
static inline void weft_mark_defined(const void *bytes, size_t len)
{
	if (weft_unlikely(weft_checker_active))
		weft_checker_mark_defined(bytes, len);
}

/* Marks a string as initialised for MemorySanitizer. @text may be NULL. */
void weft_mark_string_defined(const char *text);

/*
 * Bracket weft's own work on a thread, and may nest. In between, MemorySanitizer does not check the
 * arguments of C library calls.
 */
void weft_msan_enter(void);
void weft_msan_leave(void);

/*
 * Suspend and resume memcheck's error reports around a system call that is deliberately passed
 * uninitialised or inaccessible memory.
 */
void weft_memcheck_pause(void);
void weft_memcheck_resume(void);

/*
 * Registers with valgrind a stack that weft switches to. Returns the id for
 * weft_checker_remove_stack().
 */
unsigned int weft_checker_add_stack(const void *start, size_t len);
void weft_checker_remove_stack(unsigned int id);

#endif
