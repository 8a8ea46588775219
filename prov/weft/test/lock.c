/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/lock.h"

#include <sched.h>

#include "base/clock.h"
#include "unit.h"

#define REMOTE_LOCKS 2000

struct arena {
	struct weft_lock lock;
	atomic_bool over;
	/* Protected by the lock; volatile makes each increment a separate load and store. */
	volatile uint64_t total;
};

struct caller {
	struct arena *arena;
	pthread_t thread;
	uint64_t entries;
};

static void *call(void *arg)
{
	struct caller *caller = arg;
	struct arena *arena = caller->arena;

	do {
		if (!weft_lock_enter_fast(&arena->lock))
			weft_lock_enter_slow(&arena->lock);
		arena->total++;
		weft_lock_leave(&arena->lock);
		caller->entries++;
	} while (!arena->over);
	return NULL;
}

static void contend(bool serialized)
{
	struct arena arena = { 0 };
	struct caller callers[2] = { { .arena = &arena }, { .arena = &arena } };
	const size_t count = serialized ? 1 : 2;

	weft_lock_init(&arena.lock, serialized);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(pthread_create(&callers[i].thread, NULL, call, &callers[i]), 0);
	for (int i = 0; i < REMOTE_LOCKS; i++) {
		uint64_t before;

		assert_true(weft_lock_remote(&arena.lock));
		before = arena.total;
		for (int spin = 0; spin < 100; spin++)
			weft_cpu_relax();
		arena.total = before + 1;
		weft_unlock_remote(&arena.lock);
	}
	arena.over = true;
	for (size_t i = 0; i < count; i++)
		pthread_join(callers[i].thread, NULL);
	assert_int_equal(arena.total, callers[0].entries + callers[1].entries + REMOTE_LOCKS);
	weft_lock_fini(&arena.lock);
}

static void a_remote_locker_excludes_the_biased_caller(void **state)
{
	contend(true);
}

static void callers_and_remote_lockers_exclude_each_other_without_bias(void **state)
{
	contend(false);
}

static void a_blocked_caller_gets_the_lock_before_the_next_remote_locker(void **state)
{
	struct arena arena = { .over = true };
	struct caller caller = { .arena = &arena };

	weft_lock_init(&arena.lock, true);
	assert_true(weft_lock_remote(&arena.lock));
	assert_int_equal(pthread_create(&caller.thread, NULL, call, &caller), 0);
	while (!weft_lock_has_waiters(&arena.lock))
		sched_yield();
	/*
	 * Cancellation must not take effect in the wait, or the count of waiters would stay raised.
	 */
	assert_int_equal(pthread_cancel(caller.thread), 0);
	weft_sleep_ns(20 * WEFT_MS);
	weft_unlock_remote(&arena.lock);
	assert_true(weft_lock_remote(&arena.lock));
	assert_int_equal(arena.total, 1);
	weft_unlock_remote(&arena.lock);
	pthread_join(caller.thread, NULL);
	weft_lock_fini(&arena.lock);
}

int test_lock(void)
{
	const struct CMUnitTest lock[] = {
		cmocka_unit_test(a_remote_locker_excludes_the_biased_caller),
		cmocka_unit_test(callers_and_remote_lockers_exclude_each_other_without_bias),
		cmocka_unit_test(a_blocked_caller_gets_the_lock_before_the_next_remote_locker),
	};

	return RUN_GROUP(lock, NULL, NULL);
}
