/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Coalescing: decides whether a record is sent at once, or delayed to share a datagram with the
 * next.
 */
#include "dev/rel/internal.h"

void weft_rel_ep_end_coalescing(struct weft_rel_ep *rel_ep, bool unattended)
{
	weft_list_each(node, &rel_ep->dirty) {
		struct weft_rel_conn *rel = weft_container(node, struct weft_rel_conn, dirty_entry);

		if (rel->coalescer.delayed)
			weft_coalescer_adapt(&rel->coalescer, unattended);
	}
	weft_rel_ep_flush(rel_ep);
}

static void send_all(struct weft_rel_conn *rel)
{
	weft_list_detach(&rel->dirty_entry);
	rel->coalescer.delayed = 0;
	rel->window_blocked = false;
	if (weft_unlikely(rel->close_error || rel->state != WEFT_REL_UP))
		return;
	weft_rel_transmit(rel, true);
	weft_rel_schedule(rel);
}

void weft_rel_ep_flush(struct weft_rel_ep *rel_ep)
{
	rel_ep->batching = false;
	rel_ep->deferring = false;
	rel_ep->coalesce_due = WEFT_NEVER;
	while (!weft_list_empty(&rel_ep->dirty)) {
		struct weft_rel_conn *rel = weft_list_first(&rel_ep->dirty, struct weft_rel_conn,
							    dirty_entry);

		if (rel->sndbuf.sending)
			rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
		send_all(rel);
	}
}

static void start_coalescing(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	weft_rel_mark_dirty(rel);
	if (!rel_ep->batching && rel_ep->coalesce_due == WEFT_NEVER)
		rel_ep->coalesce_due = rel_ep->attr.dgram_ops->now(rel_ep) +
				       rel_ep->attr.coalesce_delay;
}

void weft_rel_push_partial(struct weft_rel_conn *rel)
{
	start_coalescing(rel);
	if (!weft_sndbuf_has_burst(&rel->sndbuf) || rel->window_blocked || rel->close_error)
		return;
	rel->rel_ep->now = rel->rel_ep->attr.dgram_ops->now(rel->rel_ep);
	weft_rel_transmit(rel, false);
	rel->window_blocked = weft_sndbuf_has_burst(&rel->sndbuf);
}

void weft_rel_defer(struct weft_rel_conn *rel)
{
	weft_rel_mark_dirty(rel);
	rel->rel_ep->deferring = true;
}

static bool should_send_now(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	return weft_coalescer_sends_now(&rel->coalescer,
					rel_ep->attr.coalesce_delay &&
						rel_ep->now - rel->last_tx <= WEFT_BACK_TO_BACK,
					rel_ep->polls);
}

void weft_rel_push(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (rel->coalescer.delayed || rel_ep->batching || !should_send_now(rel)) {
		rel->coalescer.delayed += !rel_ep->batching;
		weft_rel_push_partial(rel);
		return;
	}
	send_all(rel);
	if (weft_unlikely(rel_ep->deferring))
		weft_rel_ep_flush(rel_ep);
	if (weft_list_empty(&rel_ep->dirty))
		rel_ep->coalesce_due = WEFT_NEVER;
}
