/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Driving endpoints. A poll does a bounded amount of work, and never waits.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_PROGRESS_H
#define WEFT_PROTO_EP_PROGRESS_H

#include <sched.h>

#include "base/param.h"
#include "proto/ep/rx_dispatch.h"

bool weft_ep_poll_slow(struct weft_ep *ep);

/* True if nothing more can be done until the port's data_fd is readable. */
bool weft_ep_arm(struct weft_ep *ep);
/* For whoever stands in for the owner: polls for a short while, then arms. */
void weft_ep_catch_up(struct weft_ep *ep);
/* Takes what has arrived at the endpoints of @wait, up to a ring's worth for each channel. */
void weft_wait_drain(const struct weft_wait *wait);

/* Returns whether it did anything. */
WEFT_INLINE bool weft_ep_poll(struct weft_ep *ep)
{
	struct weft_transport *transport = &ep->transport;
	bool worked = false;

	atomic_store_explicit(&ep->polls,
			      atomic_load_explicit(&ep->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	for (uint32_t i = 0; i < transport->active_count; i++) {
		if (weft_chan_pending(transport->active[i])) {
			weft_rx_dispatch(ep, transport->active[i]);
			worked = true;
		}
	}
	if (weft_unlikely(weft_transport_progress_due(transport) ||
			  !weft_list_empty(&transport->ready) || !weft_list_empty(&ep->busy_peers)))
		worked |= weft_ep_poll_slow(ep);
	return worked;
}

WEFT_INLINE void weft_wait_poll(struct weft_wait *wait)
{
	wait->idle++;
	for (uint32_t i = 0; i < wait->ep_count; i++) {
		if (weft_ep_poll(wait->eps[i]))
			wait->idle = 0;
		else
			wait->idle += wait->eps[i]->transport.net_poll_cost;
	}
}

/*
 * Leaves the engine after a poll, and yields after many that found nothing: with more ranks than
 * cores, the peer that we wait for may be waiting for this core.
 */
WEFT_INLINE void weft_wait_unlock(struct weft_wait *wait, struct weft_engine *engine)
{
	const bool yield = weft_unlikely(wait->idle > weft_params.yield_polls - 1);

	if (yield)
		wait->idle = 0;
	weft_engine_unlock(engine);
	if (yield)
		sched_yield();
}

#endif
