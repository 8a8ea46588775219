/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The doorbell page: how quiet peers get an endpoint's attention.
 *
 * Each channel has a bit, and each word of bits has a bit in the summary, so an idle poll reads
 * one word however many channels there are.
 *
 * Trust: every peer maps the page and can write every byte. A false ring costs one look at a
 *        ring, and a lost one is made good by the port's audit.
 */
#ifndef WEFT_DEV_DOORBELL_H
#define WEFT_DEV_DOORBELL_H

#include "base/compiler.h"

#define WEFT_DOORBELL_WORDS 64U
#define WEFT_DOORBELL_BITS ((size_t)WEFT_DOORBELL_WORDS * 64)

struct weft_doorbell {
	_Atomic uint64_t summary;
	_Atomic uint64_t asleep; /* the owner asks to be woken by the next ring */
	_Atomic uint64_t words[WEFT_DOORBELL_WORDS];
};

/* Returns true to the one caller that must wake the owner. */
static inline bool weft_doorbell_ring(struct weft_doorbell *doorbell, uint32_t bit)
{
	atomic_fetch_or(&doorbell->words[bit / 64], UINT64_C(1) << bit % 64);
	/* Pairs with weft_doorbell_arm(): it sees the summary, or we see that it sleeps. */
	atomic_fetch_or(&doorbell->summary, UINT64_C(1) << bit / 64);
	return atomic_load(&doorbell->asleep) && atomic_exchange(&doorbell->asleep, 0);
}

WEFT_INLINE bool weft_doorbell_pending(const struct weft_doorbell *doorbell)
{
	return atomic_load_explicit(&doorbell->summary, memory_order_relaxed);
}

/* Returns false if the bell has been rung, and then nobody may come to wake the caller. */
static inline bool weft_doorbell_arm(struct weft_doorbell *doorbell)
{
	/* Pairs with weft_doorbell_ring(). */
	atomic_store(&doorbell->asleep, 1);
	return !atomic_load(&doorbell->summary);
}

#endif
