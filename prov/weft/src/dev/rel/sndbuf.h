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
#define WEFT_SNDBUF_RESERVE_MAX 2112U
#define WEFT_SNDBUF_HDR_MAX 64U

enum weft_segment_state {
	WEFT_SEGMENT_UNSENT,
	WEFT_SEGMENT_IN_FLIGHT,
	WEFT_SEGMENT_LOST,
	WEFT_SEGMENT_SACKED, /* by the peer, beyond a gap */
};

/* One datagram's worth. */
struct weft_segment {
	uint64_t sent_at;
	uint32_t offset;
	uint32_t seq; /* under which it last went */
	uint16_t block_offset; /* where its header starts in the block */
	uint16_t len; /* without the header */
	uint8_t state;
	uint8_t losses;
};

struct weft_sndbuf_block {
	struct weft_list entry;
	uint8_t *bytes;
	uint32_t size;
	uint8_t first; /* the oldest segment that is not acknowledged */
	uint8_t first_unsent; /* the oldest that has never gone */
	uint8_t count;
	uint8_t count_max;
	struct weft_segment segments[];
};

struct weft_block_pool {
	struct weft_list free_list[2]; /* small and large */
	uint32_t free_count[2];
	size_t bytes_in_use; /* bytes */
	/* Holds a reserved record that will not lie in one datagram. */
	uint8_t scratch[WEFT_RECORD_HDR_LEN + WEFT_SNDBUF_RESERVE_MAX];
};

struct weft_sndbuf {
	/* The free part of the segment that is being filled. */
	uint8_t *cursor;
	uint32_t room;
	uint32_t acked;
	uint32_t sent;
	uint32_t written;
	uint32_t unacked_segments; /* segments between acked and sent */
	uint32_t mss; /* the payload of a full datagram */
	uint32_t overhead; /* its header and any tag */
	struct weft_segment *open;
	struct weft_list blocks;
	struct weft_sndbuf_block *sending; /* the oldest with a fresh segment, or NULL */
	struct weft_block_pool *pool;
};

void weft_block_pool_init(struct weft_block_pool *pool);
void weft_block_pool_fini(struct weft_block_pool *pool);

void weft_sndbuf_init(struct weft_sndbuf *buf, struct weft_block_pool *pool, uint32_t offset,
		      uint32_t mss, uint32_t overhead);
/* Drops everything. */
void weft_sndbuf_clear(struct weft_sndbuf *buf);

uint8_t *weft_sndbuf_reserve_slow(struct weft_sndbuf *buf, size_t len);
void weft_sndbuf_commit_slow(struct weft_sndbuf *buf, uint16_t kind, size_t len);
/* Writes one record, and returns how much of @body it has; 0 if there is no room now. */
size_t weft_sndbuf_put(struct weft_sndbuf *buf, uint16_t kind, struct iovec head,
		       struct iovec body);

/* The first @count fresh segments have gone. */
void weft_sndbuf_mark_sent(struct weft_sndbuf *buf, uint32_t count);
/* Frees the oldest segment, which has gone. */
void weft_sndbuf_drop_oldest(struct weft_sndbuf *buf);

/* NULL if there is no room now. Nothing else may use the stock before the commit. */
WEFT_INLINE uint8_t *weft_sndbuf_reserve(struct weft_sndbuf *buf, size_t len)
{
	if (weft_likely(WEFT_RECORD_HDR_LEN + len <= buf->room))
		return buf->cursor + WEFT_RECORD_HDR_LEN;
	return weft_sndbuf_reserve_slow(buf, len);
}

/* Counts @len bytes that have been written into the open segment. */
WEFT_INLINE void weft_sndbuf_grow(struct weft_sndbuf *buf, size_t len)
{
	buf->cursor += len;
	buf->room -= (uint32_t)len;
	buf->written += (uint32_t)len;
	buf->open->len += (uint16_t)len;
}

/* @bytes is what was reserved, and @len may be less than was asked for. */
WEFT_INLINE void weft_sndbuf_commit(struct weft_sndbuf *buf, const uint8_t *bytes, uint16_t kind,
				    size_t len)
{
	if (weft_unlikely(bytes == buf->pool->scratch + WEFT_RECORD_HDR_LEN)) {
		weft_sndbuf_commit_slow(buf, kind, len);
		return;
	}
	weft_record_hdr_put(buf->cursor, kind, len);
	weft_sndbuf_grow(buf, WEFT_RECORD_HDR_LEN + len);
}

WEFT_INLINE struct weft_sndbuf_block *weft_sndbuf_block_of(const struct weft_list *link)
{
	return weft_container(link, struct weft_sndbuf_block, entry);
}

/* Something has gone and is not acknowledged. */
WEFT_INLINE struct weft_segment *weft_sndbuf_oldest(const struct weft_sndbuf *buf)
{
	struct weft_sndbuf_block *block = weft_sndbuf_block_of(buf->blocks.next);

	return &block->segments[block->first];
}

/* Whether a block that will take no more has fresh segments. */
WEFT_INLINE bool weft_sndbuf_has_burst(const struct weft_sndbuf *buf)
{
	return buf->sending && buf->sending->entry.next != &buf->blocks;
}

#endif
