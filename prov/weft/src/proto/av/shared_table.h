/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The table of a named address vector, in memory that its processes share.
 *
 * Readers take no lock and never wait. A writer holds the lock of the commons, and each change
 * takes effect with one store, so its death leaves nothing to repair. A journal tells readers which
 * slots to look at again; one that has fallen behind it looks at all.
 *
 * Trust: every word is read once, then checked. A slot that makes no sense counts as free. With a
 *        secret in force, slots are sealed and the name is a digest.
 */
#ifndef WEFT_PROTO_AV_SHARED_TABLE_H
#define WEFT_PROTO_AV_SHARED_TABLE_H

#include <rdma/fabric.h>

#include "base/net/addr.h"
#include "proto/av/segment.h"
#include "security/record_aead.h"

#define WEFT_SHARED_AV_MAX (1U << 20)

struct weft_shared_av_attr {
	struct weft_av_segment_name name;
	struct weft_creds_attr secrets;
	bool writer;
};

struct weft_shared_av {
	struct weft_av_segment segment;
	struct weft_record_aead *aead; /* NULL if there is no secret */
	struct weft_shared_av_table *table;
	_Atomic uint64_t seen; /* changes that this process has taken in */
};

/* Takes in one slot. @stamp is 0 for a free one, and otherwise differs with each insertion. */
typedef int weft_shared_av_slot_fn(void *arg, uint32_t index, uint64_t stamp,
				   const struct weft_addr *addr);

/* -FI_EINVAL if it is there with another address format. */
int weft_shared_av_open(struct weft_shared_av *shared, const struct weft_shared_av_attr *attr,
			uint32_t format);
void weft_shared_av_close(const struct weft_shared_av *shared);
/* An array that has, at each index that was ever in use, that index. */
fi_addr_t *weft_shared_av_handles(const struct weft_shared_av *shared);

/* Any thread may ask. */
bool weft_shared_av_changed(const struct weft_shared_av *shared);
/*
 * Gives @take each slot that may have changed, of which @known have been given before. After an
 * error from it they are all given again. The caller serializes this and the next.
 */
int weft_shared_av_read(struct weft_shared_av *shared, uint32_t known, weft_shared_av_slot_fn *take,
			void *arg);
/* Needs the lock. A NULL @addr frees the slot, which cannot fail. */
bool weft_shared_av_write(const struct weft_shared_av *shared, uint32_t index,
			  const struct weft_addr *addr);

#endif
