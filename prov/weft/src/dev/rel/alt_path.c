/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/internal.h"

void weft_rel_add_alt_path(struct weft_rel_conn *rel, struct weft_alt_path *alt_path)
{
	rel->alt_path = alt_path;
	rel->awaiting_alt_path = alt_path->no_fallback;
	alt_path->ack_req_seq = rel->echoed_seq;
	weft_rel_schedule(rel);
}

void weft_rel_use_alt_path(struct weft_rel_conn *rel)
{
	struct weft_alt_path *alt_path = rel->alt_path;

	if (rel->on_alt_path)
		return;
	rel->on_alt_path = true;
	rel->awaiting_alt_path = false;
	alt_path->probing = false;
	alt_path->first_seq = rel->next_seq;
	if (alt_path->dgram_max) {
		weft_rel_reset_pmtu(rel, (uint32_t)weft_min(alt_path->dgram_max, rel->dgram_max));
		rel->last_progress = rel->rel_ep->now;
	}
	weft_rel_resume(rel);
}

/* Datagrams in flight on the alternate path may be lost, so request an ack to find out. */
void weft_rel_leave_alt_path(struct weft_rel_conn *rel)
{
	rel->alt_path->probing = false;
	if (!rel->on_alt_path)
		return;
	rel->on_alt_path = false;
	rel->awaiting_alt_path = rel->alt_path->no_fallback;
	rel->alt_path->ack_req_seq = rel->echoed_seq;
	if (rel->alt_path->dgram_max)
		weft_rel_reset_pmtu(rel, 0);
	rel->ack_req_pending = true;
	rel->backoff = 0;
	rel->loss_due = rel->rel_ep->now;
	weft_rel_resume(rel);
}

bool weft_rel_request_ack(struct weft_rel_conn *rel)
{
	rel->ack_req_pending = true;
	if (weft_seq_before(rel->echoed_seq, rel->alt_path->ack_req_seq))
		return false;
	rel->alt_path->ack_req_seq = rel->next_seq;
	return true;
}

void weft_rel_set_alt_path_timer(struct weft_rel_conn *rel, uint64_t due)
{
	rel->alt_path->due = due;
	weft_rel_schedule(rel);
}

void weft_rel_resume(struct weft_rel_conn *rel)
{
	rel->retry_due = WEFT_NEVER;
	weft_rel_mark_dirty(rel);
}
