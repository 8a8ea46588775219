/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table of a named address vector, in shared memory.
 *
 * Readers take no lock and never wait. A writer holds the segment's lock, and each change takes
 * effect with one store, so a writer that dies leaves nothing to repair. A journal lists the slots
 * that changed recently; a reader that has fallen further behind rereads all slots.
 *
 * Trust: every word is read once, then checked. An invalid slot counts as free. With a secret,
 *        slots are encrypted and authenticated, and the segment's name is a digest.
 */
#ifndef WEFT_PROTO_AV_SHARED_TABLE_H
#define WEFT_PROTO_AV_SHARED_TABLE_H

#include <rdma/fabric.h>

#include "base/net/addr.h"
#include "proto/av/segment.h"
#include "security/record_aead.h"

/* The most addresses in a named address vector. */
#define WEFT_SHARED_AV_MAX (1U << 20)

struct weft_shared_av_attr {
	struct weft_av_segment_name name;
	struct weft_creds_attr secrets;
	bool writer; /* may create and change the table */
};

struct weft_shared_av {
	struct weft_av_segment segment;
	struct weft_record_aead *aead; /* NULL if there is no secret */
	struct weft_shared_av_table *table;
	_Atomic uint64_t seen; /* the number of the last change that this process has read */
};

/*
 * Called for one slot; returns 0 or a negative error. @stamp is 0 for a free slot, and otherwise
 * unique to the insertion.
 */
typedef int weft_shared_av_slot_fn(void *arg, uint32_t index, uint64_t stamp,
				   const struct weft_addr *addr);

/* Opens the table. Returns 0 or a negative error: -FI_EINVAL if it has another address format. */
int weft_shared_av_open(struct weft_shared_av *shared, const struct weft_shared_av_attr *attr,
			uint32_t format);
void weft_shared_av_close(const struct weft_shared_av *shared);
/* Returns the application's array of fi_addr_t, in which each index ever used holds itself. */
fi_addr_t *weft_shared_av_handles(const struct weft_shared_av *shared);

/* Whether the table has changes that this process has not read. Any thread may call this. */
bool weft_shared_av_changed(const struct weft_shared_av *shared);
/*
 * Calls @take for each slot that may have changed. The caller has seen slots below @known before.
 * Returns 0, or the first error from @take, in which case the next call repeats all these slots.
 * The caller serializes this function and weft_shared_av_write().
 */
int weft_shared_av_read(struct weft_shared_av *shared, uint32_t known, weft_shared_av_slot_fn *take,
			void *arg);
/*
 * Stores @addr in a slot, or frees the slot if @addr is NULL. The caller holds the segment's lock.
 * Returns false if encryption fails; freeing cannot fail.
 */
bool weft_shared_av_write(const struct weft_shared_av *shared, uint32_t index,
			  const struct weft_addr *addr);

#endif
