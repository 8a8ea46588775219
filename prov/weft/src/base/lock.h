/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A biased lock, which costs its usual holder two plain stores. It has two sides:
 *
 * Owners: the application's threads in data calls. If the application serializes them, the lock
 *         is biased and they use no atomic read-modify-write. Otherwise they use one.
 * Remote: the service thread and control calls, which may lock at any time. A remote locker sets
 *         a flag, pays for a heavy barrier, and has priority over owners; but the owners that it
 *         kept out enter before the next remote locker. The bias stays revoked until an owner
 *         restores it, so a series of control calls pays for one barrier.
 * Fork:   in a forked child, locking an inherited lock fails on both sides.
 */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <pthread.h>

#include "base/barrier.h"
#include "base/list.h"

struct weft_lock {
	atomic_uint held; /* nonzero while an owner holds the lock (when unbiased, any holder) */
	atomic_uint flags; /* FLAG_* in lock.c; nonzero sends owners to the slow path */
	atomic_uint waiters; /* owners that a remote locker has kept out */
	pthread_mutex_t remote_mutex;
	struct weft_list entry; /* in the list of all locks of the process */
};

void weft_lock_init(struct weft_lock *lock, bool serialized);
void weft_lock_fini(struct weft_lock *lock);

/*
 * Take the lock as an owner, and as a remote locker. Both return false, with nothing held, only for
 * a lock inherited through fork().
 */
bool weft_lock_enter_slow(struct weft_lock *lock);
bool weft_lock_remote(struct weft_lock *lock);
/* Like weft_lock_remote(), but also returns false if the lock is still held at @deadline. */
bool weft_lock_remote_until(struct weft_lock *lock, uint64_t deadline);
void weft_unlock_remote(struct weft_lock *lock);

/*
 * While @forking is set, owners of every lock take the slow path, which detects a forked child that
 * has not been reset yet.
 */
void weft_locks_set_forking(bool forking);
void weft_locks_reset_in_child(void);

static inline bool weft_lock_has_waiters(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed);
}

/* A hint: the answer may be out of date at once. */
static inline bool weft_lock_is_held(const struct weft_lock *lock)
{
	return atomic_load_explicit(&lock->held, memory_order_relaxed);
}

WEFT_INLINE void weft_lock_leave(struct weft_lock *lock)
{
	/* Pairs with the acquire of the next thread to find the lock free. */
	atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* The biased fast path. Takes the lock and returns true only if no flag outside @ignored is set. */
WEFT_INLINE bool weft_lock_enter_biased(struct weft_lock *lock, unsigned int ignored)
{
	if (weft_unlikely(atomic_load_explicit(&lock->flags, memory_order_relaxed) & ~ignored))
		return false;
	atomic_store_explicit(&lock->held, 1, memory_order_relaxed);
	/*
	 * Pairs with the heavy barrier in exclude_owners(): either the remote locker sees held, or
	 * this thread sees FLAG_REMOTE.
	 */
	weft_barrier_light();
	/*
	 * Pairs with the release in weft_unlock_remote(), making the remote locker's writes
	 * visible.
	 */
	if (weft_likely(!(atomic_load_explicit(&lock->flags, memory_order_acquire) & ~ignored)))
		return true;
	weft_lock_leave(lock);
	return false;
}

/* Takes the lock and returns true only if it is biased and no remote locker holds or wants it. */
WEFT_INLINE bool weft_lock_enter_fast(struct weft_lock *lock)
{
	return weft_lock_enter_biased(lock, 0);
}

#endif
