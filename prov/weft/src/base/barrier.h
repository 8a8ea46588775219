/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asymmetric store-load memory barriers, whose whole cost falls on one side (membarrier(2)).
 *
 * Two parties each store a flag and then load the other's, and at least one must see the other. The
 * frequent party puts weft_barrier_light() between its store and its load, which costs nothing. The
 * rare party puts weft_barrier_heavy() there, which interrupts the other's CPU. If
 * weft_barrier_register() returns false, the frequent party needs weft_barrier_full() instead.
 */
#ifndef WEFT_BASE_BARRIER_H
#define WEFT_BASE_BARRIER_H

#include "base/compiler.h"

enum weft_barrier_scope {
	WEFT_BARRIER_THREADS, /* all threads of this process */
	WEFT_BARRIER_PROCESSES, /* all processes in which weft_barrier_register() succeeded */
};

/* Registers with membarrier(), once. Returns whether heavy barriers work for @scope. */
bool weft_barrier_register(enum weft_barrier_scope scope);
void weft_barrier_heavy(enum weft_barrier_scope scope);
void weft_barrier_after_fork(void);

static inline void weft_barrier_light(void)
{
	atomic_signal_fence(memory_order_seq_cst);
}

/* Orders earlier stores before later stores. */
static inline void weft_barrier_stores(void)
{
#if !defined(__SANITIZE_THREAD__)
	atomic_thread_fence(memory_order_release);
#endif
}

static inline void weft_barrier_full(void)
{
#if defined(__SANITIZE_THREAD__)
	/* GCC rejects atomic_thread_fence() under ThreadSanitizer, which cannot model it. */
	static atomic_int word;

	atomic_fetch_add(&word, 0);
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
