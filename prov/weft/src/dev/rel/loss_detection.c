/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What has become of the segments in flight.
 *
 * Every datagram has a new number, and the peer echoes the newest that it has. A segment that it
 * lacks is lost once a datagram sent well after it has arrived. So neither a round trip nor a loss
 * is ever in doubt for a segment that went twice, and mere silence costs no window.
 */
#include "dev/rel/internal.h"

#define REORDER_MAX 1024
#define LOSS_WAIT_MIN (10 * WEFT_US)
/* A segment that is lost this often, while other datagrams arrive, is taken to be too long. */
#define BLACK_HOLE 4
#define SEVERE_BACKOFF 6

void weft_link_measure(struct weft_link *link, uint64_t rtt)
{
	if (!link->rtt) {
		link->rtt = rtt + 1;
		link->rtt_spread = rtt / 2;
		return;
	}
	/* A peer that was computing answers late, which says nothing of the path. */
	rtt = weft_min(rtt, 4 * link->rtt);
	link->rtt_spread =
		(3 * link->rtt_spread + (rtt > link->rtt ? rtt - link->rtt : link->rtt - rtt)) / 4;
	link->rtt = (7 * link->rtt + rtt) / 8 + 1;
}

/* Returns the bytes by which the window may grow for it. */
static uint32_t arrive(struct weft_link *link, struct weft_segment *segment,
		       const struct weft_header *header)
{
	const uint64_t took = link->hub->now - segment->sent;
	const enum weft_segment_state was = segment->state;

	if (was == WEFT_SEGMENT_HELD)
		return 0;
	segment->state = WEFT_SEGMENT_HELD;
	link->backoff = 0;
	if (was == WEFT_SEGMENT_LOST)
		link->lost--;
	else
		link->flight -= segment->len;

	if (segment->number == header->echo && header->delay < UINT16_MAX)
		weft_link_measure(link, took - weft_min(took, header->delay * WEFT_US));
	/* It was given up too soon: the copy that came is older than the one that replaced it. */
	if (segment->losses &&
	    (was == WEFT_SEGMENT_LOST || weft_before(header->echo, segment->number)))
		link->reorder = (uint16_t)weft_min(2 * (size_t)link->reorder, REORDER_MAX);
	return weft_before(segment->offset, link->limited) &&
			       !weft_before(segment->number, link->recovery) ?
		       segment->len :
		       0;
}

static struct weft_ack_range range_at(const uint8_t *ranges, size_t index)
{
	struct weft_ack_range range;

	memcpy(&range, ranges + index * sizeof(range), sizeof(range));
	return weft_ack_range_swap(range);
}

/* The ranges are in order, or else they tell us less. */
static uint32_t take_ranges(struct weft_link *link, const struct weft_header *header,
			    const uint8_t *ranges, size_t count)
{
	struct weft_ack_range range = range_at(ranges, 0);
	uint32_t earned = 0;
	size_t next = 1;

	weft_list_each(node, &link->out.blocks) {
		struct weft_block *block = weft_block_of(node);

		for (uint32_t i = block->first; i < block->fresh; i++) {
			struct weft_segment *segment = &block->segments[i];

			while (weft_before(range.end, segment->offset + segment->len)) {
				if (next == count)
					return earned;
				range = range_at(ranges, next++);
			}
			if (!weft_before(segment->offset, range.start))
				earned += arrive(link, segment, header);
		}
	}
	return earned;
}

static void lose(struct weft_link *link, struct weft_segment *segment, bool severe)
{
	segment->state = WEFT_SEGMENT_LOST;
	link->flight -= segment->len;
	link->lost++;
	if (!weft_before(segment->number, link->recovery)) {
		link->recovery = link->number;
		link->reorder -= link->reorder / 8;
		weft_cubic_lost(&link->cubic, link->out.unit, severe);
	}
	segment->losses = segment->losses % (4 * BLACK_HOLE) + 1;
	if (weft_link_off_path(link)) {
		if (segment->losses % (2 * BLACK_HOLE) == 0)
			link->shortcut->ops->lost(link);
		weft_link_soil(link);
		return;
	}
	/* The first size gets through nearly everywhere, so giving it up takes more evidence. */
	if (segment->len + link->out.overhead >
		    (link->path.size > WEFT_GRAM_BASE ? WEFT_GRAM_BASE : WEFT_GRAM_MIN) &&
	    segment->losses % (link->path.size > WEFT_GRAM_BASE ? BLACK_HOLE : 4 * BLACK_HOLE) == 0)
		weft_link_shrink(link, link->path.size);
	weft_link_soil(link);
}

/* A later datagram has come. On a lossless shortcut that only shows the carrier to be quicker. */
static uint64_t loss_due(const struct weft_link *link, const struct weft_segment *segment,
			 uint64_t wait)
{
	if (weft_link_lossless(link) &&
	    segment->number - link->shortcut->first < link->number - link->shortcut->first)
		return segment->sent + weft_max(wait, 4 * WEFT_LOSSLESS_PATIENCE);
	return link->echo - segment->number >= link->reorder ? 0 : segment->sent + wait;
}

static void find_losses(struct weft_link *link, bool severe)
{
	/* Where datagrams have been seen to overtake each other, they get more time as well. */
	const uint64_t wait = link->rtt +
			      weft_max(link->rtt * weft_min(link->reorder, 48) / 24, LOSS_WAIT_MIN);

	link->loss_due = WEFT_NEVER;
	weft_list_each(node, &link->out.blocks) {
		struct weft_block *block = weft_block_of(node);

		for (uint32_t i = block->first; i < block->fresh; i++) {
			struct weft_segment *segment = &block->segments[i];
			uint64_t due;

			if (segment->state != WEFT_SEGMENT_FLYING ||
			    weft_before(link->echo, segment->number))
				continue;
			due = loss_due(link, segment, wait);
			if (link->hub->now >= due)
				lose(link, segment, severe);
			else
				link->loss_due = weft_min(link->loss_due, due);
		}
	}
}

void weft_link_find_losses(struct weft_link *link)
{
	find_losses(link, false);
}

void weft_link_acked(struct weft_link *link, const struct weft_header *header,
		     const uint8_t *ranges, size_t count)
{
	const bool severe = link->backoff >= SEVERE_BACKOFF;
	struct weft_outbox *box = &link->out;
	uint32_t earned = 0;

	while (box->acked != box->sent) {
		struct weft_segment *oldest = weft_outbox_oldest(box);

		if (weft_before(header->ack, oldest->offset + oldest->len))
			break;
		earned += arrive(link, oldest, header);
		link->advanced = link->hub->now;
		weft_outbox_drop_oldest(box);
	}
	if (count)
		earned += take_ranges(link, header, ranges, count);
	if (earned)
		weft_cubic_acked(&link->cubic, earned, box->unit, link->rtt, link->hub->now);
	/* Marks that fall half of the space behind would pass for the future. */
	if (weft_before(link->limited, box->acked))
		link->limited = box->acked;
	if (link->number - link->recovery > UINT32_MAX / 4)
		link->recovery = link->number - UINT32_MAX / 4;

	if (((header->prefix.type & WEFT_GRAM_GAPS) && !count) ||
	    !weft_before(link->echo, header->echo))
		return;
	link->echo = header->echo;
	link->loss_due = WEFT_NEVER;
	if (box->acked == box->sent)
		return;
	if (count || !weft_before(link->echo, weft_outbox_oldest(box)->number))
		find_losses(link, severe);
}
