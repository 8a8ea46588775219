/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Progressing endpoints. A poll does a bounded amount of work, and never waits.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_PROGRESS_H
#define WEFT_PROTO_EP_PROGRESS_H

#include <sched.h>

#include "base/param.h"
#include "proto/ep/rx_dispatch.h"

/*
 * The out-of-line part of weft_ep_poll(): progresses the transport, its ready channels, the busy
 * peers and multicast. Returns whether it did any work.
 */
bool weft_ep_poll_slow(struct weft_ep *ep);

/*
 * Requests a wakeup on the transport's data_fd. Returns true if nothing can be done until then.
 * @lazy is as for weft_transport_arm().
 */
bool weft_ep_arm(struct weft_ep *ep, bool lazy);
/* Polls for a short while, for async progress and lingering. The caller then arms the endpoint. */
void weft_ep_catch_up(struct weft_ep *ep);
/*
 * Handles the packets that have arrived at the endpoints of @wait, up to a full ring per channel.
 */
void weft_wait_drain(const struct weft_wait *wait);

/* Polls the endpoint once. Returns whether it did any work. */
WEFT_INLINE bool weft_ep_poll(struct weft_ep *ep)
{
	struct weft_transport *transport = &ep->transport;
	bool worked = false;

	atomic_store_explicit(&ep->polls,
			      atomic_load_explicit(&ep->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	for (uint32_t i = 0; i < transport->active_count; i++) {
		if (weft_chan_ring_pending(transport->active[i])) {
			weft_rx_dispatch_ring(ep, transport->active[i]);
			worked = true;
		}
	}
	if (weft_unlikely(weft_transport_progress_due(transport) ||
			  !weft_list_empty(&transport->ready) || !weft_list_empty(&ep->busy_peers)))
		worked |= weft_ep_poll_slow(ep);
	return worked;
}

/* Polls each endpoint of a CQ or counter once, and updates wait->idle. */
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
 * Unlocks the engine after a poll, and yields the CPU after many idle polls: with more ranks than
 * cores, the peer that this thread waits for may need this core.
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
