/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"
#include "base/fork.h"

enum {
	FLAG_REMOTE = 1 << 0,
	FLAG_UNBIASED = 1 << 1, /* every locker takes held with an atomic exchange */
	FLAG_INHERITED = 1 << 2,
	FLAG_FORKING = 1 << 3, /* a fork is pending, or this is a child that is not yet reset */
	FLAG_REVOKED = 1 << 4, /* no owner has entered since the last heavy barrier */
};

#define SPINS 200
#define YIELDS 20
#define BACKOFF_SLEEP (20 * WEFT_US)
/* A remote locker's sleep doubles after this many, since the holder has evidently lost its CPU. */
#define SLEEPS_PER_DOUBLING 2
#define DOUBLINGS_MAX 7

static pthread_mutex_t all_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list all = { &all, &all };
static bool all_forking;

static void lock_all(void)
{
	weft_fork_block();
	pthread_mutex_lock(&all_mutex);
}

static void unlock_all(void)
{
	pthread_mutex_unlock(&all_mutex);
	weft_fork_unblock();
}

void weft_lock_init(struct weft_lock *lock, bool serialized)
{
	const bool biased = serialized && weft_barrier_register(WEFT_BARRIER_THREADS);

	atomic_init(&lock->held, 0);
	atomic_init(&lock->waiters, 0);
	pthread_mutex_init(&lock->remote_mutex, NULL);
	lock_all();
	atomic_init(&lock->flags,
		    (biased ? FLAG_REVOKED : FLAG_UNBIASED) | (all_forking ? FLAG_FORKING : 0));
	weft_list_append(&all, &lock->entry);
	unlock_all();
}

void weft_lock_fini(struct weft_lock *lock)
{
	lock_all();
	weft_list_remove(&lock->entry);
	unlock_all();
	pthread_mutex_destroy(&lock->remote_mutex);
}

/*
 * Returns false for a lock inherited through fork(). In the forking thread, also lets other threads
 * run, since the lock's holder may be waiting for the pending fork.
 */
static bool is_usable(unsigned int flags)
{
	if ((flags & FLAG_INHERITED) || weft_fork_is_new_child())
		return false;
	if (flags & FLAG_FORKING)
		weft_fork_yield();
	return true;
}

/*
 * An owner's back-off: spins, then yields, then sleeps, since the lock's holder may be waiting for
 * this CPU.
 */
static void back_off(unsigned int attempt)
{
	if (attempt < SPINS)
		weft_cpu_relax();
	else if (attempt < SPINS + YIELDS)
		sched_yield();
	else
		weft_sleep_ns(BACKOFF_SLEEP);
}

/*
 * A remote locker's back-off: spins, then sleeps. It never yields, because an owner that it
 * preempted may go on to compute and keep the CPU for a whole scheduler tick, whereas a thread that
 * wakes from sleep regains the CPU at once. Returns false once @deadline has passed.
 */
static bool remote_back_off(unsigned int attempt, uint64_t deadline)
{
	if (attempt < SPINS) {
		weft_cpu_relax();
		return true;
	}
	if (weft_now() >= deadline)
		return false;
	weft_sleep_ns(BACKOFF_SLEEP
		      << weft_min((attempt - SPINS) / SLEEPS_PER_DOUBLING, DOUBLINGS_MAX));
	return true;
}

static bool try_lock_unbiased(struct weft_lock *lock)
{
	/* Pairs with the release in weft_lock_leave(). */
	return !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
	       !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

static WEFT_NOINLINE bool wait_to_enter(struct weft_lock *lock)
{
	bool counted = false;

	for (unsigned int attempt = 0;; attempt++) {
		const unsigned int flags = atomic_load_explicit(&lock->flags, memory_order_relaxed);

		if (!is_usable(flags))
			return false;
		if ((flags & (FLAG_REVOKED | FLAG_REMOTE)) == FLAG_REVOKED)
			atomic_fetch_and(&lock->flags, ~FLAG_REVOKED);
		if ((flags & ~FLAG_FORKING) == FLAG_UNBIASED ?
			    try_lock_unbiased(lock) :
			    weft_lock_enter_biased(lock, FLAG_FORKING))
			break;
		if ((flags & FLAG_REMOTE) && !counted) {
			lock->waiters++;
			counted = true;
		}
		back_off(attempt);
	}
	if (counted)
		lock->waiters--;
	return true;
}

bool weft_lock_enter_slow(struct weft_lock *lock)
{
	if (atomic_load_explicit(&lock->flags, memory_order_relaxed) == FLAG_UNBIASED &&
	    try_lock_unbiased(lock))
		return true;
	return wait_to_enter(lock);
}

static bool lock_remote_mutex(struct weft_lock *lock, uint64_t deadline)
{
	if (deadline == WEFT_NEVER)
		return !pthread_mutex_lock(&lock->remote_mutex);
	for (unsigned int attempt = 0; pthread_mutex_trylock(&lock->remote_mutex); attempt++) {
		if (!remote_back_off(attempt, deadline))
			return false;
	}
	return true;
}

/*
 * Keeps new owners out, and waits for the current holder to leave. Returns false at @deadline, with
 * FLAG_REMOTE cleared again.
 */
static bool exclude_owners(struct weft_lock *lock, uint64_t deadline)
{
	const bool unbiased = atomic_load_explicit(&lock->flags, memory_order_relaxed) &
			      FLAG_UNBIASED;
	unsigned int before;

	for (unsigned int attempt = 0; weft_lock_has_waiters(lock); attempt++) {
		if (!remote_back_off(attempt, deadline))
			break;
	}
	before = atomic_fetch_or(&lock->flags, FLAG_REMOTE | (unbiased ? 0 : FLAG_REVOKED));
	/* Pairs with the light barrier in weft_lock_enter_biased(). */
	if (!(before & (FLAG_UNBIASED | FLAG_REVOKED)))
		weft_barrier_heavy(WEFT_BARRIER_THREADS);
	/* The acquire pairs with the release in weft_lock_leave(). */
	for (unsigned int attempt = 0;
	     unbiased ? !try_lock_unbiased(lock) :
			atomic_load_explicit(&lock->held, memory_order_acquire);
	     attempt++) {
		if (!remote_back_off(attempt, deadline)) {
			atomic_fetch_and(&lock->flags, ~FLAG_REMOTE);
			return false;
		}
	}
	return true;
}

bool weft_lock_remote_until(struct weft_lock *lock, uint64_t deadline)
{
	if (!is_usable(atomic_load(&lock->flags)) || !lock_remote_mutex(lock, deadline))
		return false;
	if (exclude_owners(lock, deadline))
		return true;
	pthread_mutex_unlock(&lock->remote_mutex);
	return false;
}

bool weft_lock_remote(struct weft_lock *lock)
{
	return weft_lock_remote_until(lock, WEFT_NEVER);
}

void weft_unlock_remote(struct weft_lock *lock)
{
	/* Pairs with the acquire in weft_lock_enter_biased(). */
	if (atomic_fetch_and_explicit(&lock->flags, ~FLAG_REMOTE, memory_order_release) &
	    FLAG_UNBIASED)
		weft_lock_leave(lock);
	pthread_mutex_unlock(&lock->remote_mutex);
}

void weft_locks_set_forking(bool forking)
{
	lock_all();
	all_forking = forking;
	weft_list_each(node, &all) {
		struct weft_lock *lock = weft_container(node, struct weft_lock, entry);

		if (forking)
			lock->flags |= FLAG_FORKING;
		else
			lock->flags &= ~FLAG_FORKING;
	}
	unlock_all();
}

void weft_locks_reset_in_child(void)
{
	pthread_mutex_init(&all_mutex, NULL);
	all_forking = false;
	weft_list_each(node, &all)
		weft_container(node, struct weft_lock, entry)->flags |= FLAG_INHERITED;
}
