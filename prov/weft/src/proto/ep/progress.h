/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Progressing endpoint groups. A poll does a bounded amount of work, and never waits.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_PROGRESS_H
#define WEFT_PROTO_EP_PROGRESS_H

#include <sched.h>

#include "base/param.h"
#include "proto/ep/rx_dispatch.h"

/*
 * The out-of-line part of weft_group_poll(): progresses the poller, its ready channels, the busy
 * peers and multicast. Returns whether it did any work.
 */
bool weft_group_poll_slow(struct weft_group *group);

/*
 * Requests a wakeup on the poller's data_fd. Returns true if nothing can be done until then. @lazy
 * is as for weft_poller_arm().
 */
bool weft_group_arm(struct weft_group *group, bool lazy);
/* Polls for a short while, for async progress and lingering. The caller then arms the group. */
void weft_group_catch_up(struct weft_group *group);
/* Handles the packets that have arrived at the groups of @wait, up to a full ring per channel. */
void weft_wait_drain(const struct weft_wait *wait);

/* Polls the group's endpoints once. Returns whether it did any work. */
WEFT_INLINE bool weft_group_poll(struct weft_group *group)
{
	struct weft_poller *poller = &group->poller;
	bool worked = false;

	atomic_store_explicit(&group->polls,
			      atomic_load_explicit(&group->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	for (uint32_t i = 0; i < poller->active_count; i++) {
		struct weft_chan *chan = poller->active[i];

		if (weft_chan_ring_pending(chan)) {
			weft_rx_dispatch_ring(weft_ep_of_transport(chan->transport), chan);
			worked = true;
		}
	}
	if (weft_unlikely(weft_poller_progress_due(poller) || !weft_list_empty(&poller->ready) ||
			  !weft_list_empty(&group->busy_peers)))
		worked |= weft_group_poll_slow(group);
	return worked;
}

/* Polls each group of a CQ or counter once, and updates wait->idle. */
WEFT_INLINE void weft_wait_poll(struct weft_wait *wait)
{
	wait->idle++;
	for (uint32_t i = 0; i < wait->groups.count; i++) {
		if (weft_group_poll(weft_wait_group(wait, i)))
			wait->idle = 0;
		else
			wait->idle += weft_wait_group(wait, i)->poller.net_poll_cost;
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
