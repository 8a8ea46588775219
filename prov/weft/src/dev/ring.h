/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A PIO ring: records from one writer to one reader, written and read in place.
 *
 * Layout:  a record starts a cache line with a header word, whose mark is the record's position.
 *          So a short record costs one line, and the reader polls the line that it wants. A record
 *          that passes the end of the ring runs on into slack, and the next starts a new lap.
 * Marks:   every line is rewritten on every lap, so only the previous lap's payload could pose as
 *          a mark. The writer notices such payload, and wipes it before the reader gets there.
 * Threads: the caller serializes each end. Nothing here locks, allocates or waits.
 * Trust:   the peer can write every byte, so each word is read once, then checked.
 */
#ifndef WEFT_DEV_RING_H
#define WEFT_DEV_RING_H

#include "base/compiler.h"

#define WEFT_RING_LINES 256U
#define WEFT_RING_SLACK 32U
#define WEFT_RING_HEADER sizeof(uint64_t)
/* The longest record that takes one line, and the longest of all. */
#define WEFT_RING_LINE_MAX (WEFT_CACHE_LINE - WEFT_RING_HEADER)
#define WEFT_RING_RECORD_MAX (WEFT_RING_LINE_MAX + (size_t)WEFT_RING_SLACK * WEFT_CACHE_LINE)
/* The reader gives lines back this many at a time, so that its counter seldom changes cores. */
#define WEFT_RING_BATCH (WEFT_RING_LINES / 4)
/* How many lines ahead a reader that is behind the writer prefetches. */
#define WEFT_RING_AHEAD 4
/* How many lines a writer of short records takes from the reader's cache at once. */
#define WEFT_RING_PREFETCH_LINES 8U

struct weft_line {
	_Atomic uint64_t header; /* from the low end, 16 bits each: mark, kind, length, note */
	uint8_t bytes[WEFT_RING_LINE_MAX];
};
static_assert(sizeof(struct weft_line) == WEFT_CACHE_LINE, "a short record moves one line");

struct weft_ring {
	/* The writer's position. Only weft_ring_intact() looks, so it stays with the writer. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t written;
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t consumed;
	/* Set by the reader while it does not poll this ring. Seldom changes. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t inactive;
	_Alignas(WEFT_LINE_PAIR) struct weft_line lines[WEFT_RING_LINES + WEFT_RING_SLACK];
};

struct weft_ring_tx {
	struct weft_ring *ring;
	uint32_t head;
	uint32_t limit; /* head may come this far */
	uint32_t false_mark_lines; /* lines to go until no payload can pose as a mark */
	bool write_prefetch; /* see weft_copy_should_prefetchw() */
};

struct weft_ring_rx {
	struct weft_ring *ring;
	uint32_t tail;
	uint32_t released; /* the tail that the writer knows of */
	bool dirty_consumed; /* see weft_copy_should_dirty_lines() */
};

struct weft_record {
	const uint8_t *bytes;
	size_t len; /* not checked yet */
	uint16_t kind;
	uint16_t flags;
};

/* @ring starts as zeros. Neither end is used until both have been initialized. */
void weft_ring_tx_init(struct weft_ring_tx *tx, struct weft_ring *ring);
void weft_ring_rx_init(struct weft_ring_rx *rx, struct weft_ring *ring);

/* Learns how far the reader has come. False if what it claims is impossible. */
bool weft_ring_refresh(struct weft_ring_tx *tx);
/* Publishes a record of any length, for which weft_ring_has_room() has said yes. */
void weft_ring_commit(struct weft_ring_tx *tx, uint16_t kind, size_t len, uint16_t flags);
/* Takes from the reader's cache the lines that a next record of @len would need. */
void weft_ring_prefetch_write_for(const struct weft_ring_tx *tx, size_t len);
/* False if a record has been destroyed. Repairs the reader's counter. */
bool weft_ring_intact(const struct weft_ring_rx *rx);

/* Draws lines that hold nothing of value into this core's cache. It spares their headers. */
WEFT_INLINE void weft_lines_dirty(volatile struct weft_line *lines, size_t count)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < count; i++)
		lines[i].bytes[0] = 0;
}

WEFT_INLINE uint32_t weft_ring_lines(size_t len)
{
	return (uint32_t)((len + WEFT_RING_HEADER + WEFT_CACHE_LINE - 1) / WEFT_CACHE_LINE);
}

WEFT_INLINE struct weft_line *weft_ring_line(struct weft_ring *ring, uint32_t position)
{
	return &ring->lines[position % WEFT_RING_LINES];
}

/* Where the record after one of @lines at @position starts. */
WEFT_INLINE uint32_t weft_ring_next_position(uint32_t position, uint32_t lines)
{
	return position + (uint32_t)weft_min(lines, WEFT_RING_LINES - position % WEFT_RING_LINES);
}

WEFT_INLINE bool weft_ring_has_room(const struct weft_ring_tx *tx, uint32_t lines)
{
	return tx->limit - tx->head >= lines;
}

/* Where the next record's bytes go. They run on through the following lines. */
WEFT_INLINE uint8_t *weft_ring_space(const struct weft_ring_tx *tx)
{
	return (uint8_t *)weft_ring_line(tx->ring, tx->head) + WEFT_RING_HEADER;
}

WEFT_INLINE void weft_ring_publish(struct weft_ring_tx *tx, uint16_t kind, size_t len,
				   uint16_t flags, uint32_t next)
{
	struct weft_ring *ring = tx->ring;
	const uint32_t head = tx->head;

	tx->head = next;
	/* Pairs with the acquire in weft_ring_peek(): whoever sees the mark sees the record. */
	atomic_store_explicit(&weft_ring_line(ring, head)->header,
			      (uint16_t)head | (uint64_t)kind << 16 | (uint64_t)len << 32 |
				      (uint64_t)flags << 48,
			      memory_order_release);
	/* Pairs with the acquire in weft_ring_intact(): whoever sees this sees the mark. */
	atomic_store_explicit(&ring->written, next, memory_order_release);
}

/* True if weft_ring_commit_line() may be used. */
WEFT_INLINE bool weft_ring_line_ready(const struct weft_ring_tx *tx)
{
	return tx->head != tx->limit && !tx->false_mark_lines;
}

/*
 * The reader still has a copy of each free line, and a store must wait for that to be withdrawn.
 * Only stores that are queued together wait together, and a few calls' worth fill the queue. So
 * these go in a row. Prefetching the lines for writing gains nothing on Zen 4.
 */
WEFT_INLINE void weft_ring_prefetch_write(const struct weft_ring_tx *tx, uint32_t committed)
{
	/* The reader may be polling the line at the head. */
	const uint32_t first = tx->head + 1;

	if (weft_unlikely(first % WEFT_RING_PREFETCH_LINES < committed) && tx->write_prefetch &&
	    weft_ring_has_room(tx, 1 + WEFT_RING_PREFETCH_LINES))
		weft_lines_dirty(weft_ring_line(tx->ring, first), WEFT_RING_PREFETCH_LINES);
}

WEFT_INLINE void weft_ring_commit_line(struct weft_ring_tx *tx, uint16_t kind, size_t len)
{
	weft_ring_publish(tx, kind, len, 0, tx->head + 1);
	weft_ring_prefetch_write(tx, 1);
}

WEFT_INLINE bool weft_ring_peek(const struct weft_ring_rx *rx, struct weft_record *record)
{
	const struct weft_line *line = weft_ring_line(rx->ring, rx->tail);
	/* Pairs with the release in weft_ring_publish(). */
	const uint64_t header = atomic_load_explicit(&line->header, memory_order_acquire);

	record->bytes = (const uint8_t *)line + WEFT_RING_HEADER;
	record->kind = (uint16_t)(header >> 16);
	record->len = (uint16_t)(header >> 32);
	record->flags = (uint16_t)(header >> 48);
	return (uint16_t)header == (uint16_t)rx->tail;
}

/* Sees only a record of @kind. A note makes its length come out too long for any record. */
WEFT_INLINE bool weft_ring_peek_kind(const struct weft_ring_rx *rx, uint16_t kind,
				     const uint8_t **bytes, size_t *len)
{
	const struct weft_line *line = weft_ring_line(rx->ring, rx->tail);
	/* Pairs with the release in weft_ring_publish(). */
	const uint64_t header = atomic_load_explicit(&line->header, memory_order_acquire);

	*bytes = line->bytes;
	*len = header >> 32;
	return (uint32_t)header == ((uint16_t)rx->tail | (uint32_t)kind << 16);
}

WEFT_INLINE bool weft_ring_pending(const struct weft_ring_rx *rx)
{
	struct weft_record record;

	return weft_ring_peek(rx, &record);
}

/* @len has been checked. The record's bytes are lost. */
WEFT_INLINE void weft_ring_consume(struct weft_ring_rx *rx, size_t len)
{
	struct weft_line *line = weft_ring_line(rx->ring, rx->tail);

	if (weft_likely(len <= WEFT_RING_LINE_MAX)) {
		rx->tail++;
		weft_lines_dirty(line, rx->dirty_consumed);
	} else {
		rx->tail = weft_ring_next_position(rx->tail, weft_ring_lines(len));
		weft_lines_dirty(line, rx->dirty_consumed ? weft_ring_lines(len) : 0);
	}
}

/* Returns whether the writer has been given lines. */
WEFT_INLINE bool weft_ring_release(struct weft_ring_rx *rx)
{
	if (weft_likely(rx->tail - rx->released < WEFT_RING_BATCH))
		return false;
	rx->released = rx->tail;
	/* Pairs with the acquire in weft_ring_refresh(): we have left these lines. */
	atomic_store_explicit(&rx->ring->consumed, rx->released, memory_order_release);
	return true;
}

#endif
