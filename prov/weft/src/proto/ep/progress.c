/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/progress.h"

#include "base/clock.h"
#include "proto/core/ctrl.h"
#include "proto/core/txq.h"
#include "proto/ep_types/mcast.h"
#include "proto/msg/peer_state.h"
#include "proto/msg/unexpected.h"
#include "proto/persist/peer_state.h"
#include "proto/rma/peer_state.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/peer_state.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

/* How long weft_group_catch_up() polls. The service thread's other groups wait meanwhile. */
#define CATCH_UP (100 * WEFT_US)

static bool has_work(const struct weft_peer *peer)
{
	return peer->txq.count || peer->ctrl.count || weft_eager_peer_busy(peer) ||
	       weft_rndv_peer_busy(peer) || weft_rma_peer_busy(peer) ||
	       weft_persist_peer_busy(peer);
}

/*
 * Does the pending work of the busy peers, and returns whether there was any. @last means that the
 * group may not be polled again until a peer notifies it, so no work may be postponed.
 */
static bool progress_busy_peers(struct weft_group *group, bool last)
{
	bool worked = false;

	weft_list_each(node, &group->busy_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, busy_entry);
		struct weft_ep *ep = peer->ep;

		worked |= peer->eager.single_copy &&
			  weft_unexpected_buffer_single_copy(ep, peer, last);
		worked |= weft_credit_update_due(peer) && weft_credit_update_try_send(peer);
		worked |= weft_ctrl_flush(ep, peer);
		worked |= weft_rndv_recv_progress(ep, peer);
		worked |= weft_target_ops_progress(ep, peer);
		worked |= peer->rma.acks_to_send && weft_response_send_acks(peer);
		worked |= weft_tagged_atomics_progress(ep, peer);
		worked |= peer->rma.rkeys && weft_native_progress(ep, peer);
		worked |= weft_txq_flush(ep, peer);
		worked |= weft_rndv_send_progress(ep, peer);
		if (!has_work(peer))
			weft_list_detach(node);
	}
	return worked;
}

/* Keeps the service thread asleep while the application polls. */
static void postpone_idle_check(struct weft_group *group)
{
	if (weft_service_postpone(&group->service))
		atomic_store_explicit(&group->polls_seen,
				      atomic_load_explicit(&group->polls, memory_order_relaxed),
				      memory_order_relaxed);
}

bool weft_group_poll_slow(struct weft_group *group)
{
	struct weft_poller *poller = &group->poller;
	bool worked = false;

	if (!poller->polls_until_progress)
		postpone_idle_check(group);
	do {
		weft_poller_progress(poller);
		weft_list_each(node, &poller->ready) {
			struct weft_chan *chan = weft_container(node, struct weft_chan,
								ready_entry);

			worked |= weft_rx_dispatch(weft_ep_of_transport(chan->transport), chan);
			weft_poller_chan_polled(poller, chan);
		}
		worked |= progress_busy_peers(group, false);
	} while (weft_poller_flush(poller,
				   !weft_lock_has_waiters(&weft_engine_of(&group->member)->lock)));
	weft_list_each(node, &group->mcast_eps)
		worked |= weft_mc_poll(weft_container(node, struct weft_ep, mcast_entry));
	return worked;
}

bool weft_group_arm(struct weft_group *group, bool lazy)
{
	if (!weft_poller_arm(&group->poller, lazy))
		return false;
	/*
	 * A peer that freed ring space before it saw the arming sent no wakeup, so check once more.
	 */
	if (progress_busy_peers(group, true))
		weft_poller_wake(&group->poller);
	return group->poller.armed;
}

void weft_group_catch_up(struct weft_group *group)
{
	const uint64_t deadline = weft_now() + CATCH_UP;
	struct weft_engine *engine = weft_engine_of(&group->member);

	weft_poller_request_progress(&group->poller);
	while (weft_group_poll(group) && weft_now() < deadline &&
	       !weft_lock_has_waiters(&engine->lock))
		weft_engine_flush_deferred(engine);
}

void weft_wait_drain(const struct weft_wait *wait)
{
	for (uint32_t i = 0; i < wait->groups.count; i++) {
		struct weft_group *group = weft_wait_group(wait, i);
		const uint32_t polls = atomic_load_explicit(&group->polls, memory_order_relaxed);
		uint32_t batches = WEFT_RING_LINES / WEFT_RX_BATCH;

		weft_poller_request_progress(&group->poller);
		while (batches && weft_group_poll(group))
			batches--;
		/*
		 * Restore the count, or the service thread would conclude that the application
		 * polls.
		 */
		atomic_store_explicit(&group->polls, polls, memory_order_relaxed);
	}
}
