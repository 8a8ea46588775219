/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The bytes that a link has been given and that its peer has not acknowledged.
 *
 * They are a stream of records, written straight into the datagrams that will carry them. Those
 * lie end to end in a block, all full but the last, so that a run of them is one buffer for GSO. A
 * long body is cut so that each record fills a datagram, and the receiver can use it in place.
 *
 * Memory:  an empty outbox holds none. All the outboxes of a hub share a stock.
 * Seals:   a segment is followed by room for its tag. It stays in plain text, and is sealed afresh
 *          each time that it goes.
 */
#ifndef WEFT_DEV_REL_SNDBUF_H
#define WEFT_DEV_REL_SNDBUF_H

#include "base/copy.h"
#include "base/list.h"
#include "dev/rel/wire.h"

/* The longest record that may be reserved, and the longest head of one that is put. */
#define WEFT_OUTBOX_RESERVE_MAX 2112U
#define WEFT_OUTBOX_HEAD_MAX 64U

enum weft_segment_state {
	WEFT_SEGMENT_FRESH,
	WEFT_SEGMENT_FLYING,
	WEFT_SEGMENT_LOST,
	WEFT_SEGMENT_HELD, /* by the peer, beyond a gap */
};

/* One datagram's worth. */
struct weft_segment {
	uint64_t sent;
	uint32_t offset;
	uint32_t number; /* under which it last went */
	uint16_t at; /* where its header starts in the block */
	uint16_t len; /* without the header */
	uint8_t state;
	uint8_t losses;
};

struct weft_block {
	struct weft_list link;
	uint8_t *bytes;
	uint32_t size;
	uint8_t first; /* the oldest segment that is not acknowledged */
	uint8_t fresh; /* the oldest that has never gone */
	uint8_t count;
	uint8_t count_max;
	struct weft_segment segments[];
};

struct weft_stock {
	struct weft_list spare[2]; /* small and large */
	uint32_t spare_count[2];
	size_t lent; /* bytes */
	/* Holds a reserved record that will not lie in one datagram. */
	uint8_t scratch[WEFT_RECORD_HEAD + WEFT_OUTBOX_RESERVE_MAX];
};

struct weft_outbox {
	/* The free part of the segment that is being filled. */
	uint8_t *at;
	uint32_t room;
	uint32_t acked;
	uint32_t sent;
	uint32_t written;
	uint32_t gone; /* segments between acked and sent */
	uint32_t unit; /* the payload of a full datagram */
	uint32_t overhead; /* its header and any tag */
	struct weft_segment *open;
	struct weft_list blocks;
	struct weft_block *sending; /* the oldest with a fresh segment, or NULL */
	struct weft_stock *stock;
};

void weft_stock_init(struct weft_stock *stock);
void weft_stock_fini(struct weft_stock *stock);

void weft_outbox_init(struct weft_outbox *box, struct weft_stock *stock, uint32_t offset,
		      uint32_t unit, uint32_t overhead);
/* Drops everything. */
void weft_outbox_clear(struct weft_outbox *box);

uint8_t *weft_outbox_reserve_slowly(struct weft_outbox *box, size_t len);
void weft_outbox_commit_slowly(struct weft_outbox *box, uint16_t kind, size_t len);
/* Writes one record, and returns how much of @body it has; 0 if there is no room now. */
size_t weft_outbox_put(struct weft_outbox *box, uint16_t kind, struct iovec head,
		       struct iovec body);

/* The first @count fresh segments have gone. */
void weft_outbox_advance(struct weft_outbox *box, uint32_t count);
/* Frees the oldest segment, which has gone. */
void weft_outbox_drop_oldest(struct weft_outbox *box);

/* NULL if there is no room now. Nothing else may use the stock before the commit. */
WEFT_INLINE uint8_t *weft_outbox_reserve(struct weft_outbox *box, size_t len)
{
	if (weft_likely(WEFT_RECORD_HEAD + len <= box->room))
		return box->at + WEFT_RECORD_HEAD;
	return weft_outbox_reserve_slowly(box, len);
}

/* Counts @len bytes that have been written into the open segment. */
WEFT_INLINE void weft_outbox_grow(struct weft_outbox *box, size_t len)
{
	box->at += len;
	box->room -= (uint32_t)len;
	box->written += (uint32_t)len;
	box->open->len += (uint16_t)len;
}

/* @bytes is what was reserved, and @len may be less than was asked for. */
WEFT_INLINE void weft_outbox_commit(struct weft_outbox *box, const uint8_t *bytes, uint16_t kind,
				    size_t len)
{
	if (weft_unlikely(bytes == box->stock->scratch + WEFT_RECORD_HEAD)) {
		weft_outbox_commit_slowly(box, kind, len);
		return;
	}
	weft_record_head_put(box->at, kind, len);
	weft_outbox_grow(box, WEFT_RECORD_HEAD + len);
}

WEFT_INLINE struct weft_block *weft_block_of(const struct weft_list *link)
{
	return weft_container(link, struct weft_block, link);
}

/* Something has gone and is not acknowledged. */
WEFT_INLINE struct weft_segment *weft_outbox_oldest(const struct weft_outbox *box)
{
	struct weft_block *block = weft_block_of(box->blocks.next);

	return &block->segments[block->first];
}

/* Whether a block that will take no more has fresh segments. */
WEFT_INLINE bool weft_outbox_has_burst(const struct weft_outbox *box)
{
	return box->sending && box->sending->link.next != &box->blocks;
}

#endif
