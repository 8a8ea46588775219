/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/sndbuf.h"

#include <stdlib.h>

#include "base/alloc.h"

/*
 * Unsent bytes at which long bodies are refused, and at which short records are. The second limit
 * is higher, so that short records get past a long transfer.
 */
#define BACKLOG_BULK (96 * WEFT_KIB)
#define BACKLOG_MAX (128 * WEFT_KIB)
/*
 * Once the pool has this many bytes in use, only a buffer with no unacknowledged data gets a block.
 */
#define POOL_BYTES_MAX (64 * WEFT_MIB)
/* A segment with less room than this is not worth a record of its own. */
#define FRAGMENT_MIN 64

enum { SMALL, LARGE };

static const struct {
	uint32_t size;
	uint8_t count_max;
	uint8_t spare_max;
} kinds[] = {
	[SMALL] = { 3 * WEFT_KIB, 16, 64 }, [LARGE] = { WEFT_BURST_BYTES, WEFT_BURST_DGRAMS, 24 }
};

static_assert(WEFT_REL_DGRAM_MAX + WEFT_SNDBUF_HDR_MAX + FRAGMENT_MIN <= WEFT_RECORD_MAX,
	      "weft_sndbuf_put() never exceeds the longest record");

void weft_block_pool_init(struct weft_block_pool *pool)
{
	for (size_t kind = SMALL; kind <= LARGE; kind++) {
		weft_list_init(&pool->free_list[kind]);
		pool->free_count[kind] = 0;
	}
	pool->bytes_in_use = 0;
}

void weft_block_pool_fini(struct weft_block_pool *pool)
{
	for (size_t kind = SMALL; kind <= LARGE; kind++) {
		weft_list_each(node, &pool->free_list[kind])
			free(weft_sndbuf_block_of(node));
	}
}

static struct weft_sndbuf_block *make_block(size_t kind)
{
	const size_t head =
		weft_round_up(sizeof(struct weft_sndbuf_block) +
				      kinds[kind].count_max * sizeof(struct weft_segment),
			      WEFT_CACHE_LINE);
	struct weft_sndbuf_block *block = aligned_alloc(
		WEFT_CACHE_LINE, weft_round_up(head + kinds[kind].size, WEFT_CACHE_LINE));

	if (block)
		*block = (struct weft_sndbuf_block){ .bytes = (uint8_t *)block + head,
						     .size = kinds[kind].size,
						     .count_max = kinds[kind].count_max };
	return block;
}

/* Returns a block, or NULL. Reuses the last block freed, which is likeliest to be cached. */
static struct weft_sndbuf_block *pool_get(struct weft_block_pool *pool, size_t kind)
{
	struct weft_sndbuf_block *block;

	if (pool->free_count[kind]) {
		block = weft_sndbuf_block_of(pool->free_list[kind].prev);
		weft_list_remove(&block->entry);
		pool->free_count[kind]--;
	} else {
		block = make_block(kind);
	}
	if (!block)
		return NULL;
	block->first = 0;
	block->first_unsent = 0;
	block->count = 0;
	pool->bytes_in_use += block->size;
	return block;
}

static void pool_put(struct weft_block_pool *pool, struct weft_sndbuf_block *block)
{
	const size_t kind = block->size == kinds[LARGE].size;

	weft_list_remove(&block->entry);
	pool->bytes_in_use -= block->size;
	if (pool->free_count[kind] == kinds[kind].spare_max) {
		free(block);
		return;
	}
	weft_list_append(&pool->free_list[kind], &block->entry);
	pool->free_count[kind]++;
}

void weft_sndbuf_init(struct weft_sndbuf *buf, struct weft_block_pool *pool, uint32_t offset,
		      uint32_t mss, uint32_t overhead)
{
	*buf = (struct weft_sndbuf){ .acked = offset,
				     .sent = offset,
				     .written = offset,
				     .mss = mss,
				     .overhead = overhead,
				     .pool = pool };
	weft_list_init(&buf->blocks);
}

void weft_sndbuf_clear(struct weft_sndbuf *buf)
{
	weft_list_each(node, &buf->blocks)
		pool_put(buf->pool, weft_sndbuf_block_of(node));
	weft_sndbuf_init(buf, buf->pool, buf->written, buf->mss, buf->overhead);
}

static struct weft_sndbuf_block *last_block(const struct weft_sndbuf *buf)
{
	return weft_sndbuf_block_of(buf->blocks.prev);
}

static size_t used(const struct weft_sndbuf *buf, const struct weft_sndbuf_block *block)
{
	const struct weft_segment *end = block->segments + block->count;

	return block->count ? (size_t)end[-1].block_offset + buf->overhead + end[-1].len : 0;
}

static bool fits(const struct weft_sndbuf *buf, size_t len)
{
	const struct weft_sndbuf_block *block = last_block(buf);
	size_t more;

	if (weft_list_empty(&buf->blocks))
		return false;
	if (len <= buf->room)
		return true;
	more = len - buf->room <= buf->mss ? 1 : (len - buf->room + buf->mss - 1) / buf->mss;
	return block->count + more <= block->count_max &&
	       used(buf, block) + len + more * buf->overhead <= block->size;
}

/*
 * Appends a block, or returns false. @len is all that the caller has to write: an isolated short
 * record gets a small block.
 */
static bool add_block(struct weft_sndbuf *buf, size_t len)
{
	const bool idle = buf->acked == buf->written;
	struct weft_sndbuf_block *block;

	if (!idle && buf->pool->bytes_in_use >= POOL_BYTES_MAX)
		return false;
	block = pool_get(buf->pool, idle && len <= sizeof(buf->pool->scratch) ? SMALL : LARGE);
	if (!block)
		return false;
	weft_list_append(&buf->blocks, &block->entry);
	/* Free the previous block if a reservation that was never committed has left it empty. */
	if (block->entry.prev != &buf->blocks && !weft_sndbuf_block_of(block->entry.prev)->count)
		pool_put(buf->pool, weft_sndbuf_block_of(block->entry.prev));
	buf->room = 0;
	return true;
}

static void open_segment(struct weft_sndbuf *buf)
{
	struct weft_sndbuf_block *block = last_block(buf);
	const size_t at = used(buf, block);

	buf->open = &block->segments[block->count++];
	*buf->open = (struct weft_segment){ .offset = buf->written, .block_offset = (uint16_t)at };
	buf->cursor = block->bytes + at + WEFT_DGRAM_HDR_LEN;
	buf->room = (uint32_t)weft_min(buf->mss, block->size - at - buf->overhead);
	if (!buf->sending)
		buf->sending = block;
}

/* Copies bytes into the buffer, opening segments as needed. fits() must have returned true. */
static void append(struct weft_sndbuf *buf, const uint8_t *bytes, size_t len)
{
	while (len) {
		size_t part;

		if (!buf->room)
			open_segment(buf);
		part = weft_min(len, buf->room);
		weft_copy(buf->cursor, bytes, part);
		weft_sndbuf_grow(buf, part);
		bytes += part;
		len -= part;
	}
}

uint8_t *weft_sndbuf_reserve_slow(struct weft_sndbuf *buf, size_t len)
{
	assert(len <= WEFT_SNDBUF_RESERVE_MAX);
	len += WEFT_RECORD_HDR_LEN;
	if (buf->written - buf->sent >= BACKLOG_MAX || (!fits(buf, len) && !add_block(buf, len)))
		return NULL;
	return buf->pool->scratch + WEFT_RECORD_HDR_LEN;
}

void weft_sndbuf_commit_slow(struct weft_sndbuf *buf, uint16_t kind, size_t len)
{
	weft_record_hdr_put(buf->pool->scratch, kind, len);
	append(buf, buf->pool->scratch, WEFT_RECORD_HDR_LEN + len);
}

/* Returns how much of a body of @len bytes, after @lead header bytes, fills up a segment. */
static size_t fragment_len(const struct weft_sndbuf *buf, size_t lead, size_t len)
{
	return weft_min(len, buf->room + (buf->room < lead + FRAGMENT_MIN ? buf->mss : 0) - lead);
}

/*
 * Prefetches the next segment's space for writing. The core or NIC that read the block's previous
 * contents may still hold those cache lines.
 */
static void prefetch_write(const struct weft_sndbuf *buf)
{
	struct weft_sndbuf_block *block = last_block(buf);
	const size_t from = used(buf, block) + buf->mss;
	const size_t to = weft_min(from + buf->mss, (size_t)block->size);

	for (size_t at = from; at < to; at += WEFT_CACHE_LINE)
		weft_prefetch_to_write(block->bytes + at);
}

size_t weft_sndbuf_put(struct weft_sndbuf *buf, uint16_t kind, struct iovec head, struct iovec body)
{
	const size_t lead = WEFT_RECORD_HDR_LEN + head.iov_len;
	size_t len = fragment_len(buf, lead, body.iov_len);
	uint8_t start[WEFT_RECORD_HDR_LEN + WEFT_SNDBUF_HDR_MAX];

	if (buf->written - buf->sent >= BACKLOG_BULK)
		return 0;
	if (!fits(buf, lead + len)) {
		if (!add_block(buf, lead + body.iov_len))
			return 0;
		len = fragment_len(buf, lead, body.iov_len);
	}
	if (!buf->room)
		open_segment(buf);
	if (weft_likely(!head.iov_len && lead <= buf->room)) {
		weft_record_hdr_put(buf->cursor, kind, len);
		weft_sndbuf_grow(buf, lead);
	} else {
		weft_record_hdr_put(start, kind, head.iov_len + len);
		weft_copy_short(start + WEFT_RECORD_HDR_LEN, head.iov_base, head.iov_len);
		append(buf, start, lead);
	}
	append(buf, body.iov_base, len);
	if (body.iov_len - len > buf->mss)
		prefetch_write(buf);
	return len;
}

void weft_sndbuf_mark_sent(struct weft_sndbuf *buf, uint32_t count)
{
	struct weft_sndbuf_block *block = buf->sending;
	const struct weft_segment *last = &block->segments[block->first_unsent + count - 1];

	block->first_unsent += (uint8_t)count;
	buf->unacked_segments += count;
	buf->sent = last->offset + last->len;
	if (block->first_unsent < block->count)
		return;
	if (buf->sent == buf->written) {
		buf->sending = NULL;
		buf->room = 0;
	} else {
		buf->sending = weft_sndbuf_block_of(block->entry.next);
	}
}

void weft_sndbuf_drop_oldest(struct weft_sndbuf *buf)
{
	struct weft_sndbuf_block *block = weft_sndbuf_block_of(buf->blocks.next);
	const struct weft_segment *oldest = &block->segments[block->first++];

	buf->acked = oldest->offset + oldest->len;
	buf->unacked_segments--;
	if (block->first == block->count)
		pool_put(buf->pool, block);
}
