/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/syncer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/thread.h"
#include "mem/pmem/backing.h"

#define IDLE_MAX WEFT_SECOND
#define EVERYTHING ((struct weft_range){ 0, SIZE_MAX })

struct weft_syncer {
	struct weft_backing backing;
	atomic_size_t references;
	_Atomic(enum weft_nak) failure;
	atomic_bool retired;

	pthread_mutex_t mutex; /* protects the fields below */
	pthread_cond_t changed;
	struct weft_dirty_ranges dirty; /* written ranges for which no sync has been requested */
	struct weft_range requested; /* range that the next round will sync */
	struct weft_range syncing;
	uint64_t rounds; /* number of rounds started */
	struct weft_list waiting;
	pthread_t thread;
	bool joinable;
	bool working; /* the thread is running, and will check "requested" again */
	bool closing;
};

static _Atomic uint64_t retirements;

int weft_syncer_open(const struct iovec *iov, size_t count, struct weft_syncer **out)
{
	struct weft_syncer *syncer = malloc(sizeof(*syncer));
	int ret;

	if (!syncer)
		return -FI_ENOMEM;
	*syncer = (struct weft_syncer){ .references = 1,
					.mutex = PTHREAD_MUTEX_INITIALIZER,
					.changed = PTHREAD_COND_INITIALIZER };
	weft_list_init(&syncer->waiting);
	ret = weft_backing_open(&syncer->backing, iov, count);
	if (ret)
		free(syncer);
	else
		*out = syncer;
	return ret;
}

static void put(struct weft_syncer *syncer)
{
	if (--syncer->references)
		return;
	pthread_cond_destroy(&syncer->changed);
	pthread_mutex_destroy(&syncer->mutex);
	free(syncer);
}

/*
 * Completes the requests that the finished round covers. Their eventfds are signalled with the
 * mutex held, so none is used after weft_sync_fini() returns.
 */
static void complete_round(struct weft_syncer *syncer)
{
	int event_to_set = -1;

	weft_list_each(node, &syncer->waiting) {
		struct weft_sync *sync = weft_container(node, struct weft_sync, entry);

		if (sync->round > syncer->rounds)
			continue;
		if (event_to_set >= 0 && event_to_set != sync->event)
			weft_event_set(event_to_set);
		event_to_set = sync->event;
		weft_list_detach(node);
		sync->outcome = syncer->failure;
		atomic_store_explicit(&sync->pending, false, memory_order_release);
	}
	if (event_to_set >= 0)
		weft_event_set(event_to_set);
}

/* Syncs the requested range. Called with the mutex held, which is dropped during the sync. */
static void run_round(struct weft_syncer *syncer)
{
	const struct weft_range range = syncer->requested;

	syncer->rounds++;
	syncer->syncing = range;
	syncer->requested = (struct weft_range){ 0 };
	pthread_mutex_unlock(&syncer->mutex);
	if (!syncer->failure)
		syncer->failure = weft_backing_sync(&syncer->backing, range);
	pthread_mutex_lock(&syncer->mutex);
	syncer->syncing = (struct weft_range){ 0 };
	complete_round(syncer);
}

static bool await_work(struct weft_syncer *syncer)
{
	const struct timespec deadline = weft_timespec(weft_now() + IDLE_MAX);

	while (weft_range_empty(syncer->requested) && !syncer->closing &&
	       !pthread_cond_clockwait(&syncer->changed, &syncer->mutex, CLOCK_MONOTONIC,
				       &deadline))
		continue;
	return !weft_range_empty(syncer->requested);
}

static void *work(void *arg)
{
	struct weft_syncer *syncer = arg;

	pthread_setname_np(pthread_self(), "weft-sync");
	pthread_mutex_lock(&syncer->mutex);
	while (await_work(syncer))
		run_round(syncer);
	syncer->working = false;
	pthread_mutex_unlock(&syncer->mutex);
	return NULL;
}

static void join(struct weft_syncer *syncer)
{
	if (syncer->joinable)
		weft_thread_join(syncer->thread);
	syncer->joinable = false;
}

/*
 * Starts the sync thread unless it is running, and returns false on failure. Called with the mutex
 * held; joining is safe, since a thread that has cleared "working" never takes the mutex again.
 */
static bool ensure_worker(struct weft_syncer *syncer)
{
	if (!syncer->working) {
		join(syncer);
		syncer->working = syncer->joinable = !weft_thread_start(&syncer->thread, work,
									syncer);
	}
	return syncer->working;
}

static void add_to_next_round(struct weft_syncer *syncer, struct weft_range dirty)
{
	weft_dirty_ranges_remove(&syncer->dirty, dirty);
	syncer->requested = weft_range_hull(syncer->requested, dirty);
}

void weft_syncer_retire(struct weft_syncer *syncer)
{
	syncer->retired = true;
	retirements++;
}

uint64_t weft_syncers_retired(void)
{
	return retirements;
}

/* No dirty range remains once closing is set, so no later request starts another thread. */
void weft_syncer_close(struct weft_syncer *syncer)
{
	pthread_mutex_lock(&syncer->mutex);
	syncer->closing = true;
	syncer->requested = weft_range_hull(syncer->requested,
					    weft_dirty_ranges_find(&syncer->dirty, EVERYTHING));
	syncer->dirty.count = 0;
	if (!syncer->working)
		run_round(syncer);
	pthread_mutex_unlock(&syncer->mutex);
	pthread_cond_signal(&syncer->changed);
	join(syncer);
	weft_backing_close(&syncer->backing);
	put(syncer);
}

bool weft_syncer_is_dax_device(const struct weft_syncer *syncer)
{
	return weft_backing_is_dax_device(&syncer->backing);
}

pthread_mutex_t *weft_syncer_atomics_mutex(const struct weft_syncer *syncer,
					   struct weft_range *range)
{
	return weft_backing_atomics_mutex(&syncer->backing, range);
}

enum weft_nak weft_syncer_check(const struct weft_syncer *syncer, struct weft_range range)
{
	const enum weft_nak failure = syncer->failure;

	return failure ? failure : weft_backing_check(&syncer->backing, range);
}

void weft_syncer_mark_dirty(struct weft_syncer *syncer, struct weft_range range)
{
	range = weft_backing_write_back(&syncer->backing, range);
	pthread_mutex_lock(&syncer->mutex);
	weft_dirty_ranges_add(&syncer->dirty, range);
	pthread_mutex_unlock(&syncer->mutex);
}

void weft_sync_init(struct weft_sync *sync, struct weft_syncer *syncer, struct weft_range range)
{
	syncer->references++;
	*sync = (struct weft_sync){ .syncer = syncer, .range = range };
	weft_list_init(&sync->entry);
}

void weft_sync_fini(struct weft_sync *sync)
{
	pthread_mutex_lock(&sync->syncer->mutex);
	weft_list_remove(&sync->entry);
	pthread_mutex_unlock(&sync->syncer->mutex);
	put(sync->syncer);
}

/*
 * Returns the number of the round that will make @range durable, or 0 if it already is. Called with
 * the mutex held.
 */
static uint64_t round_for(const struct weft_syncer *syncer, struct weft_range range)
{
	if (weft_ranges_overlap(range, syncer->requested) ||
	    !weft_range_empty(weft_dirty_ranges_find(&syncer->dirty, range)))
		return syncer->rounds + 1;
	return weft_ranges_overlap(range, syncer->syncing) ? syncer->rounds : 0;
}

bool weft_sync_is_clean(const struct weft_sync *sync)
{
	struct weft_syncer *syncer = sync->syncer;
	bool needless;

	pthread_mutex_lock(&syncer->mutex);
	needless = !round_for(syncer, sync->range) && !syncer->failure;
	pthread_mutex_unlock(&syncer->mutex);
	return needless;
}

bool weft_sync_has_failed(const struct weft_sync *sync)
{
	return sync->syncer->failure;
}

bool weft_sync_is_retired(const struct weft_sync *sync)
{
	return sync->syncer->retired;
}

void weft_sync_request(struct weft_sync *sync, int event)
{
	struct weft_syncer *syncer = sync->syncer;
	struct weft_range dirty;
	bool fresh;

	pthread_mutex_lock(&syncer->mutex);
	dirty = weft_dirty_ranges_find(&syncer->dirty, sync->range);
	sync->round = round_for(syncer, sync->range);
	sync->outcome = syncer->failure;
	if (!sync->outcome && !weft_range_empty(dirty) && !ensure_worker(syncer))
		sync->outcome = WEFT_NAK_NO_MEMORY;
	fresh = !sync->outcome && !weft_range_empty(dirty);
	if (fresh)
		add_to_next_round(syncer, dirty);
	if (!sync->outcome && sync->round) {
		sync->event = event;
		sync->pending = true;
		weft_list_append(&syncer->waiting, &sync->entry);
	}
	pthread_mutex_unlock(&syncer->mutex);
	if (fresh)
		pthread_cond_signal(&syncer->changed);
}
