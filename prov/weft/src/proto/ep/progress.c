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

/* How long weft_ep_catch_up() polls. The service thread's other endpoints wait meanwhile. */
#define CATCH_UP (100 * WEFT_US)

static bool has_work(const struct weft_peer *peer)
{
	return peer->txq.count || peer->ctrl.count || weft_eager_peer_busy(peer) ||
	       weft_rndv_peer_busy(peer) || weft_rma_peer_busy(peer) ||
	       weft_persist_peer_busy(peer);
}

/*
 * Does the pending work of the busy peers, and returns whether there was any. @last means that the
 * endpoint may not be polled again until a peer notifies it, so no work may be postponed.
 */
static bool progress_busy_peers(struct weft_ep *ep, bool last)
{
	bool worked = false;

	weft_list_each(node, &ep->busy_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, busy_entry);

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
static void postpone_idle_check(struct weft_ep *ep)
{
	if (weft_service_postpone(&ep->service))
		atomic_store_explicit(&ep->polls_seen,
				      atomic_load_explicit(&ep->polls, memory_order_relaxed),
				      memory_order_relaxed);
}

bool weft_ep_poll_slow(struct weft_ep *ep)
{
	struct weft_transport *transport = &ep->transport;
	bool worked = false;

	if (!transport->polls_until_progress)
		postpone_idle_check(ep);
	do {
		weft_transport_progress(transport);
		weft_list_each(node, &transport->ready) {
			struct weft_chan *chan = weft_container(node, struct weft_chan,
								ready_entry);

			worked |= weft_rx_dispatch(ep, chan);
			weft_transport_chan_polled(transport, chan);
		}
		worked |= progress_busy_peers(ep, false);
	} while (weft_transport_flush(transport,
				      !weft_lock_has_waiters(&weft_engine_of(&ep->member)->lock)));
	if (weft_unlikely(transport->mcast))
		worked |= weft_mc_poll(ep);
	return worked;
}

bool weft_ep_arm(struct weft_ep *ep, bool lazy)
{
	if (!weft_transport_arm(&ep->transport, lazy))
		return false;
	/*
	 * A peer that freed ring space before it saw the arming sent no wakeup, so check once more.
	 */
	if (progress_busy_peers(ep, true))
		weft_transport_wake(&ep->transport);
	return ep->transport.armed;
}

void weft_ep_catch_up(struct weft_ep *ep)
{
	const uint64_t deadline = weft_now() + CATCH_UP;
	struct weft_engine *engine = weft_engine_of(&ep->member);

	weft_transport_request_progress(&ep->transport);
	while (weft_ep_poll(ep) && weft_now() < deadline && !weft_lock_has_waiters(&engine->lock))
		weft_engine_flush_deferred(engine);
}

void weft_wait_drain(const struct weft_wait *wait)
{
	for (uint32_t i = 0; i < wait->ep_count; i++) {
		struct weft_ep *ep = wait->eps[i];
		const uint32_t polls = atomic_load_explicit(&ep->polls, memory_order_relaxed);
		uint32_t batches = WEFT_RING_LINES / WEFT_RX_BATCH;

		weft_transport_request_progress(&ep->transport);
		while (batches && weft_ep_poll(ep))
			batches--;
		/*
		 * Restore the count, or the service thread would conclude that the application
		 * polls.
		 */
		atomic_store_explicit(&ep->polls, polls, memory_order_relaxed);
	}
}
