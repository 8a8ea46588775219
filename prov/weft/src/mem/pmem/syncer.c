/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/syncer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/thread.h"
#include "mem/pmem/backing.h"

#define IDLE_MAX WEFT_SECOND
#define EVERYTHING ((struct weft_range){ 0, SIZE_MAX })

struct weft_store {
	struct weft_backing backing;
	atomic_size_t holds;
	_Atomic(enum weft_refusal) failure;
	atomic_bool retired;

	pthread_mutex_t mutex; /* the rest */
	pthread_cond_t changed;
	struct weft_dirt dirt; /* that nobody has asked for */
	struct weft_range wanted; /* of the next round */
	struct weft_range syncing;
	uint64_t rounds; /* that have begun */
	struct weft_list waiting;
	pthread_t thread;
	bool joinable;
	bool working; /* the thread will look at wanted again */
	bool closing;
};

static _Atomic uint64_t retirements;

int weft_store_open(const struct iovec *pieces, size_t count, struct weft_store **out)
{
	struct weft_store *store = malloc(sizeof(*store));
	int ret;

	if (!store)
		return -FI_ENOMEM;
	*store = (struct weft_store){ .holds = 1,
				      .mutex = PTHREAD_MUTEX_INITIALIZER,
				      .changed = PTHREAD_COND_INITIALIZER };
	weft_list_init(&store->waiting);
	ret = weft_backing_open(&store->backing, pieces, count);
	if (ret)
		free(store);
	else
		*out = store;
	return ret;
}

static void put(struct weft_store *store)
{
	if (--store->holds)
		return;
	pthread_cond_destroy(&store->changed);
	pthread_mutex_destroy(&store->mutex);
	free(store);
}

/* An event is set with the mutex held, so weft_sync_fini() is the end of its use. */
static void settle(struct weft_store *store)
{
	int unset = -1;

	weft_list_each(node, &store->waiting) {
		struct weft_sync *sync = weft_container(node, struct weft_sync, link);

		if (sync->round > store->rounds)
			continue;
		if (unset >= 0 && unset != sync->event)
			weft_event_set(unset);
		unset = sync->event;
		weft_list_detach(node);
		sync->outcome = store->failure;
		atomic_store_explicit(&sync->pending, false, memory_order_release);
	}
	if (unset >= 0)
		weft_event_set(unset);
}

/* The mutex is held, but not during the sync. */
static void run_round(struct weft_store *store)
{
	const struct weft_range range = store->wanted;

	store->rounds++;
	store->syncing = range;
	store->wanted = (struct weft_range){ 0 };
	pthread_mutex_unlock(&store->mutex);
	if (!store->failure)
		store->failure = weft_backing_sync(&store->backing, range);
	pthread_mutex_lock(&store->mutex);
	store->syncing = (struct weft_range){ 0 };
	settle(store);
}

static bool await_work(struct weft_store *store)
{
	const struct timespec deadline = weft_timespec(weft_now() + IDLE_MAX);

	while (weft_range_empty(store->wanted) && !store->closing &&
	       !pthread_cond_clockwait(&store->changed, &store->mutex, CLOCK_MONOTONIC, &deadline))
		continue;
	return !weft_range_empty(store->wanted);
}

static void *work(void *arg)
{
	struct weft_store *store = arg;

	pthread_setname_np(pthread_self(), "weft-sync");
	pthread_mutex_lock(&store->mutex);
	while (await_work(store))
		run_round(store);
	store->working = false;
	pthread_mutex_unlock(&store->mutex);
	return NULL;
}

static void join(struct weft_store *store)
{
	if (store->joinable)
		weft_thread_join(store->thread);
	store->joinable = false;
}

/* The mutex is held. A thread that is not working has let go of it for good. */
static bool have_worker(struct weft_store *store)
{
	if (!store->working) {
		join(store);
		store->working = store->joinable = !weft_thread_start(&store->thread, work, store);
	}
	return store->working;
}

static void want(struct weft_store *store, struct weft_range dirty)
{
	weft_dirt_remove(&store->dirt, dirty);
	store->wanted = weft_range_hull(store->wanted, dirty);
}

void weft_store_retire(struct weft_store *store)
{
	store->retired = true;
	retirements++;
}

uint64_t weft_stores_retired(void)
{
	return retirements;
}

/* No dirt is left once it is closing, so nobody starts another thread. */
void weft_store_close(struct weft_store *store)
{
	pthread_mutex_lock(&store->mutex);
	store->closing = true;
	store->wanted = weft_range_hull(store->wanted, weft_dirt_find(&store->dirt, EVERYTHING));
	store->dirt.count = 0;
	if (!store->working)
		run_round(store);
	pthread_mutex_unlock(&store->mutex);
	pthread_cond_signal(&store->changed);
	join(store);
	weft_backing_close(&store->backing);
	put(store);
}

bool weft_store_is_dax_device(const struct weft_store *store)
{
	return weft_backing_is_dax_device(&store->backing);
}

pthread_mutex_t *weft_store_atomics_mutex(const struct weft_store *store, struct weft_range *range)
{
	return weft_backing_atomics_mutex(&store->backing, range);
}

enum weft_refusal weft_store_check(const struct weft_store *store, struct weft_range range)
{
	const enum weft_refusal failure = store->failure;

	return failure ? failure : weft_backing_check(&store->backing, range);
}

void weft_store_wrote(struct weft_store *store, struct weft_range range)
{
	range = weft_backing_write_back(&store->backing, range);
	pthread_mutex_lock(&store->mutex);
	weft_dirt_add(&store->dirt, range);
	pthread_mutex_unlock(&store->mutex);
}

void weft_sync_init(struct weft_sync *sync, struct weft_store *store, struct weft_range range)
{
	store->holds++;
	*sync = (struct weft_sync){ .store = store, .range = range };
	weft_list_init(&sync->link);
}

void weft_sync_fini(struct weft_sync *sync)
{
	pthread_mutex_lock(&sync->store->mutex);
	weft_list_remove(&sync->link);
	pthread_mutex_unlock(&sync->store->mutex);
	put(sync->store);
}

/* The mutex is held. The round that will have synced @range, or 0 if one has. */
static uint64_t round_for(const struct weft_store *store, struct weft_range range)
{
	if (weft_ranges_meet(range, store->wanted) ||
	    !weft_range_empty(weft_dirt_find(&store->dirt, range)))
		return store->rounds + 1;
	return weft_ranges_meet(range, store->syncing) ? store->rounds : 0;
}

bool weft_sync_is_needless(const struct weft_sync *sync)
{
	struct weft_store *store = sync->store;
	bool needless;

	pthread_mutex_lock(&store->mutex);
	needless = !round_for(store, sync->range) && !store->failure;
	pthread_mutex_unlock(&store->mutex);
	return needless;
}

bool weft_sync_is_hopeless(const struct weft_sync *sync)
{
	return sync->store->failure;
}

bool weft_sync_is_retired(const struct weft_sync *sync)
{
	return sync->store->retired;
}

void weft_sync_ask(struct weft_sync *sync, int event)
{
	struct weft_store *store = sync->store;
	struct weft_range dirty;
	bool fresh;

	pthread_mutex_lock(&store->mutex);
	dirty = weft_dirt_find(&store->dirt, sync->range);
	sync->round = round_for(store, sync->range);
	sync->outcome = store->failure;
	if (!sync->outcome && !weft_range_empty(dirty) && !have_worker(store))
		sync->outcome = WEFT_REFUSED_NO_MEMORY;
	fresh = !sync->outcome && !weft_range_empty(dirty);
	if (fresh)
		want(store, dirty);
	if (!sync->outcome && sync->round) {
		sync->event = event;
		sync->pending = true;
		weft_list_append(&store->waiting, &sync->link);
	}
	pthread_mutex_unlock(&store->mutex);
	if (fresh)
		pthread_cond_signal(&store->changed);
}
