/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Retransmission of the segments that the send buffer (sndbuf.h) still holds.
 *
 * A segment is retransmitted when loss_detection.c has marked it lost, or as a tail probe when no
 * ack arrives in time (see probe_due() in conn.c). A retransmission has a new sequence number.
 */
#include "dev/rel/internal.h"

bool weft_rel_retransmit_lost(struct weft_rel_conn *rel)
{
	weft_list_each(node, &rel->sndbuf.blocks) {
		struct weft_sndbuf_block *block = weft_sndbuf_block_of(node);

		for (uint32_t i = block->first; i < block->first_unsent && rel->lost_count; i++) {
			const struct weft_segment *run = &block->segments[i];
			uint32_t count;

			if (run->state != WEFT_SEGMENT_LOST)
				continue;
			/*
			 * The oldest segment blocks delivery of the rest, so its first
			 * retransmission ignores cwnd.
			 */
			count = weft_run_fitting(run, weft_run_length(block, i),
						 (int64_t)rel->cubic.cwnd - rel->in_flight,
						 !rel->in_flight ||
							 (run->offset == rel->sndbuf.acked &&
							  run->losses == 1));
			if (!count || !weft_rel_send_run(rel, block, i, count, true))
				return false;
		}
	}
	return !rel->lost_count;
}

void weft_rel_send_tail_probe(struct weft_rel_conn *rel)
{
	struct weft_sndbuf_block *block = weft_sndbuf_block_of(rel->sndbuf.blocks.next);

	weft_rel_send_run(rel, block, block->first, 1, true);
}
