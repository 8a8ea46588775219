/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The send buffer of a connection: the bytes that the peer has not acknowledged, kept for
 * retransmission.
 *
 * The bytes are a stream of records, written straight into the datagrams (segments) that will carry
 * them. Segments lie end to end in a block, all full but the last, so that a run of them is one
 * buffer for GSO. A long body is cut so that each record fills a datagram, and the receiver can use
 * it in place.
 *
 * Memory: an empty send buffer holds no block. All the buffers of an endpoint share a pool.
 * AEAD:   a segment is followed by room for its tag. The segment stays in plain text, and is
 *         encrypted afresh for each transmission.
 */
#ifndef WEFT_DEV_REL_SNDBUF_H
#define WEFT_DEV_REL_SNDBUF_H

#include "base/copy.h"
#include "base/list.h"
#include "dev/rel/wire.h"

/* The longest record for weft_sndbuf_reserve(), and the longest header for weft_sndbuf_put(). */
#define WEFT_SNDBUF_RESERVE_MAX 2112U
#define WEFT_SNDBUF_HDR_MAX 64U

enum weft_segment_state {
	WEFT_SEGMENT_UNSENT,
	WEFT_SEGMENT_IN_FLIGHT,
	WEFT_SEGMENT_LOST,
	WEFT_SEGMENT_SACKED, /* received by the peer, beyond a gap */
};

/* The payload of one DATA datagram. */
struct weft_segment {
	uint64_t sent_at;
	uint32_t offset; /* in the stream */
	uint32_t seq; /* sequence number of the latest transmission */
	uint16_t block_offset; /* where the datagram's header starts in the block */
	uint16_t len; /* payload bytes, without the header */
	uint8_t state;
	uint8_t losses; /* times declared lost; wraps */
};

struct weft_sndbuf_block {
	struct weft_list entry;
	uint8_t *bytes;
	uint32_t size;
	uint8_t first; /* index of the oldest unacknowledged segment */
	uint8_t first_unsent; /* index of the oldest segment that has never been sent */
	uint8_t count;
	uint8_t count_max;
	struct weft_segment segments[];
};

struct weft_block_pool {
	struct weft_list free_list[2]; /* small blocks, and large ones */
	uint32_t free_count[2];
	size_t bytes_in_use; /* size of the blocks that send buffers hold */
	/*
	 * Holds a reserved record that does not fit the open segment, until the commit copies it.
	 */
	uint8_t scratch[WEFT_RECORD_HDR_LEN + WEFT_SNDBUF_RESERVE_MAX];
};

struct weft_sndbuf {
	/* The free part of the segment that is being filled. */
	uint8_t *cursor;
	uint32_t room;
	uint32_t acked; /* stream offset up to which the peer has acknowledged */
	uint32_t sent; /* stream offset up to which data has been sent */
	uint32_t written; /* stream offset up to which data has been written */
	uint32_t unacked_segments; /* segments between acked and sent */
	uint32_t mss; /* payload bytes of a full datagram */
	uint32_t overhead; /* bytes of a datagram's header and any AEAD tag */
	struct weft_segment *open;
	struct weft_list blocks;
	struct weft_sndbuf_block *sending; /* oldest block with an unsent segment, or NULL */
	struct weft_block_pool *pool;
};

void weft_block_pool_init(struct weft_block_pool *pool);
void weft_block_pool_fini(struct weft_block_pool *pool);

void weft_sndbuf_init(struct weft_sndbuf *buf, struct weft_block_pool *pool, uint32_t offset,
		      uint32_t mss, uint32_t overhead);
/* Discards all data, and returns the blocks to the pool. */
void weft_sndbuf_clear(struct weft_sndbuf *buf);

uint8_t *weft_sndbuf_reserve_slow(struct weft_sndbuf *buf, size_t len);
void weft_sndbuf_commit_slow(struct weft_sndbuf *buf, uint16_t kind, size_t len);
/*
 * Writes one record of @head and part of @body. Returns the bytes of @body written, or 0 if there
 * is no room now.
 */
size_t weft_sndbuf_put(struct weft_sndbuf *buf, uint16_t kind, struct iovec head,
		       struct iovec body);

/* Records that the first @count unsent segments have been sent. */
void weft_sndbuf_mark_sent(struct weft_sndbuf *buf, uint32_t count);
/* Frees the oldest segment, which the peer has acknowledged. */
void weft_sndbuf_drop_oldest(struct weft_sndbuf *buf);

/*
 * Returns space for a record of @len bytes, or NULL if there is no room now. No other buffer may
 * use the pool before the commit.
 */
WEFT_INLINE uint8_t *weft_sndbuf_reserve(struct weft_sndbuf *buf, size_t len)
{
	if (weft_likely(WEFT_RECORD_HDR_LEN + len <= buf->room))
		return buf->cursor + WEFT_RECORD_HDR_LEN;
	return weft_sndbuf_reserve_slow(buf, len);
}

/* Accounts for @len bytes that have been written into the open segment. */
WEFT_INLINE void weft_sndbuf_grow(struct weft_sndbuf *buf, size_t len)
{
	buf->cursor += len;
	buf->room -= (uint32_t)len;
	buf->written += (uint32_t)len;
	buf->open->len += (uint16_t)len;
}

/* Commits the record reserved at @bytes. @len may be less than was reserved. */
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

WEFT_INLINE struct weft_sndbuf_block *weft_sndbuf_block_of(const struct weft_list *node)
{
	return weft_container(node, struct weft_sndbuf_block, entry);
}

/* Returns the oldest unacknowledged segment. At least one must have been sent. */
WEFT_INLINE struct weft_segment *weft_sndbuf_oldest(const struct weft_sndbuf *buf)
{
	struct weft_sndbuf_block *block = weft_sndbuf_block_of(buf->blocks.next);

	return &block->segments[block->first];
}

/* Returns true if a block that is no longer being filled has unsent segments. */
WEFT_INLINE bool weft_sndbuf_has_burst(const struct weft_sndbuf *buf)
{
	return buf->sending && buf->sending->entry.next != &buf->blocks;
}

/* Returns how many segments from index @first form a run: one buffer for GSO. */
static inline uint32_t weft_run_length(const struct weft_sndbuf_block *block, uint32_t first)
{
	const struct weft_segment *run = &block->segments[first];
	uint32_t count = 1;

	while (first + count < block->count && run[count].state == run->state &&
	       run[count - 1].len == run->len && run[count].len <= run->len)
		count++;
	return count;
}

static inline uint32_t weft_run_bytes(const struct weft_segment *run, uint32_t count)
{
	return run[count - 1].offset + run[count - 1].len - run->offset;
}

/*
 * Returns how many of @count segments fit in @room bytes. With @idle, when nothing else would cause
 * an ack, returns at least 1.
 */
static inline uint32_t weft_run_fitting(const struct weft_segment *run, uint32_t count,
					int64_t room, bool idle)
{
	if (weft_likely(weft_run_bytes(run, count) <= room))
		return count;
	return room < run->len ? idle : (uint32_t)(room / run->len);
}

#endif
