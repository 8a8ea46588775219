/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making a region's writes persist.
 *
 * On a DAX device they are written back as they land. In a file they are dirt until someone asks
 * for them. A thread of the store's own then syncs, in rounds: all who ask during one share the
 * next. The thread exists only while there is work, and for a moment after.
 *
 * Errors:  once a sync has failed, everything does.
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

/* A wish for a range to persist. It keeps its store's memory, though that may have closed. */
struct weft_sync {
	struct weft_syncer *syncer;
	struct weft_range range; /* the owner may widen it until it asks */

	struct weft_list entry;
	uint64_t round;
	int event;
	enum weft_nak outcome; /* once it is not pending */
	atomic_bool pending;
};

/* Logs why it fails. */
int weft_syncer_open(const struct iovec *iov, size_t count, struct weft_syncer **out);
/* Its region has gone, so no flush can name it any more. */
void weft_syncer_retire(struct weft_syncer *syncer);
/* How many have been, in this process. */
uint64_t weft_syncers_retired(void);
/* Syncs all dirt, which may take long. When it returns, nobody touches the memory. */
void weft_syncer_close(struct weft_syncer *syncer);

/* Then it never has dirt, and its pages cannot be taken away. */
bool weft_syncer_is_dax_device(const struct weft_syncer *syncer);
/* As weft_backing_atomics_mutex(). */
pthread_mutex_t *weft_syncer_atomics_mutex(const struct weft_syncer *syncer,
					   struct weft_range *range);
/* Whether @range may be read or written. */
enum weft_nak weft_syncer_check(const struct weft_syncer *syncer, struct weft_range range);
void weft_syncer_mark_dirty(struct weft_syncer *syncer, struct weft_range range);

void weft_sync_init(struct weft_sync *sync, struct weft_syncer *syncer, struct weft_range range);
/* It may still be pending. */
void weft_sync_fini(struct weft_sync *sync);
/* Whether asking would succeed at once. */
bool weft_sync_is_clean(const struct weft_sync *sync);
bool weft_sync_has_failed(const struct weft_sync *sync);
bool weft_sync_is_retired(const struct weft_sync *sync);
/* If it is then pending, the eventfd @event is set when that ends. */
void weft_sync_request(struct weft_sync *sync, int event);

static inline bool weft_sync_is_pending(const struct weft_sync *sync)
{
	/* Pairs with the release in settle(). */
	return atomic_load_explicit(&sync->pending, memory_order_acquire);
}

#endif
