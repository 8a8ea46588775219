/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Store-load fences whose whole cost falls on one side.
 *
 * Two parties each store a flag and then load the other's, and at least one must see the other.
 * The frequent party puts weft_fence_light() between its store and its load, which costs nothing.
 * The rare party puts a heavy fence there, which interrupts the other's processor. Where
 * weft_fence_reaches() says no, the frequent party needs weft_fence_full() instead.
 */
#ifndef WEFT_BASE_BARRIER_H
#define WEFT_BASE_BARRIER_H

#include "base/compiler.h"

enum weft_fence_scope {
	WEFT_FENCE_THREADS, /* of this process */
	WEFT_FENCE_PROCESSES, /* each of which was told yes by weft_fence_reaches() */
};

bool weft_fence_reaches(enum weft_fence_scope scope);
void weft_fence_heavy(enum weft_fence_scope scope);
void weft_fence_after_fork(void);

static inline void weft_fence_light(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

/* Earlier stores are seen before later ones. */
static inline void weft_fence_stores(void)
{
#if !defined(__SANITIZE_THREAD__)
	atomic_thread_fence(memory_order_release);
#endif
}

static inline void weft_fence_full(void)
{
#if defined(__SANITIZE_THREAD__)
	/* GCC refuses a bare fence here, because the sanitizer cannot follow it. */
	static atomic_int word;

	atomic_fetch_add(&word, 0);
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
