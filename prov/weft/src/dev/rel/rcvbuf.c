/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/rcvbuf.h"

#include <errno.h>
#include <stdlib.h>

/* Bytes charged for each fragment besides its length, which bounds the length of the list. */
#define FRAGMENT_COST 512

struct fragment {
	struct weft_list entry;
	uint32_t offset;
	uint32_t len;
	uint8_t bytes[];
};

struct weft_reorder_queue {
	struct weft_list fragments; /* sorted by offset; fragments may overlap */
	size_t cost;
	size_t count;
	struct weft_sack_range ranges[WEFT_SACK_RANGES_MAX];
};

#define FRAGMENT(node) weft_container(node, struct fragment, entry)

void weft_rcvbuf_init(struct weft_rcvbuf *buf, size_t *total_queued, uint32_t offset)
{
	*buf = (struct weft_rcvbuf){ .bytes_end = offset, .received = offset };
	buf->total_queued = total_queued;
}

static void drop(struct weft_rcvbuf *buf, struct fragment *fragment)
{
	buf->reorder->cost -= fragment->len + FRAGMENT_COST;
	*buf->total_queued -= fragment->len + FRAGMENT_COST;
	weft_list_remove(&fragment->entry);
	free(fragment);
}

void weft_rcvbuf_clear(struct weft_rcvbuf *buf)
{
	if (buf->reorder) {
		weft_list_each(node, &buf->reorder->fragments)
			drop(buf, FRAGMENT(node));
	}
	free(buf->reorder);
	free(buf->partial);
	weft_rcvbuf_init(buf, buf->total_queued, buf->received);
}

void weft_rcvbuf_trim(struct weft_rcvbuf *buf)
{
	if (buf->partial_len)
		return;
	free(buf->partial);
	buf->partial = NULL;
}

size_t weft_rcvbuf_sack_ranges(const struct weft_rcvbuf *buf, const struct weft_sack_range **ranges)
{
	*ranges = buf->reorder ? buf->reorder->ranges : NULL;
	return buf->reorder ? buf->reorder->count : 0;
}

/* Replaces @removed SACK ranges at index @at with room for @inserted ranges (0 or 1). */
static void splice(struct weft_reorder_queue *reorder, size_t at, size_t removed, size_t inserted)
{
	memmove(&reorder->ranges[at + inserted], &reorder->ranges[at + removed],
		(reorder->count - at - removed) * sizeof(*reorder->ranges));
	reorder->count += inserted - removed;
}

static bool store(struct weft_rcvbuf *buf, uint32_t offset, const uint8_t *bytes, uint32_t len)
{
	struct weft_reorder_queue *reorder = buf->reorder;
	struct weft_list *after = reorder->fragments.prev;
	const size_t cost = len + FRAGMENT_COST;
	struct fragment *fragment;

	if (reorder->cost + cost > WEFT_CREDIT_MAX ||
	    *buf->total_queued + cost > WEFT_RCVBUF_TOTAL_MAX)
		return false;
	fragment = malloc(sizeof(*fragment) + len);
	if (!fragment)
		return false;
	fragment->offset = offset;
	fragment->len = len;
	memcpy(fragment->bytes, bytes, len);
	while (after != &reorder->fragments && weft_seq_before(offset, FRAGMENT(after)->offset))
		after = after->prev;
	weft_list_append(after->next, &fragment->entry);
	reorder->cost += cost;
	*buf->total_queued += cost;
	return true;
}

static enum weft_rcvbuf_result queue_out_of_order(struct weft_rcvbuf *buf, uint32_t offset,
						  const uint8_t *bytes, uint32_t len)
{
	struct weft_reorder_queue *reorder = buf->reorder;
	struct weft_sack_range joined = { offset, offset + len };
	size_t first = 0, last;

	while (first < reorder->count && weft_seq_before(reorder->ranges[first].end, offset))
		first++;
	for (last = first;
	     last < reorder->count && !weft_seq_before(offset + len, reorder->ranges[last].start);
	     last++) {
		const struct weft_sack_range *range = &reorder->ranges[last];

		if (!weft_seq_before(offset, range->start) &&
		    !weft_seq_before(range->end, offset + len))
			return WEFT_RCVBUF_DUPLICATE;
		if (weft_seq_before(range->start, joined.start))
			joined.start = range->start;
		if (weft_seq_before(joined.end, range->end))
			joined.end = range->end;
	}
	if ((first == last && reorder->count == WEFT_SACK_RANGES_MAX) ||
	    !store(buf, offset, bytes, len))
		return WEFT_RCVBUF_DROPPED;
	splice(reorder, first, last - first, 1);
	reorder->ranges[first] = joined;
	return WEFT_RCVBUF_OUT_OF_ORDER;
}

enum weft_rcvbuf_result weft_rcvbuf_add_slow(struct weft_rcvbuf *buf, uint32_t offset,
					     const uint8_t *bytes, uint32_t len)
{
	const int64_t ahead = (int32_t)(offset - buf->received);
	struct weft_reorder_queue *reorder = buf->reorder;

	if (ahead + len <= 0)
		return WEFT_RCVBUF_DUPLICATE;
	if (ahead + len > WEFT_CREDIT_MAX)
		return WEFT_RCVBUF_DROPPED;
	if (ahead > 0) {
		if (!reorder && (buf->reorder = calloc(1, sizeof(*reorder))))
			weft_list_init(&buf->reorder->fragments);
		return buf->reorder ? queue_out_of_order(buf, offset, bytes, len) :
				      WEFT_RCVBUF_DROPPED;
	}
	buf->bytes = bytes - ahead;
	buf->len = (uint32_t)(len + ahead);
	buf->bytes_end = buf->received = offset + len;
	while (reorder && reorder->count &&
	       !weft_seq_before(buf->received, reorder->ranges[0].start)) {
		if (weft_seq_before(buf->received, reorder->ranges[0].end))
			buf->received = reorder->ranges[0].end;
		splice(reorder, 0, 1, 0);
	}
	return WEFT_RCVBUF_FILLS_GAP;
}

/*
 * Points buf->bytes at the next queued fragment that is now in order, and frees the fragments
 * before it. Returns false if there is none.
 */
static bool next_fragment(struct weft_rcvbuf *buf)
{
	if (!buf->reorder)
		return false;
	weft_list_each(node, &buf->reorder->fragments) {
		struct fragment *fragment = FRAGMENT(node);
		const uint32_t seen = buf->bytes_end - fragment->offset;

		if (weft_seq_before(buf->bytes_end, fragment->offset))
			return false;
		if (seen < fragment->len) {
			buf->bytes = fragment->bytes + seen;
			buf->len = fragment->len - seen;
			buf->bytes_end += buf->len;
			return true;
		}
		drop(buf, fragment);
	}
	free(buf->reorder);
	buf->reorder = NULL;
	return false;
}

/* Copies in-order bytes to the partial record. Returns true once the record has @wanted bytes. */
static bool gather(struct weft_rcvbuf *buf, uint32_t wanted)
{
	const uint32_t len = wanted > buf->partial_len ?
				     (uint32_t)weft_min(wanted - buf->partial_len, buf->len) :
				     0;

	memcpy(buf->partial + buf->partial_len, buf->bytes, len);
	buf->partial_len += len;
	buf->bytes += len;
	buf->len -= len;
	return buf->partial_len >= wanted;
}

int weft_rcvbuf_next_slow(struct weft_rcvbuf *buf)
{
	while (buf->len || next_fragment(buf)) {
		uint32_t head;

		if (weft_rcvbuf_take_whole(buf))
			return 1;
		if (!buf->partial &&
		    !(buf->partial = malloc(WEFT_RECORD_HDR_LEN + WEFT_RECORD_MAX)))
			return -ENOMEM;
		if (!gather(buf, WEFT_RECORD_HDR_LEN))
			continue;
		head = weft_record_hdr_get(buf->partial);
		if (head >> 16 > WEFT_RECORD_MAX)
			return -EPROTO;
		if (gather(buf, WEFT_RECORD_HDR_LEN + (head >> 16))) {
			buf->record = buf->partial + WEFT_RECORD_HDR_LEN;
			buf->record_len = (uint16_t)(head >> 16);
			buf->kind = (uint16_t)head;
			buf->partial_len = 0;
			return 1;
		}
	}
	return 0;
}
