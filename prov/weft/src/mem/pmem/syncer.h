/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The syncer, which makes the writes to one persistent region durable.
 *
 * On a DAX device each write is flushed from the CPU cache at once. In a file, written ranges stay
 * dirty until a sync is requested. The syncer's own thread then calls msync(), in rounds: all
 * requests that arrive during one round share the next. The thread exists only while there is work,
 * and for a second after.
 *
 * Errors:  once a sync has failed, every later access and sync fails.
 * Threads: any. No call but weft_syncer_close() waits for a disk.
 */
#ifndef WEFT_MEM_PMEM_SYNCER_H
#define WEFT_MEM_PMEM_SYNCER_H

#include <pthread.h>
#include <sys/uio.h>

#include "base/list.h"
#include "mem/nak.h"
#include "mem/pmem/dirty_ranges.h"

struct weft_syncer;

/*
 * A request to make a range durable. It holds a reference that keeps the syncer's structure
 * allocated, even after weft_syncer_close().
 */
struct weft_sync {
	struct weft_syncer *syncer;
	struct weft_range range; /* the owner may widen the range until weft_sync_request() */

	struct weft_list entry;
	uint64_t round;
	int event;
	enum weft_nak outcome; /* the result; valid once pending is false */
	atomic_bool pending;
};

/*
 * Creates the syncer for @iov. Returns 0 or a negative errno, and logs why the memory cannot
 * persist.
 */
int weft_syncer_open(const struct iovec *iov, size_t count, struct weft_syncer **out);
/* Records that the syncer's region has been closed, so that no later flush can refer to it. */
void weft_syncer_retire(struct weft_syncer *syncer);
/* Returns the number of syncers that this process has retired. */
uint64_t weft_syncers_retired(void);
/*
 * Syncs all dirty ranges, which may take long, and drops the region's reference. On return, the
 * syncer no longer accesses the memory.
 */
void weft_syncer_close(struct weft_syncer *syncer);

/*
 * Returns whether the whole region is on DAX devices. If so it never has dirty ranges, and its
 * pages cannot be truncated.
 */
bool weft_syncer_is_dax_device(const struct weft_syncer *syncer);
/* Calls weft_backing_atomics_mutex() for the syncer's files. */
pthread_mutex_t *weft_syncer_atomics_mutex(const struct weft_syncer *syncer,
					   struct weft_range *range);
/* Returns WEFT_NAK_NONE if @range may be accessed: no sync has failed, and its files are intact. */
enum weft_nak weft_syncer_check(const struct weft_syncer *syncer, struct weft_range range);
/* Records a write to @range. The parts on a DAX device are flushed at once instead. */
void weft_syncer_mark_dirty(struct weft_syncer *syncer, struct weft_range range);

void weft_sync_init(struct weft_sync *sync, struct weft_syncer *syncer, struct weft_range range);
/* Releases @sync, which may still be pending. */
void weft_sync_fini(struct weft_sync *sync);
/*
 * Returns whether the range is already durable, so that weft_sync_request() would succeed at once.
 */
bool weft_sync_is_clean(const struct weft_sync *sync);
bool weft_sync_has_failed(const struct weft_sync *sync);
bool weft_sync_is_retired(const struct weft_sync *sync);
/*
 * Requests the sync. If @sync is pending on return, the eventfd @event is signalled when it
 * completes.
 */
void weft_sync_request(struct weft_sync *sync, int event);

static inline bool weft_sync_is_pending(const struct weft_sync *sync)
{
	/* Pairs with the release in complete_round(). */
	return atomic_load_explicit(&sync->pending, memory_order_acquire);
}

#endif
