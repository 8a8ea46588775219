/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/ring.h"

#include "base/copy.h"

/* Positions start one lap in, so that the zeros of a new ring are not valid marks. */
#define START WEFT_RING_LINES

/* One line stays free, for clear_false_mark() to write in. */
#define USABLE (WEFT_RING_LINES - 1)

void weft_ring_tx_init(struct weft_ring_tx *tx, struct weft_ring *ring)
{
	*tx = (struct weft_ring_tx){ .ring = ring,
				     .head = START,
				     .limit = START + USABLE,
				     .write_prefetch = weft_copy_should_prefetchw() };
	atomic_store_explicit(&ring->written, START, memory_order_relaxed);
}

void weft_ring_rx_init(struct weft_ring_rx *rx, struct weft_ring *ring)
{
	*rx = (struct weft_ring_rx){
		.ring = ring,
		.tail = START,
		.released = START,
		.dirty_consumed = weft_copy_should_dirty_lines(),
	};
	atomic_store_explicit(&ring->consumed, START, memory_order_relaxed);
	atomic_store_explicit(&ring->inactive, 1, memory_order_relaxed);
}

bool weft_ring_refresh(struct weft_ring_tx *tx)
{
	/*
	 * Pairs with the release in weft_ring_release(): the reader has finished with these lines.
	 */
	const uint32_t tail = atomic_load_explicit(&tx->ring->consumed, memory_order_acquire);

	if (tx->head - tail > USABLE)
		return false;
	tx->limit = tail + USABLE;
	return true;
}

/* Returns true if a line's first word would pass for the header of a record at @position. */
static bool is_false_mark(struct weft_ring *ring, uint32_t position)
{
	const struct weft_line *line = weft_ring_line(ring, position);

	return (uint16_t)atomic_load_explicit(&line->header, memory_order_relaxed) ==
	       (uint16_t)position;
}

static void clear_false_mark(struct weft_ring_tx *tx, uint32_t next)
{
	if (is_false_mark(tx->ring, next))
		atomic_store_explicit(&weft_ring_line(tx->ring, next)->header, (uint16_t)~next,
				      memory_order_relaxed);
	tx->false_mark_lines -= (uint32_t)weft_min(tx->false_mark_lines, next - tx->head);
}

void weft_ring_commit(struct weft_ring_tx *tx, uint16_t kind, size_t len, uint16_t flags)
{
	const uint32_t next = weft_ring_next_position(tx->head, weft_ring_lines(len));
	bool false_mark = false;

	assert(len <= WEFT_RING_RECORD_MAX && weft_ring_has_room(tx, weft_ring_lines(len)));
	if (weft_unlikely(tx->false_mark_lines))
		clear_false_mark(tx, next);
	/* Compiler barrier: the payload was stored as bytes, and is now loaded as atomic words. */
	atomic_signal_fence(memory_order_seq_cst);
	for (uint32_t position = tx->head + 1; position != next; position++)
		false_mark |= is_false_mark(tx->ring, position + WEFT_RING_LINES);
	if (weft_unlikely(false_mark))
		tx->false_mark_lines = WEFT_RING_LINES;
	weft_ring_publish(tx, kind, len, flags, next);
	if (weft_ring_lines(len) < WEFT_RING_PREFETCH_LINES)
		weft_ring_prefetch_write(tx, weft_ring_lines(len));
}

void weft_ring_prefetch_write_for(const struct weft_ring_tx *tx, size_t len)
{
	const uint32_t lines = weft_ring_lines(len);

	/*
	 * Skip the first line, which the reader may be polling. weft_ring_commit() prefetches for
	 * short records.
	 */
	if (lines >= WEFT_RING_PREFETCH_LINES && weft_ring_has_room(tx, lines))
		weft_lines_dirty(weft_ring_line(tx->ring, tx->head) + 1, lines - 1);
}

bool weft_ring_intact(const struct weft_ring_rx *rx)
{
	/* Pairs with the second release in weft_ring_publish(). */
	const uint32_t written = atomic_load_explicit(&rx->ring->written, memory_order_acquire);
	/* written is stored after the mark, so it may lag our tail, but by one record at most. */
	const int32_t unread = (int32_t)(written - rx->tail);

	if (atomic_load_explicit(&rx->ring->consumed, memory_order_relaxed) != rx->released)
		atomic_store_explicit(&rx->ring->consumed, rx->released, memory_order_release);
	if (unread <= 0)
		return unread >= -(int32_t)weft_ring_lines(WEFT_RING_RECORD_MAX);
	return unread <= (int32_t)USABLE && weft_ring_pending(rx);
}
