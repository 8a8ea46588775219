/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"

enum {
	GATE_VISITOR = 1 << 0,
	GATE_PLAIN = 1 << 1, /* no bias: everyone competes for held */
	GATE_INHERITED = 1 << 2,
};

#define SPINS 200
#define YIELDS 20
#define NAP (20 * WEFT_US)

static pthread_mutex_t all_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct weft_list all = { &all, &all };

void weft_lock_init(struct weft_lock *lock, bool serialized)
{
	const bool biased = serialized && weft_fence_reaches(WEFT_FENCE_THREADS);

	atomic_init(&lock->held, 0);
	atomic_init(&lock->waiters, 0);
	atomic_init(&lock->gate, biased ? 0 : GATE_PLAIN);
	pthread_mutex_init(&lock->visitors, NULL);
	pthread_mutex_lock(&all_mutex);
	weft_list_append(&all, &lock->link);
	pthread_mutex_unlock(&all_mutex);
}

void weft_lock_fini(struct weft_lock *lock)
{
	pthread_mutex_lock(&all_mutex);
	weft_list_remove(&lock->link);
	pthread_mutex_unlock(&all_mutex);
	pthread_mutex_destroy(&lock->visitors);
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
 */
static void stand_off(unsigned int turn)
{
	if (turn < SPINS)
		weft_relax();
	else
		weft_nap(NAP);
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

		if (gate == GATE_PLAIN ? seize(lock) : weft_lock_enter_quickly(lock))
			break;
		if (gate & GATE_INHERITED)
			return false;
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

bool weft_lock_visit(struct weft_lock *lock)
{
	if (atomic_load(&lock->gate) & GATE_INHERITED)
		return false;

	pthread_mutex_lock(&lock->visitors);
	for (unsigned int turn = 0; weft_lock_wanted(lock); turn++)
		stand_off(turn);
	if (atomic_fetch_or(&lock->gate, GATE_VISITOR) & GATE_PLAIN) {
		for (unsigned int turn = 0; !seize(lock); turn++)
			stand_off(turn);
		return true;
	}

	/* Pairs with the light fence in weft_lock_enter_quickly(). */
	weft_fence_heavy(WEFT_FENCE_THREADS);
	/* Pairs with the release in weft_lock_leave(). */
	for (unsigned int turn = 0; atomic_load_explicit(&lock->held, memory_order_acquire); turn++)
		stand_off(turn);
	return true;
}

void weft_lock_end_visit(struct weft_lock *lock)
{
	/* Pairs with the acquire in weft_lock_enter_quickly(). */
	if (atomic_fetch_and_explicit(&lock->gate, ~GATE_VISITOR, memory_order_release) &
	    GATE_PLAIN)
		weft_lock_leave(lock);
	pthread_mutex_unlock(&lock->visitors);
}

void weft_locks_before_fork(void)
{
	pthread_mutex_lock(&all_mutex);
}

void weft_locks_after_fork(bool child)
{
	if (child) {
		weft_list_each(node, &all)
			weft_container(node, struct weft_lock, link)->gate |= GATE_INHERITED;
	}
	pthread_mutex_unlock(&all_mutex);
}
