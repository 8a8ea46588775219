/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"
#include "base/fork.h"

enum {
	GATE_VISITOR = 1 << 0,
	GATE_PLAIN = 1 << 1, /* no bias: everyone competes for held */
	GATE_INHERITED = 1 << 2,
	GATE_FORKING = 1 << 3, /* a fork is pending, or this is its child and not yet reset */
};

#define SPINS 200
#define YIELDS 20
#define NAP (20 * WEFT_US)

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
	const bool biased = serialized && weft_fence_reaches(WEFT_FENCE_THREADS);

	atomic_init(&lock->held, 0);
	atomic_init(&lock->waiters, 0);
	pthread_mutex_init(&lock->visitors, NULL);
	lock_all();
	atomic_init(&lock->gate, (biased ? 0 : GATE_PLAIN) | (all_forking ? GATE_FORKING : 0));
	weft_list_append(&all, &lock->link);
	unlock_all();
}

void weft_lock_fini(struct weft_lock *lock)
{
	lock_all();
	weft_list_remove(&lock->link);
	unlock_all();
	pthread_mutex_destroy(&lock->visitors);
}

/* Returns false for an inherited lock. The lock's holder may be waiting for a pending fork. */
static bool is_usable(unsigned int gate)
{
	if ((gate & GATE_INHERITED) || weft_fork_is_new_child())
		return false;
	if (gate & GATE_FORKING)
		weft_fork_yield();
	return true;
}

/* The holder may be waiting for this very processor. */
static void back_off(unsigned int turn)
{
	if (turn < SPINS)
		weft_relax();
	else if (turn < SPINS + YIELDS)
		sched_yield();
	else
		weft_nap(NAP);
}

/*
 * A visitor never yields. A caller that it has preempted may go on to compute, and would keep the
 * processor for a whole tick; a thread that wakes from a nap takes it back at once.
 * Returns false once the deadline has passed.
 */
static bool stand_off(unsigned int turn, uint64_t deadline)
{
	if (turn < SPINS) {
		weft_relax();
		return true;
	}
	if (weft_now() >= deadline)
		return false;
	weft_nap(NAP);
	return true;
}

static bool seize(struct weft_lock *lock)
{
	/* Pairs with the release in weft_lock_leave(). */
	return !atomic_load_explicit(&lock->held, memory_order_relaxed) &&
	       !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

static WEFT_NOINLINE bool wait_to_enter(struct weft_lock *lock)
{
	bool counted = false;

	for (unsigned int turn = 0;; turn++) {
		const unsigned int gate = atomic_load_explicit(&lock->gate, memory_order_relaxed);

		if (!is_usable(gate))
			return false;
		if ((gate & ~GATE_FORKING) == GATE_PLAIN ?
			    seize(lock) :
			    weft_lock_enter_biased(lock, GATE_FORKING))
			break;
		if ((gate & GATE_VISITOR) && !counted) {
			lock->waiters++;
			counted = true;
		}
		back_off(turn);
	}
	if (counted)
		lock->waiters--;
	return true;
}

bool weft_lock_enter_slowly(struct weft_lock *lock)
{
	if (atomic_load_explicit(&lock->gate, memory_order_relaxed) == GATE_PLAIN && seize(lock))
		return true;
	return wait_to_enter(lock);
}

static bool lock_visitors(struct weft_lock *lock, uint64_t deadline)
{
	if (deadline == WEFT_NEVER)
		return !pthread_mutex_lock(&lock->visitors);
	for (unsigned int turn = 0; pthread_mutex_trylock(&lock->visitors); turn++) {
		if (!stand_off(turn, deadline))
			return false;
	}
	return true;
}

/* Keeps new callers out, and waits for the one inside. Unless it succeeds, the gate is open. */
static bool exclude_callers(struct weft_lock *lock, uint64_t deadline)
{
	bool plain;

	for (unsigned int turn = 0; weft_lock_wanted(lock); turn++) {
		if (!stand_off(turn, deadline))
			break;
	}
	plain = atomic_fetch_or(&lock->gate, GATE_VISITOR) & GATE_PLAIN;
	/* Pairs with the light fence in weft_lock_enter_quickly(). */
	if (!plain)
		weft_fence_heavy(WEFT_FENCE_THREADS);
	/* The acquire pairs with the release in weft_lock_leave(). */
	for (unsigned int turn = 0;
	     plain ? !seize(lock) : atomic_load_explicit(&lock->held, memory_order_acquire);
	     turn++) {
		if (!stand_off(turn, deadline)) {
			atomic_fetch_and(&lock->gate, ~GATE_VISITOR);
			return false;
		}
	}
	return true;
}

bool weft_lock_visit_until(struct weft_lock *lock, uint64_t deadline)
{
	if (!is_usable(atomic_load(&lock->gate)) || !lock_visitors(lock, deadline))
		return false;
	if (exclude_callers(lock, deadline))
		return true;
	pthread_mutex_unlock(&lock->visitors);
	return false;
}

bool weft_lock_visit(struct weft_lock *lock)
{
	return weft_lock_visit_until(lock, WEFT_NEVER);
}

void weft_lock_end_visit(struct weft_lock *lock)
{
	/* Pairs with the acquire in weft_lock_enter_quickly(). */
	if (atomic_fetch_and_explicit(&lock->gate, ~GATE_VISITOR, memory_order_release) &
	    GATE_PLAIN)
		weft_lock_leave(lock);
	pthread_mutex_unlock(&lock->visitors);
}

void weft_locks_set_forking(bool forking)
{
	lock_all();
	all_forking = forking;
	weft_list_each(node, &all) {
		struct weft_lock *lock = weft_container(node, struct weft_lock, link);

		if (forking)
			lock->gate |= GATE_FORKING;
		else
			lock->gate &= ~GATE_FORKING;
	}
	unlock_all();
}

void weft_locks_reset_in_child(void)
{
	pthread_mutex_init(&all_mutex, NULL);
	all_forking = false;
	weft_list_each(node, &all)
		weft_container(node, struct weft_lock, link)->gate |= GATE_INHERITED;
}
