/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/sndbuf.h"

#include <stdlib.h>

#include "base/alloc.h"

/* Unsent bytes at which long bodies are refused, and then short records, which so get past. */
#define BACKLOG_BULK (96 * WEFT_KIB)
#define BACKLOG_MAX (128 * WEFT_KIB)
/* Past this, an outbox gets a block only if it has none. */
#define LENT_MAX (64 * WEFT_MIB)
/* Less room than this is not worth a record of its own. */
#define PIECE_MIN 64

enum { SMALL, LARGE };

static const struct {
	uint32_t size;
	uint8_t count_max;
	uint8_t spare_max;
} kinds[] = {
	[SMALL] = { 3 * WEFT_KIB, 16, 64 }, [LARGE] = { WEFT_BURST_BYTES, WEFT_BURST_GRAMS, 24 }
};

static_assert(WEFT_GRAM_MAX + WEFT_OUTBOX_HEAD_MAX + PIECE_MIN <= WEFT_RECORD_MAX,
	      "put() keeps to it");

void weft_stock_init(struct weft_stock *stock)
{
	for (size_t kind = SMALL; kind <= LARGE; kind++) {
		weft_list_init(&stock->spare[kind]);
		stock->spare_count[kind] = 0;
	}
	stock->lent = 0;
}

void weft_stock_fini(struct weft_stock *stock)
{
	for (size_t kind = SMALL; kind <= LARGE; kind++) {
		weft_list_each(node, &stock->spare[kind])
			free(weft_block_of(node));
	}
}

static struct weft_block *make_block(size_t kind)
{
	const size_t head = weft_round_up(
		sizeof(struct weft_block) + kinds[kind].count_max * sizeof(struct weft_segment),
		WEFT_CACHE_LINE);
	struct weft_block *block = aligned_alloc(
		WEFT_CACHE_LINE, weft_round_up(head + kinds[kind].size, WEFT_CACHE_LINE));

	if (block)
		*block = (struct weft_block){ .bytes = (uint8_t *)block + head,
					      .size = kinds[kind].size,
					      .count_max = kinds[kind].count_max };
	return block;
}

/* The spare that was used last is the likeliest to be in the cache. */
static struct weft_block *borrow(struct weft_stock *stock, size_t kind)
{
	struct weft_block *block;

	if (stock->spare_count[kind]) {
		block = weft_block_of(stock->spare[kind].prev);
		weft_list_remove(&block->link);
		stock->spare_count[kind]--;
	} else {
		block = make_block(kind);
	}
	if (!block)
		return NULL;
	block->first = 0;
	block->fresh = 0;
	block->count = 0;
	stock->lent += block->size;
	return block;
}

static void give_back(struct weft_stock *stock, struct weft_block *block)
{
	const size_t kind = block->size == kinds[LARGE].size;

	weft_list_remove(&block->link);
	stock->lent -= block->size;
	if (stock->spare_count[kind] == kinds[kind].spare_max) {
		free(block);
		return;
	}
	weft_list_append(&stock->spare[kind], &block->link);
	stock->spare_count[kind]++;
}

void weft_outbox_init(struct weft_outbox *box, struct weft_stock *stock, uint32_t offset,
		      uint32_t unit, uint32_t overhead)
{
	*box = (struct weft_outbox){ .acked = offset,
				     .sent = offset,
				     .written = offset,
				     .unit = unit,
				     .overhead = overhead,
				     .stock = stock };
	weft_list_init(&box->blocks);
}

void weft_outbox_clear(struct weft_outbox *box)
{
	weft_list_each(node, &box->blocks)
		give_back(box->stock, weft_block_of(node));
	weft_outbox_init(box, box->stock, box->written, box->unit, box->overhead);
}

static struct weft_block *last_block(const struct weft_outbox *box)
{
	return weft_block_of(box->blocks.prev);
}

static size_t used(const struct weft_outbox *box, const struct weft_block *block)
{
	const struct weft_segment *end = block->segments + block->count;

	return block->count ? (size_t)end[-1].at + box->overhead + end[-1].len : 0;
}

static bool fits(const struct weft_outbox *box, size_t len)
{
	const struct weft_block *block = last_block(box);
	size_t more;

	if (weft_list_empty(&box->blocks))
		return false;
	if (len <= box->room)
		return true;
	more = len - box->room <= box->unit ? 1 : (len - box->room + box->unit - 1) / box->unit;
	return block->count + more <= block->count_max &&
	       used(box, block) + len + more * box->overhead <= block->size;
}

/* @len is what the caller has in all, by which it tells a lone record from a stream. */
static bool add_block(struct weft_outbox *box, size_t len)
{
	const bool idle = box->acked == box->written;
	struct weft_block *block;

	if (!idle && box->stock->lent >= LENT_MAX)
		return false;
	block = borrow(box->stock, idle && len <= sizeof(box->stock->scratch) ? SMALL : LARGE);
	if (!block)
		return false;
	weft_list_append(&box->blocks, &block->link);
	/* A reservation that was not used may have left an empty one. */
	if (block->link.prev != &box->blocks && !weft_block_of(block->link.prev)->count)
		give_back(box->stock, weft_block_of(block->link.prev));
	box->room = 0;
	return true;
}

static void open_segment(struct weft_outbox *box)
{
	struct weft_block *block = last_block(box);
	const size_t at = used(box, block);

	box->open = &block->segments[block->count++];
	*box->open = (struct weft_segment){ .offset = box->written, .at = (uint16_t)at };
	box->at = block->bytes + at + WEFT_HEADER;
	box->room = (uint32_t)weft_min(box->unit, block->size - at - box->overhead);
	if (!box->sending)
		box->sending = block;
}

/* fits() has said yes. */
static void append(struct weft_outbox *box, const uint8_t *bytes, size_t len)
{
	while (len) {
		size_t part;

		if (!box->room)
			open_segment(box);
		part = weft_min(len, box->room);
		weft_copy(box->at, bytes, part);
		weft_outbox_grow(box, part);
		bytes += part;
		len -= part;
	}
}

uint8_t *weft_outbox_reserve_slowly(struct weft_outbox *box, size_t len)
{
	assert(len <= WEFT_OUTBOX_RESERVE_MAX);
	len += WEFT_RECORD_HEAD;
	if (box->written - box->sent >= BACKLOG_MAX || (!fits(box, len) && !add_block(box, len)))
		return NULL;
	return box->stock->scratch + WEFT_RECORD_HEAD;
}

void weft_outbox_commit_slowly(struct weft_outbox *box, uint16_t kind, size_t len)
{
	weft_record_head_put(box->stock->scratch, kind, len);
	append(box, box->stock->scratch, WEFT_RECORD_HEAD + len);
}

/* As much as ends with a segment. */
static size_t piece_len(const struct weft_outbox *box, size_t lead, size_t len)
{
	return weft_min(len, box->room + (box->room < lead + PIECE_MIN ? box->unit : 0) - lead);
}

/* Whoever read the block's last contents, a core or a NIC, may still hold their cache lines. */
static void claim_ahead(const struct weft_outbox *box)
{
	struct weft_block *block = last_block(box);
	const size_t from = used(box, block) + box->unit;
	const size_t to = weft_min(from + box->unit, (size_t)block->size);

	for (size_t at = from; at < to; at += WEFT_CACHE_LINE)
		weft_prefetch_to_write(block->bytes + at);
}

size_t weft_outbox_put(struct weft_outbox *box, uint16_t kind, struct iovec head, struct iovec body)
{
	const size_t lead = WEFT_RECORD_HEAD + head.iov_len;
	size_t len = piece_len(box, lead, body.iov_len);
	uint8_t start[WEFT_RECORD_HEAD + WEFT_OUTBOX_HEAD_MAX];

	if (box->written - box->sent >= BACKLOG_BULK)
		return 0;
	if (!fits(box, lead + len)) {
		if (!add_block(box, lead + body.iov_len))
			return 0;
		len = piece_len(box, lead, body.iov_len);
	}
	if (!box->room)
		open_segment(box);
	if (weft_likely(!head.iov_len && lead <= box->room)) {
		weft_record_head_put(box->at, kind, len);
		weft_outbox_grow(box, lead);
	} else {
		weft_record_head_put(start, kind, head.iov_len + len);
		weft_copy_short(start + WEFT_RECORD_HEAD, head.iov_base, head.iov_len);
		append(box, start, lead);
	}
	append(box, body.iov_base, len);
	if (body.iov_len - len > box->unit)
		claim_ahead(box);
	return len;
}

void weft_outbox_advance(struct weft_outbox *box, uint32_t count)
{
	struct weft_block *block = box->sending;
	const struct weft_segment *last = &block->segments[block->fresh + count - 1];

	block->fresh += (uint8_t)count;
	box->gone += count;
	box->sent = last->offset + last->len;
	if (block->fresh < block->count)
		return;
	if (box->sent == box->written) {
		box->sending = NULL;
		box->room = 0;
	} else {
		box->sending = weft_block_of(block->link.next);
	}
}

void weft_outbox_drop_oldest(struct weft_outbox *box)
{
	struct weft_block *block = weft_block_of(box->blocks.next);
	const struct weft_segment *oldest = &block->segments[block->first++];

	box->acked = oldest->offset + oldest->len;
	box->gone--;
	if (block->first == block->count)
		give_back(box->stock, block);
}
