/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/progress.h"

#include "base/clock.h"
#include "proto/core/ctrl.h"
#include "proto/core/txq.h"
#include "proto/ep_types/mcast.h"
#include "proto/msg/unexpected.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

/* The service thread's other endpoints wait this long, plus one poll. */
#define CATCH_UP (100 * WEFT_US)

static bool has_work(const struct weft_peer *peer)
{
	return peer->queued_count || weft_status_due(peer) || !weft_list_empty(&peer->notes) ||
	       !weft_list_empty(&peer->streaming) || !weft_list_empty(&peer->helping) ||
	       !weft_list_empty(&peer->recalling) || !weft_list_empty(&peer->fetching) ||
	       peer->served || !weft_list_empty(&peer->jobs) || !weft_list_empty(&peer->parked) ||
	       !weft_list_empty(&peer->amends) || peer->lent ||
	       (peer->leases && weft_leases_busy(peer));
}

/* With @last, nobody may poll again until a peer rings. */
static bool work_busy(struct weft_ep *ep, bool last)
{
	bool worked = false;

	weft_list_each(node, &ep->busy) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, busy);

		worked |= peer->lent && weft_unexpected_take_in(ep, peer, last);
		worked |= weft_notes_flush(ep, peer);
		worked |= weft_fetch_work(ep, peer);
		worked |= weft_jobs_work(ep, peer);
		worked |= peer->served && weft_reply_served(peer);
		worked |= weft_amends_work(ep, peer);
		worked |= peer->leases && weft_leases_work(ep, peer);
		worked |= weft_queue_flush(ep, peer);
		worked |= weft_offer_work(ep, peer);
		if (!has_work(peer))
			weft_list_detach(node);
	}
	return worked;
}

bool weft_progress_chores(struct weft_ep *ep)
{
	struct weft_port *port = &ep->port;
	bool worked = false;

	do {
		weft_port_settle(port);
		weft_list_each(node, &port->ready) {
			struct weft_chan *chan = weft_container(node, struct weft_chan, ready);

			worked |= weft_chan_pending(chan);
			weft_intake(ep, chan);
			weft_port_polled(port, chan);
		}
		worked |= work_busy(ep, false);
	} while (weft_port_flush(port, !weft_lock_wanted(&weft_engine_of(&ep->member)->lock)));
	if (weft_unlikely(port->groups))
		worked |= weft_groups_poll(ep);
	return worked;
}

bool weft_ep_arm(struct weft_ep *ep)
{
	if (!weft_port_arm(&ep->port))
		return false;
	/* Room that a peer made before it saw us arm came with no ring, so we look once more. */
	if (work_busy(ep, true))
		weft_port_nudge(&ep->port);
	return ep->port.armed;
}

void weft_ep_catch_up(struct weft_ep *ep)
{
	const uint64_t deadline = weft_now() + CATCH_UP;
	struct weft_engine *engine = weft_engine_of(&ep->member);

	while (weft_ep_poll(ep) && weft_now() < deadline && !weft_lock_wanted(&engine->lock))
		weft_engine_settle(engine);
	weft_ep_arm(ep);
}

void weft_wait_gather(const struct weft_wait *wait)
{
	for (uint32_t i = 0; i < wait->ep_count; i++) {
		struct weft_ep *ep = wait->eps[i];
		const uint32_t polls = atomic_load_explicit(&ep->polls, memory_order_relaxed);
		uint32_t batches = WEFT_RING_LINES / WEFT_INTAKE_BATCH;

		weft_port_unsettle(&ep->port);
		while (batches && weft_ep_poll(ep))
			batches--;
		/* The service thread would take these polls for the owner's, and stand back. */
		atomic_store_explicit(&ep->polls, polls, memory_order_relaxed);
	}
}
