/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/rcvbuf.h"

#include <errno.h>
#include <stdlib.h>

/* It makes short pieces count, which bounds the time spent in their list. */
#define PIECE_COST 512

struct piece {
	struct weft_list link;
	uint32_t offset;
	uint32_t len;
	uint8_t bytes[];
};

struct weft_gaps {
	struct weft_list pieces; /* by offset; they may overlap */
	size_t cost;
	size_t count;
	struct weft_ack_range ranges[WEFT_RANGES_MAX];
};

#define PIECE(node) weft_container(node, struct piece, link)

void weft_inbox_init(struct weft_inbox *box, size_t *kept, uint32_t offset)
{
	*box = (struct weft_inbox){ .opened = offset, .received = offset };
	box->kept = kept;
}

static void drop(struct weft_inbox *box, struct piece *piece)
{
	box->gaps->cost -= piece->len + PIECE_COST;
	*box->kept -= piece->len + PIECE_COST;
	weft_list_remove(&piece->link);
	free(piece);
}

void weft_inbox_clear(struct weft_inbox *box)
{
	if (box->gaps) {
		weft_list_each(node, &box->gaps->pieces)
			drop(box, PIECE(node));
	}
	free(box->gaps);
	free(box->partial);
	weft_inbox_init(box, box->kept, box->received);
}

void weft_inbox_trim(struct weft_inbox *box)
{
	if (box->partial_len)
		return;
	free(box->partial);
	box->partial = NULL;
}

size_t weft_inbox_ranges(const struct weft_inbox *box, const struct weft_ack_range **ranges)
{
	*ranges = box->gaps ? box->gaps->ranges : NULL;
	return box->gaps ? box->gaps->count : 0;
}

/* Has @inserted ranges, 0 or 1, stand where @removed did. */
static void splice(struct weft_gaps *gaps, size_t at, size_t removed, size_t inserted)
{
	memmove(&gaps->ranges[at + inserted], &gaps->ranges[at + removed],
		(gaps->count - at - removed) * sizeof(*gaps->ranges));
	gaps->count += inserted - removed;
}

static bool store(struct weft_inbox *box, uint32_t offset, const uint8_t *bytes, uint32_t len)
{
	struct weft_gaps *gaps = box->gaps;
	struct weft_list *after = gaps->pieces.prev;
	const size_t cost = len + PIECE_COST;
	struct piece *piece;

	if (gaps->cost + cost > WEFT_CREDIT_MAX || *box->kept + cost > WEFT_INBOXES_MAX)
		return false;
	piece = malloc(sizeof(*piece) + len);
	if (!piece)
		return false;
	piece->offset = offset;
	piece->len = len;
	memcpy(piece->bytes, bytes, len);
	while (after != &gaps->pieces && weft_before(offset, PIECE(after)->offset))
		after = after->prev;
	weft_list_append(after->next, &piece->link);
	gaps->cost += cost;
	*box->kept += cost;
	return true;
}

static enum weft_arrival keep(struct weft_inbox *box, uint32_t offset, const uint8_t *bytes,
			      uint32_t len)
{
	struct weft_gaps *gaps = box->gaps;
	struct weft_ack_range joined = { offset, offset + len };
	size_t first = 0, last;

	while (first < gaps->count && weft_before(gaps->ranges[first].end, offset))
		first++;
	for (last = first;
	     last < gaps->count && !weft_before(offset + len, gaps->ranges[last].start); last++) {
		const struct weft_ack_range *range = &gaps->ranges[last];

		if (!weft_before(offset, range->start) && !weft_before(range->end, offset + len))
			return WEFT_DUPLICATE;
		if (weft_before(range->start, joined.start))
			joined.start = range->start;
		if (weft_before(joined.end, range->end))
			joined.end = range->end;
	}
	if ((first == last && gaps->count == WEFT_RANGES_MAX) || !store(box, offset, bytes, len))
		return WEFT_DROPPED;
	splice(gaps, first, last - first, 1);
	gaps->ranges[first] = joined;
	return WEFT_EARLY;
}

enum weft_arrival weft_inbox_add_slowly(struct weft_inbox *box, uint32_t offset,
					const uint8_t *bytes, uint32_t len)
{
	const int64_t ahead = (int32_t)(offset - box->received);
	struct weft_gaps *gaps = box->gaps;

	if (ahead + len <= 0)
		return WEFT_DUPLICATE;
	if (ahead + len > WEFT_CREDIT_MAX)
		return WEFT_DROPPED;
	if (ahead > 0) {
		if (!gaps && (box->gaps = calloc(1, sizeof(*gaps))))
			weft_list_init(&box->gaps->pieces);
		return box->gaps ? keep(box, offset, bytes, len) : WEFT_DROPPED;
	}
	box->bytes = bytes - ahead;
	box->len = (uint32_t)(len + ahead);
	box->opened = box->received = offset + len;
	while (gaps && gaps->count && !weft_before(box->received, gaps->ranges[0].start)) {
		if (weft_before(box->received, gaps->ranges[0].end))
			box->received = gaps->ranges[0].end;
		splice(gaps, 0, 1, 0);
	}
	return WEFT_FILLS_GAP;
}

/* Turns to the next piece that has come into order. The one before it is no longer in use. */
static bool open_piece(struct weft_inbox *box)
{
	if (!box->gaps)
		return false;
	weft_list_each(node, &box->gaps->pieces) {
		struct piece *piece = PIECE(node);
		const uint32_t seen = box->opened - piece->offset;

		if (weft_before(box->opened, piece->offset))
			return false;
		if (seen < piece->len) {
			box->bytes = piece->bytes + seen;
			box->len = piece->len - seen;
			box->opened += box->len;
			return true;
		}
		drop(box, piece);
	}
	free(box->gaps);
	box->gaps = NULL;
	return false;
}

/* Returns whether the partial record has that many bytes now. */
static bool gather(struct weft_inbox *box, uint32_t wanted)
{
	const uint32_t len = wanted > box->partial_len ?
				     (uint32_t)weft_min(wanted - box->partial_len, box->len) :
				     0;

	memcpy(box->partial + box->partial_len, box->bytes, len);
	box->partial_len += len;
	box->bytes += len;
	box->len -= len;
	return box->partial_len >= wanted;
}

int weft_inbox_next_slowly(struct weft_inbox *box)
{
	while (box->len || open_piece(box)) {
		uint32_t head;

		if (weft_inbox_take_whole(box))
			return 1;
		if (!box->partial && !(box->partial = malloc(WEFT_RECORD_HEAD + WEFT_RECORD_MAX)))
			return -ENOMEM;
		if (!gather(box, WEFT_RECORD_HEAD))
			continue;
		head = weft_record_head_get(box->partial);
		if (head >> 16 > WEFT_RECORD_MAX)
			return -EPROTO;
		if (gather(box, WEFT_RECORD_HEAD + (head >> 16))) {
			box->record = box->partial + WEFT_RECORD_HEAD;
			box->record_len = (uint16_t)(head >> 16);
			box->kind = (uint16_t)head;
			box->partial_len = 0;
			return 1;
		}
	}
	return 0;
}
