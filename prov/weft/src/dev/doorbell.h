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

#define WEFT_BELL_WORDS 64U
#define WEFT_BELL_BITS ((size_t)WEFT_BELL_WORDS * 64)

struct weft_bell {
	_Atomic uint64_t summary;
	_Atomic uint64_t asleep; /* the owner asks to be woken by the next ring */
	_Atomic uint64_t words[WEFT_BELL_WORDS];
};

/* Returns true to the one caller that must wake the owner. */
static inline bool weft_bell_ring(struct weft_bell *bell, uint32_t bit)
{
	atomic_fetch_or(&bell->words[bit / 64], UINT64_C(1) << bit % 64);
	/* Pairs with weft_bell_sleep(): it sees the summary, or we see that it sleeps. */
	atomic_fetch_or(&bell->summary, UINT64_C(1) << bit / 64);
	return atomic_load(&bell->asleep) && atomic_exchange(&bell->asleep, 0);
}

WEFT_INLINE bool weft_bell_rung(const struct weft_bell *bell)
{
	return atomic_load_explicit(&bell->summary, memory_order_relaxed);
}

/* Returns false if the bell has been rung, and then nobody may come to wake the caller. */
static inline bool weft_bell_sleep(struct weft_bell *bell)
{
	/* Pairs with weft_bell_ring(). */
	atomic_store(&bell->asleep, 1);
	return !atomic_load(&bell->summary);
}

#endif
