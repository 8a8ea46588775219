/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The doorbell page: a shared bitmap in which a peer flags its channel after writing to it, unless
 * the endpoint is polling that channel anyway.
 *
 * Each channel has a bit, and each word of bits has a bit in the summary, so an idle poll reads one
 * word however many channels there are.
 *
 * Trust: every peer maps the page and can write every byte. A spurious bit costs one poll of a
 *        ring, and a lost bit is made good by weft_poller_audit().
 */
#ifndef WEFT_DEV_DOORBELL_H
#define WEFT_DEV_DOORBELL_H

#include "base/compiler.h"

#define WEFT_DOORBELL_WORDS 64U
#define WEFT_DOORBELL_BITS ((size_t)WEFT_DOORBELL_WORDS * 64)

struct weft_doorbell {
	_Atomic uint64_t summary;
	/* Set by the page's owner before it blocks; the next peer to set a bit wakes the owner. */
	_Atomic uint64_t asleep;
	_Atomic uint64_t words[WEFT_DOORBELL_WORDS];
};

/* Sets a channel's bit. Returns true to the one caller that must wake the sleeping owner. */
static inline bool weft_doorbell_ring(struct weft_doorbell *doorbell, uint32_t bit)
{
	atomic_fetch_or(&doorbell->words[bit / 64], UINT64_C(1) << bit % 64);
	/* Pairs with weft_doorbell_arm(): the owner sees the summary, or we see asleep. */
	atomic_fetch_or(&doorbell->summary, UINT64_C(1) << bit / 64);
	return atomic_load(&doorbell->asleep) && atomic_exchange(&doorbell->asleep, 0);
}

WEFT_INLINE bool weft_doorbell_pending(const struct weft_doorbell *doorbell)
{
	return atomic_load_explicit(&doorbell->summary, memory_order_relaxed);
}

/*
 * Requests a wake-up at the next weft_doorbell_ring(). Returns false if a bit is already set; the
 * caller must then not block, since no wake-up may come.
 */
static inline bool weft_doorbell_arm(struct weft_doorbell *doorbell)
{
	/* Pairs with weft_doorbell_ring(): we see the summary, or the peer sees asleep. */
	atomic_store(&doorbell->asleep, 1);
	return !atomic_load(&doorbell->summary);
}

#endif
