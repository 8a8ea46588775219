/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Ack processing, round-trip time estimation and loss detection.
 *
 * Every datagram, even a retransmission, has a new sequence number, and the peer echoes the newest
 * that it has received. An unacknowledged segment is lost once a datagram sent well after it has
 * arrived. So RTT samples and losses are unambiguous for retransmitted segments, and silence alone
 * never reduces cwnd.
 */
#include "dev/rel/internal.h"

#define REORDER_MAX 1024
#define LOSS_WAIT_MIN (10 * WEFT_US)
/* A segment that is lost this often, while other datagrams arrive, is taken to exceed the PMTU. */
#define BLACK_HOLE 4
#define SEVERE_BACKOFF 6

void weft_rel_update_rtt(struct weft_rel_conn *rel, uint64_t rtt)
{
	if (!rel->srtt) {
		rel->srtt = rtt + 1;
		rel->rttvar = rtt / 2;
		return;
	}
	/*
	 * Cap the sample: a peer that was computing answers late, which says nothing about the
	 * path.
	 */
	rtt = weft_min(rtt, 4 * rel->srtt);
	rel->rttvar = (3 * rel->rttvar + (rtt > rel->srtt ? rtt - rel->srtt : rel->srtt - rtt)) / 4;
	rel->srtt = (7 * rel->srtt + rtt) / 8 + 1;
}

/* Marks a segment as received by the peer. Returns its length if cwnd may grow for it, else 0. */
static uint32_t segment_acked(struct weft_rel_conn *rel, struct weft_segment *segment,
			      const struct weft_dgram_hdr *header)
{
	const uint64_t took = rel->rel_ep->now - segment->sent_at;
	const enum weft_segment_state was = segment->state;

	if (was == WEFT_SEGMENT_SACKED)
		return 0;
	segment->state = WEFT_SEGMENT_SACKED;
	rel->backoff = 0;
	if (was == WEFT_SEGMENT_LOST)
		rel->lost_count--;
	else
		rel->in_flight -= segment->len;

	if (segment->seq == header->echo && header->delay < UINT16_MAX)
		weft_rel_update_rtt(rel, took - weft_min(took, header->delay * WEFT_US));
	/*
	 * The segment was declared lost too early, since its original arrived. Allow more
	 * reordering.
	 */
	if (segment->losses &&
	    (was == WEFT_SEGMENT_LOST || weft_seq_before(header->echo, segment->seq)))
		rel->reorder_threshold = (uint16_t)weft_min(2 * (size_t)rel->reorder_threshold,
							    REORDER_MAX);
	return weft_seq_before(segment->offset, rel->cwnd_limited_offset) &&
			       !weft_seq_before(segment->seq, rel->recovery_seq) ?
		       segment->len :
		       0;
}

static struct weft_sack_range range_at(const uint8_t *ranges, size_t index)
{
	struct weft_sack_range range;

	memcpy(&range, ranges + index * sizeof(range), sizeof(range));
	return weft_sack_range_swap(range);
}

/*
 * Marks the segments inside the SACK ranges, and returns the bytes for which cwnd may grow. If the
 * ranges are not in order, some segments merely stay unmarked.
 */
static uint32_t process_sack(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			     const uint8_t *ranges, size_t count)
{
	struct weft_sack_range range = range_at(ranges, 0);
	uint32_t cwnd_bytes = 0;
	size_t next = 1;

	weft_list_each(node, &rel->sndbuf.blocks) {
		struct weft_sndbuf_block *block = weft_sndbuf_block_of(node);

		for (uint32_t i = block->first; i < block->first_unsent; i++) {
			struct weft_segment *segment = &block->segments[i];

			while (weft_seq_before(range.end, segment->offset + segment->len)) {
				if (next == count)
					return cwnd_bytes;
				range = range_at(ranges, next++);
			}
			if (!weft_seq_before(segment->offset, range.start))
				cwnd_bytes += segment_acked(rel, segment, header);
		}
	}
	return cwnd_bytes;
}

static void mark_lost(struct weft_rel_conn *rel, struct weft_segment *segment, bool severe)
{
	segment->state = WEFT_SEGMENT_LOST;
	rel->in_flight -= segment->len;
	rel->lost_count++;
	if (!weft_seq_before(segment->seq, rel->recovery_seq)) {
		rel->recovery_seq = rel->next_seq;
		rel->reorder_threshold -= rel->reorder_threshold / 8;
		weft_cubic_on_loss(&rel->cubic, rel->sndbuf.mss, severe);
	}
	segment->losses = segment->losses % (4 * BLACK_HOLE) + 1;
	if (weft_rel_on_separate_path(rel)) {
		if (segment->losses % (2 * BLACK_HOLE) == 0)
			rel->alt_path->ops->lost(rel);
		weft_rel_mark_dirty(rel);
		return;
	}
	/* The initial size gets through nearly everywhere, so going below it takes more losses. */
	if (segment->len + rel->sndbuf.overhead > (rel->pmtu.size > WEFT_REL_DGRAM_BASE ?
							   WEFT_REL_DGRAM_BASE :
							   WEFT_REL_DGRAM_MIN) &&
	    segment->losses %
			    (rel->pmtu.size > WEFT_REL_DGRAM_BASE ? BLACK_HOLE : 4 * BLACK_HOLE) ==
		    0)
		weft_rel_lower_pmtu(rel, rel->pmtu.size);
	weft_rel_mark_dirty(rel);
}

/*
 * Returns when a segment counts as lost, given that a later datagram has arrived. For a segment on
 * a lossless alternate path, that arrival shows only that the primary path was faster.
 */
static uint64_t loss_due(const struct weft_rel_conn *rel, const struct weft_segment *segment,
			 uint64_t wait)
{
	if (weft_rel_lossless(rel) &&
	    segment->seq - rel->alt_path->first_seq < rel->next_seq - rel->alt_path->first_seq)
		return segment->sent_at + weft_max(wait, 4 * WEFT_REL_LOSSLESS_TIMEOUT);
	return rel->echoed_seq - segment->seq >= rel->reorder_threshold ? 0 :
									  segment->sent_at + wait;
}

static void detect_losses(struct weft_rel_conn *rel, bool severe)
{
	/* The wait grows with the reordering that this connection has seen. */
	const uint64_t wait = rel->srtt +
			      weft_max(rel->srtt * weft_min(rel->reorder_threshold, 48) / 24,
				       LOSS_WAIT_MIN);

	rel->loss_due = WEFT_NEVER;
	weft_list_each(node, &rel->sndbuf.blocks) {
		struct weft_sndbuf_block *block = weft_sndbuf_block_of(node);

		for (uint32_t i = block->first; i < block->first_unsent; i++) {
			struct weft_segment *segment = &block->segments[i];
			uint64_t due;

			if (segment->state != WEFT_SEGMENT_IN_FLIGHT ||
			    weft_seq_before(rel->echoed_seq, segment->seq))
				continue;
			due = loss_due(rel, segment, wait);
			if (rel->rel_ep->now >= due)
				mark_lost(rel, segment, severe);
			else
				rel->loss_due = weft_min(rel->loss_due, due);
		}
	}
}

void weft_rel_detect_losses(struct weft_rel_conn *rel)
{
	detect_losses(rel, false);
}

void weft_rel_process_ack(struct weft_rel_conn *rel, const struct weft_dgram_hdr *header,
			  const uint8_t *ranges, size_t count)
{
	const bool severe = rel->backoff >= SEVERE_BACKOFF;
	struct weft_sndbuf *buf = &rel->sndbuf;
	uint32_t cwnd_bytes = 0;

	while (buf->acked != buf->sent) {
		struct weft_segment *oldest = weft_sndbuf_oldest(buf);

		if (weft_seq_before(header->ack, oldest->offset + oldest->len))
			break;
		cwnd_bytes += segment_acked(rel, oldest, header);
		rel->last_progress = rel->rel_ep->now;
		weft_sndbuf_drop_oldest(buf);
	}
	if (count)
		cwnd_bytes += process_sack(rel, header, ranges, count);
	if (cwnd_bytes)
		weft_cubic_on_ack(&rel->cubic, cwnd_bytes, buf->mss, rel->srtt, rel->rel_ep->now);
	/*
	 * Keep these marks recent: one that falls half the number space behind would compare as
	 * ahead.
	 */
	if (weft_seq_before(rel->cwnd_limited_offset, buf->acked))
		rel->cwnd_limited_offset = buf->acked;
	if (rel->next_seq - rel->recovery_seq > UINT32_MAX / 4)
		rel->recovery_seq = rel->next_seq - UINT32_MAX / 4;

	if (((header->prefix.type & WEFT_DGRAM_GAPS) && !count) ||
	    !weft_seq_before(rel->echoed_seq, header->echo))
		return;
	rel->echoed_seq = header->echo;
	rel->loss_due = WEFT_NEVER;
	if (buf->acked == buf->sent)
		return;
	if (count || !weft_seq_before(rel->echoed_seq, weft_sndbuf_oldest(buf)->seq))
		detect_losses(rel, severe);
}
