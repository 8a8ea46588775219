/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which connections are watched: probed when they are silent, and ended by the timeout.
 *
 * A dead peer is detected only by sending to it, so only peers that something awaits are watched.
 * A connection becomes watched when it carries data, or when the user says so. While any is
 * watched, one timer for the whole endpoint reviews them, and drops those that nothing awaits any
 * more. A connection that is not watched sends nothing and has no timer.
 */
#include "dev/rel/internal.h"

/* With many watched connections, the probes of each must be rarer. */
#define KEEPALIVE_MIN (400 * WEFT_MS)
#define KEEPALIVE_PER_CONN (400 * WEFT_US)

#define WATCHED(node) weft_container(node, struct weft_rel_conn, watch_entry)

uint64_t weft_rel_ep_keepalive_interval(const struct weft_rel_ep *rel_ep)
{
	const uint64_t interval = weft_max(KEEPALIVE_MIN,
					   rel_ep->watched_count * KEEPALIVE_PER_CONN);

	return rel_ep->attr.timeout ? weft_min(interval, rel_ep->attr.timeout / 4) : interval;
}

void weft_rel_start_watch(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	rel->silent_since = rel_ep->now;
	weft_list_append(&rel_ep->watched, &rel->watch_entry);
	if (!rel_ep->watched_count++)
		rel_ep->review_due = rel_ep->now + weft_rel_ep_keepalive_interval(rel_ep);
}

void weft_rel_end_watch(struct weft_rel_conn *rel)
{
	if (!weft_rel_is_watched(rel))
		return;
	weft_list_detach(&rel->watch_entry);
	if (!--rel->rel_ep->watched_count)
		rel->rel_ep->review_due = WEFT_NEVER;
}

void weft_rel_watch(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	/* During a review, this takes the connection off the list of those to drop. */
	if (weft_rel_is_watched(rel)) {
		weft_list_move(&rel_ep->watched, &rel->watch_entry);
		return;
	}
	rel_ep->now = rel_ep->attr.dgram_ops->now(rel_ep);
	weft_rel_start_watch(rel);
	weft_rel_schedule(rel);
}

/* Whether the connection itself awaits the peer, or holds records that may make the user do so. */
static bool must_stay_watched(const struct weft_rel_conn *rel)
{
	const bool heard = rel->max_rx_time >= rel->silent_since;

	return !heard || rel->state != WEFT_REL_UP || rel->close_error ||
	       rel->sndbuf.acked != rel->sndbuf.written || rel->rcvbuf.reorder ||
	       rel->rel_ep->reading == rel;
}

void weft_rel_ep_review_watches(struct weft_rel_ep *rel_ep)
{
	struct weft_list released;

	rel_ep->review_due = rel_ep->now + weft_rel_ep_keepalive_interval(rel_ep);
	weft_list_init(&released);
	weft_list_each(node, &rel_ep->watched) {
		if (!must_stay_watched(WATCHED(node)) &&
		    rel_ep->attr.callbacks->release_watch(rel_ep, WATCHED(node)))
			weft_list_move(&released, node);
	}
	if (!weft_list_empty(&released))
		rel_ep->attr.callbacks->renew_watches(rel_ep);

	weft_list_each(node, &released) {
		struct weft_rel_conn *rel = WATCHED(node);

		weft_rel_end_watch(rel);
		weft_rel_trim(rel);
		weft_rel_set_timer(rel, weft_rel_next_timer(rel));
	}
}
