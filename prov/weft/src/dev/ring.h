/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A PIO ring: records from one writer to one reader, written and read in place.
 *
 *   Layout:  a record starts a cache line with a header word. The header's mark, which is the
 *            record's position, makes the record valid. So a short record costs one line, and
 *            the reader polls the very line that it will read. A record that passes the end of
 *            the ring runs on into slack lines, and the next record starts a new lap.
 *   Marks:   every line is rewritten on every lap, so only the previous lap's payload could look
 *            like a valid mark. The writer detects such a false mark, and clears it before the
 *            reader gets there.
 *   Threads: the caller serializes each end. Nothing here locks, allocates or waits.
 *   Trust:   the peer can write every byte, so each word is read once, then checked.
 */
#ifndef WEFT_DEV_RING_H
#define WEFT_DEV_RING_H

#include "base/compiler.h"

#define WEFT_RING_LINES 256U
#define WEFT_RING_SLACK 32U
#define WEFT_RING_HEADER sizeof(uint64_t)
/* Payload bytes of the longest one-line record, and of the longest record. */
#define WEFT_RING_LINE_MAX (WEFT_CACHE_LINE - WEFT_RING_HEADER)
#define WEFT_RING_RECORD_MAX (WEFT_RING_LINE_MAX + (size_t)WEFT_RING_SLACK * WEFT_CACHE_LINE)
/* Lines that the reader releases at a time, so that its counter seldom moves between caches. */
#define WEFT_RING_BATCH (WEFT_RING_LINES / 4)
/* How many lines ahead a reader prefetches when it is behind the writer. */
#define WEFT_RING_AHEAD 4
/* How many free lines a writer of short records acquires from the reader's cache at once. */
#define WEFT_RING_PREFETCH_LINES 8U

struct weft_line {
	_Atomic uint64_t header; /* 16 bits each, from the low end: mark, kind, length, flags */
	uint8_t bytes[WEFT_RING_LINE_MAX];
};
static_assert(sizeof(struct weft_line) == WEFT_CACHE_LINE, "a short record moves one line");

struct weft_ring {
	/*
	 * The writer's position. Only weft_ring_intact() reads it, so it stays in the writer's
	 * cache.
	 */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t written;
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t consumed;
	/* Set by the reader while this ring is not in its active set. Seldom changes. */
	_Alignas(WEFT_LINE_PAIR) _Atomic uint32_t inactive;
	_Alignas(WEFT_LINE_PAIR) struct weft_line lines[WEFT_RING_LINES + WEFT_RING_SLACK];
};

struct weft_ring_tx {
	struct weft_ring *ring;
	uint32_t head;
	uint32_t limit; /* position up to which head may advance */
	uint32_t false_mark_lines; /* lines to write until no old payload can be a false mark */
	bool write_prefetch; /* acquire free lines early; see weft_copy_should_prefetchw() */
};

struct weft_ring_rx {
	struct weft_ring *ring;
	uint32_t tail;
	uint32_t released; /* the tail that was last published to the writer */
	bool dirty_consumed; /* store to consumed lines; see weft_copy_should_dirty_lines() */
};

struct weft_record {
	const uint8_t *bytes;
	size_t len; /* as the writer stated it; the caller must check it */
	uint16_t kind;
	uint16_t flags;
};

/* Initialize the two ends of a zeroed @ring. Neither end may be used until both are initialized. */
void weft_ring_tx_init(struct weft_ring_tx *tx, struct weft_ring *ring);
void weft_ring_rx_init(struct weft_ring_rx *rx, struct weft_ring *ring);

/* Updates tx->limit from the reader's counter. Returns false if the counter is impossible. */
bool weft_ring_refresh(struct weft_ring_tx *tx);
/* Publishes a record of any length. weft_ring_has_room() must have returned true for it. */
void weft_ring_commit(struct weft_ring_tx *tx, uint16_t kind, size_t len, uint16_t flags);
/* Acquires from the reader's cache the lines that a next record of @len bytes would need. */
void weft_ring_prefetch_write_for(const struct weft_ring_tx *tx, size_t len);
/* Audits the ring, and repairs the reader's counter. Returns false if a record was overwritten. */
bool weft_ring_intact(const struct weft_ring_rx *rx);

/* Stores to unused lines, to bring them into this core's cache. Leaves their headers alone. */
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

/* Returns the position that follows a record of @lines lines at @position. */
WEFT_INLINE uint32_t weft_ring_next_position(uint32_t position, uint32_t lines)
{
	return position + (uint32_t)weft_min(lines, WEFT_RING_LINES - position % WEFT_RING_LINES);
}

WEFT_INLINE bool weft_ring_has_room(const struct weft_ring_tx *tx, uint32_t lines)
{
	return tx->limit - tx->head >= lines;
}

/* Returns where the next record's payload goes. The payload runs on through the following lines. */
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
	/* Pairs with the acquire in weft_ring_intact(): whoever sees written sees the mark. */
	atomic_store_explicit(&ring->written, next, memory_order_release);
}

/* Returns true if weft_ring_commit_line() may be used. */
WEFT_INLINE bool weft_ring_line_ready(const struct weft_ring_tx *tx)
{
	return tx->head != tx->limit && !tx->false_mark_lines;
}

/*
 * Acquires the next free lines for writing, once every WEFT_RING_PREFETCH_LINES lines.
 *
 * The reader still caches each free line, and a store must wait for that copy to be invalidated.
 * Only stores that are in the store buffer together wait in parallel, and a few sends fill that
 * buffer, so the stores are issued back to back here. A write prefetch instruction gains nothing on
 * Zen 4.
 */
WEFT_INLINE void weft_ring_prefetch_write(const struct weft_ring_tx *tx, uint32_t committed)
{
	/* Skip the line at the head, which the reader may be polling. */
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

/*
 * Returns true if the next record is valid and has @kind. The header's flags are left in the top of
 * *@len, so a record with flags fails the caller's length check.
 */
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

/* Steps past the next record, whose @len the caller has checked. May overwrite its payload. */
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

/* Publishes the tail once a batch of lines has been consumed. Returns true if it did. */
WEFT_INLINE bool weft_ring_release(struct weft_ring_rx *rx)
{
	if (weft_likely(rx->tail - rx->released < WEFT_RING_BATCH))
		return false;
	rx->released = rx->tail;
	/* Pairs with the acquire in weft_ring_refresh(): we have finished reading these lines. */
	atomic_store_explicit(&rx->ring->consumed, rx->released, memory_order_release);
	return true;
}

#endif
