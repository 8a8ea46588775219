/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lock that costs its usual holder two plain stores.
 *
 * Callers:  the application's threads in data calls. If the application serializes them, the lock
 *           is biased and they use no atomic read-modify-write. Otherwise they use one.
 * Visitors: the service thread and control calls, which may come at any time. They close the gate,
 *           pay for a heavy fence, and go ahead of callers, but those that one visitor has kept out
 *           get in before the next.
 * Fork:     in a child, every inherited lock refuses both.
 */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <pthread.h>

#include "base/barrier.h"
#include "base/list.h"

struct weft_lock {
	atomic_uint held; /* a caller is inside */
	atomic_uint flags; /* nonzero sends callers the slow way */
	atomic_uint waiters; /* callers that a visitor has kept out */
	pthread_mutex_t remote_mutex;
	struct weft_list entry; /* among all locks of the process */
};

void weft_lock_init(struct weft_lock *lock, bool serialized);
void weft_lock_fini(struct weft_lock *lock);

/* Both return false, with nothing held, only for a lock inherited through fork(). */
bool weft_lock_enter_slow(struct weft_lock *lock);
bool weft_lock_remote(struct weft_lock *lock);
/* It also returns false if the lock is still held at @deadline. */
bool weft_lock_remote_until(struct weft_lock *lock, uint64_t deadline);
void weft_unlock_remote(struct weft_lock *lock);

/* While it is set all callers take the slow path, which notices a child that is not yet reset. */
void weft_locks_set_forking(bool forking);
void weft_locks_reset_in_child(void);

static inline bool weft_lock_has_waiters(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

WEFT_INLINE void weft_lock_leave(struct weft_lock *lock)
{
	/* Pairs with the acquire of whoever next finds the lock free. */
	atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* Succeeds only if the gate has no bits but those @ignored. */
WEFT_INLINE bool weft_lock_enter_biased(struct weft_lock *lock, unsigned int ignored)
{
	if (weft_unlikely(atomic_load_explicit(&lock->flags, memory_order_relaxed) & ~ignored))
		return false;
	atomic_store_explicit(&lock->held, 1, memory_order_relaxed);
	/* Pairs with the heavy fence in weft_lock_remote(): it sees held, or we see the gate. */
	weft_barrier_light();
	/* Pairs with the release in weft_unlock_remote(): we see what the visitor did. */
	if (weft_likely(!(atomic_load_explicit(&lock->flags, memory_order_acquire) & ~ignored)))
		return true;
	weft_lock_leave(lock);
	return false;
}

/* Succeeds only if the lock is biased and no visitor is near. */
WEFT_INLINE bool weft_lock_enter_fast(struct weft_lock *lock)
{
	return weft_lock_enter_biased(lock, 0);
}

#endif
