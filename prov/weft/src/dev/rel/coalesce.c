/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Coalescing: decides whether a record is sent at once, or delayed to share a datagram with the
 * next.
 */
#include "dev/rel/internal.h"

/* A record that comes more than this long after the last transmission is isolated. */
#define BACK_TO_BACK (25 * WEFT_US)
#define IMMEDIATE_MAX 8
/*
 * After BACKLOGS backlogs in a row, even the first record of a burst is delayed. If such a delay
 * lasts until its timer, BACKLOGS_PENALTY more backlogs are needed before the next try.
 */
#define BACKLOGS 2
#define BACKLOGS_PENALTY 100

/*
 * Adapts to the outcome of a delay. An application that sends a few records and then stops polling
 * is better served by sending more of them at once.
 */
static void adapt_coalescing(struct weft_rel_conn *rel, bool unattended)
{
	if (rel->coalesced >= IMMEDIATE_MAX) {
		rel->immediate_max = 1;
		if (rel->backlogs < BACKLOGS)
			rel->backlogs++;
		return;
	}
	if (unattended)
		rel->immediate_max = (uint16_t)weft_min(rel->immediate_max + rel->coalesced,
							IMMEDIATE_MAX);
	if (unattended && rel->backlogs == BACKLOGS)
		rel->backlogs = -BACKLOGS_PENALTY;
	else if (rel->backlogs > 0)
		rel->backlogs = 0;
}

void weft_rel_ep_end_coalescing(struct weft_rel_ep *rel_ep, bool unattended)
{
	weft_list_each(node, &rel_ep->dirty) {
		struct weft_rel_conn *rel = weft_container(node, struct weft_rel_conn, dirty_entry);

		if (rel->coalesced)
			adapt_coalescing(rel, unattended);
	}
	weft_rel_ep_flush(rel_ep);
}

static void send_all(struct weft_rel_conn *rel)
{
	weft_list_detach(&rel->dirty_entry);
	rel->coalesced = 0;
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

/*
 * Returns true if this push should be sent at once. When a backlog is expected it returns false:
 * the first record would take a datagram of its own, and delay the rest by one send.
 */
static bool should_send_now(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;
	bool follows;

	rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	follows = rel_ep->attr.coalesce_delay && rel_ep->now - rel->last_tx <= BACK_TO_BACK;
	if (!follows || rel->last_push_poll != rel_ep->polls)
		rel->immediate_count = 0;
	rel->last_push_poll = rel_ep->polls;
	if (follows && rel->backlogs == BACKLOGS)
		return false;
	return rel->immediate_count++ < rel->immediate_max;
}

void weft_rel_push(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (rel->coalesced || rel_ep->batching || !should_send_now(rel)) {
		rel->coalesced += !rel_ep->batching;
		weft_rel_push_partial(rel);
		return;
	}
	send_all(rel);
	if (weft_unlikely(rel_ep->deferring))
		weft_rel_ep_flush(rel_ep);
	if (weft_list_empty(&rel_ep->dirty))
		rel_ep->coalesce_due = WEFT_NEVER;
}
