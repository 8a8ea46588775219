/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/linger.h"

#include <inttypes.h>
#include <poll.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/ep/cm_events.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/exit_buffers.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/trigger.h"
#include "proto/ep/undelivered.h"
#include "proto/ep_types/socket.h"
#include "proto/msg/unexpected.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

#define PEER(node) weft_container(node, struct weft_peer, entry)
#define EP(node) weft_container(node, struct weft_ep, group_entry)
/*
 * Other threads also poll the group, and may consume the wakeup. So a sleep lasts at most this
 * share of the wait so far, and a millisecond at first.
 */
#define SLEEP_SHARE 8
#define SHARED_WATCH_MAX (10 * WEFT_MS)
/* How long to wait for operations that have not completed, unless FI_WEFT_LINGER_MS is set. */
#define GRACE (2 * WEFT_SECOND)
/* How long to wait for a peer that consumes nothing, if FI_WEFT_TIMEOUT_MS is 0. */
#define STALL_MAX (30 * WEFT_SECOND)
#define CHECK_PERIOD_MS 50
/* A longer gap between checks means that this process was suspended; the stall timers restart. */
#define SUSPEND_GAP (2 * WEFT_SECOND)

typedef bool ep_test_fn(struct weft_ep *ep);
typedef bool peer_test_fn(const struct weft_peer *peer);

static bool is_bounded(void)
{
	return weft_params.linger_ms != WEFT_PARAM_UNSET;
}

static struct weft_linger begin_wait(void)
{
	const uint64_t grace = is_bounded() ? weft_params.linger_ms * WEFT_MS : GRACE;

	return (struct weft_linger){ .grace_end = weft_now() + grace };
}

/* Whether the peer has consumed anything from its channel within the timeout. */
static bool is_consuming(struct weft_peer *peer, uint64_t now, bool restart)
{
	const uint32_t consumed = weft_peer_up(peer) ? weft_chan_tx_progress(peer->conn.chan) : 0;

	if (restart || !peer->txq.stalled_at || consumed != peer->txq.stalled_pos)
		peer->txq.stalled_at = now;
	peer->txq.stalled_pos = consumed;
	return now - peer->txq.stalled_at <
	       (weft_params.timeout_ms ? weft_params.timeout_ms * WEFT_MS : STALL_MAX);
}

static void check_peers(struct weft_ep *ep, struct weft_linger *wait, peer_test_fn *ends,
			uint64_t now)
{
	const bool restart = !wait->last_check || now - wait->last_check > SUSPEND_GAP;

	wait->last_check = now;
	wait->undelivered = false;
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = PEER(node);

		if (!ends(peer) || !weft_peer_has_undelivered(peer))
			continue;
		weft_peer_send_closing(ep, peer);
		wait->undelivered |= is_consuming(peer, now, restart);
	}
}

static void check_if_due(struct weft_ep *ep, struct weft_linger *wait, peer_test_fn *ends)
{
	const uint64_t now = weft_now();

	if (now - wait->last_check >= CHECK_PERIOD_MS * WEFT_MS)
		check_peers(ep, wait, ends, now);
}

static bool has_run_out(const struct weft_linger *wait)
{
	return weft_now() >= wait->grace_end && (is_bounded() || !wait->undelivered);
}

/*
 * Makes progress, and returns whether the wait is over: @done is true, or time has run out. @ends
 * selects the peers whose connections will be ended after a timeout.
 */
static bool step(struct weft_ep *ep, struct weft_linger *wait, ep_test_fn *done, peer_test_fn *ends)
{
	if (!ep->running)
		return true;
	check_if_due(ep, wait, ends);
	weft_poller_control(&ep->group->poller);
	weft_group_catch_up(ep->group);
	return done(ep) || has_run_out(wait);
}

/*
 * Sets the two descriptors at @fds for a wait that has lasted @elapsed. The traffic of the group's
 * other endpoints would end every sleep at once, so a long wait beside them sleeps by time alone.
 */
static void prepare_sleep(const struct weft_ep *ep, uint64_t elapsed, struct pollfd *fds)
{
	struct weft_group *group = ep->group;
	const bool watches = ep->running &&
			     (elapsed < SHARED_WATCH_MAX || group->eps.next == group->eps.prev);

	if (watches)
		weft_group_arm(group, false);
	fds[0] = (struct pollfd){ watches ? group->poller.control_fd : -1, POLLIN, 0 };
	fds[1] = (struct pollfd){ watches ? group->poller.data_fd : -1, POLLIN, 0 };
}

/*
 * Progresses the endpoints until every one's wait is over. A finished endpoint keeps responding,
 * because its peer may be lingering for it while another endpoint lingers for that peer. Holds no
 * engine lock while it sleeps.
 */
static void linger(struct weft_ep *const *eps, size_t count, ep_test_fn *done, peer_test_fn *ends)
{
	struct weft_linger waits[WEFT_CONTEXTS_MAX];
	struct pollfd fds[2 * WEFT_CONTEXTS_MAX];
	const struct weft_linger start = begin_wait();
	const uint64_t started_at = weft_now();

	for (size_t i = 0; i < count; i++)
		waits[i] = start;
	for (bool first = true;; first = false) {
		const int grace_left = weft_timeout_ms(start.grace_end);
		const size_t sleep_ms = weft_min(
			(weft_now() - started_at) / SLEEP_SHARE / WEFT_MS + 1, CHECK_PERIOD_MS);
		bool over = true;

		for (size_t i = 0; i < count; i++) {
			struct weft_engine *engine = weft_engine_lock_remote(&eps[i]->member);

			over &= first ? done(eps[i]) : step(eps[i], &waits[i], done, ends);
			if (!first)
				prepare_sleep(eps[i], weft_now() - started_at, &fds[2 * i]);
			weft_engine_unlock_remote(engine);
		}
		if (over)
			return;
		if (!first)
			poll(fds, 2 * count,
			     (int)(grace_left ? weft_min(grace_left, sleep_ms) : sleep_ms));
	}
}

static bool no_peer(const struct weft_peer *peer)
{
	return false;
}

static bool every_peer(const struct weft_peer *peer)
{
	return true;
}

/* Revokes CMA access for the peers that @ends selects. Returns whether no CMA copy is in flight. */
static bool revoke_cma(const struct weft_ep *ep, peer_test_fn *ends)
{
	weft_list_each(node, &ep->all_peers) {
		if (weft_peer_up(PEER(node)) && ends(PEER(node)))
			weft_chan_revoke_cma(PEER(node)->conn.chan);
	}
	return !weft_peers_cma_in_flight(ep);
}

/*
 * Revokes CMA as revoke_cma() does, waits unlocked for copies to end, and returns the locked
 * engine.
 */
static struct weft_engine *lock_without_cma(struct weft_ep *ep, peer_test_fn *ends)
{
	for (;;) {
		struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

		if (revoke_cma(ep, ends))
			return engine;
		weft_engine_unlock_remote(engine);
		weft_sleep_ns(WEFT_MS);
	}
}

static void log_undelivered(struct weft_ep *ep, peer_test_fn *ends)
{
	weft_list_each(node, &ep->all_peers) {
		if (ends(PEER(node)) && weft_peer_has_undelivered(PEER(node)))
			weft_peer_log_undelivered(
				ep, PEER(node),
				is_bounded() ?
					"FI_WEFT_LINGER_MS has run out" :
					"the peer has consumed nothing for FI_WEFT_TIMEOUT_MS");
	}
}

/* Whether an operation of the peer is waiting for an ack or a response from this endpoint. */
static bool awaits_response(const struct weft_peer *peer)
{
	return peer->eager.acks_to_send || peer->rma.acks_to_send || peer->eager.single_copy ||
	       !weft_list_empty(&peer->ctrl.queue) || !weft_list_empty(&peer->rma.target_ops) ||
	       !weft_list_empty(&peer->persist.rx_commits) ||
	       !weft_list_empty(&peer->rma.tagged_ops);
}

static bool has_responded(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		if (!weft_list_empty(&PEER(node)->busy_entry) && awaits_response(PEER(node)))
			return false;
	}
	return true;
}

static bool is_drained(struct weft_ep *ep)
{
	return weft_socket_finish(ep) && has_responded(ep) && !ep->tx_count &&
	       weft_transport_drained(&ep->transport);
}

static void log_close(const struct weft_ep *ep)
{
	if (ep->tx_count)
		weft_warn(EP_CTRL, "closing with %u operations unfinished\n", ep->tx_count);
	if (ep->rma_requests)
		weft_info(EP_CTRL,
			  "peers asked for %" PRIu64 " reads and writes, and %" PRIu64 " atomics\n",
			  ep->rma_requests - ep->atomic_requests, ep->atomic_requests);
}

static void begin_closing(struct weft_ep *ep)
{
	if (ep->closing)
		return;
	ep->closing = true;
	weft_triggers_drop_for(ep, WEFT_BOTH_SIDES);
	weft_list_detach(&ep->srx_entry);
	weft_recv_cancel_all(ep);
	/*
	 * Decline RTSs, so that two closing endpoints with RTSs to each other do not both time out.
	 */
	if (ep->tx_count)
		weft_unexpected_decline_rts(ep);
}

static void end_connections(struct weft_ep *ep)
{
	log_undelivered(ep, every_peer);
	log_close(ep);
	ep->tx.enabled = ep->rx.enabled = false;
	weft_peers_disconnect(ep);
}

static void end_closing(struct weft_ep *ep)
{
	struct weft_engine *engine = lock_without_cma(ep, every_peer);

	ep->running = false;
	end_connections(ep);
	weft_cm_stop_waiting(ep);
	weft_list_detach(&ep->group_entry);
	weft_transport_stop(&ep->transport);
	if (ep->rx_owner != ep) {
		weft_unexpected_drop_from(ep);
		weft_peers_leave_srx(ep);
	}
	weft_engine_unlock_remote(engine);
}

void weft_eps_stop(struct weft_ep *const *eps, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct weft_engine *engine = weft_engine_lock_remote(&eps[i]->member);

		begin_closing(eps[i]);
		weft_engine_unlock_remote(engine);
	}
	linger(eps, count, is_drained, every_peer);
	for (size_t i = 0; i < count; i++)
		end_closing(eps[i]);
}

static bool none(const struct weft_ep *ep, peer_test_fn *test)
{
	weft_list_each(node, &ep->all_peers) {
		if (test(PEER(node)))
			return false;
	}
	return true;
}

/*
 * Whether exit() need not wait for @ep any longer. A stream gets no end-of-stream marker, because
 * the application has not declared it complete.
 */
static bool may_exit(struct weft_ep *ep)
{
	weft_socket_update(ep);
	return !weft_socket_has_unsent(ep) && has_responded(ep) &&
	       (!ep->tx_count || none(ep, weft_peer_has_injects)) &&
	       weft_transport_drained(&ep->transport);
}

static void begin_exit(struct weft_ep *ep)
{
	ep->exiting = true;
	ep->exit_linger = begin_wait();
	begin_closing(ep);
	/* A socket stays enabled to send its remaining bytes; it rejects new calls by itself. */
	ep->tx.enabled &= ep->socket != NULL;
	ep->rx.enabled = ep->fast_recv_ok = false;
	weft_ep_detach_buffers(ep);
	weft_txq_update_fast_paths(ep);
}

bool weft_group_exit_step(struct weft_group *group)
{
	bool over = true, detached = false;

	weft_list_each(node, &group->eps) {
		if (!EP(node)->exiting) {
			if (!detached)
				weft_group_detach_regions(group);
			detached = true;
			begin_exit(EP(node));
		}
		check_if_due(EP(node), &EP(node)->exit_linger, every_peer);
	}
	weft_poller_control(&group->poller);
	weft_group_catch_up(group);
	weft_group_arm(group, false);
	weft_list_each(node, &group->eps)
		over &= may_exit(EP(node)) || has_run_out(&EP(node)->exit_linger);
	return over;
}

void weft_group_exit(const struct weft_group *group)
{
	weft_list_each(node, &group->eps) {
		if (EP(node)->exiting)
			end_connections(EP(node));
	}
}

static bool receives_from(const struct weft_peer *peer)
{
	return peer->eager.rx_recv || !weft_list_empty(&peer->rma.tagged_ops) ||
	       weft_rndv_has_app_recvs(peer);
}

static bool transmits_nothing(struct weft_ep *ep)
{
	return none(ep, weft_peer_has_transmits);
}

static bool receives_nothing(struct weft_ep *ep)
{
	return none(ep, receives_from);
}

/*
 * Aborts the transfers of the peers that @test selects. A transfer that has started can be stopped
 * only by ending its connection.
 */
static void abort_transfers(struct weft_ep *ep, peer_test_fn *test)
{
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = PEER(node);

		if (test(peer) && weft_peer_up(peer))
			weft_rx_drain(ep, peer);
		if (!test(peer))
			continue;
		if (!weft_peer_up(peer)) {
			weft_txq_fail_all(ep, peer, -FI_ECANCELED);
			continue;
		}
		if (peer->conn.chan->is_stream)
			weft_rx_drain_stream(ep, peer);
		weft_chan_set_error(peer->conn.chan, -FI_ECANCELED);
	}
	if (ep->running)
		weft_poller_report_failed(&ep->group->poller);
}

/*
 * Cancels the RTSs that only wait for a receive. This avoids ending their connections, which would
 * also lose the messages that those peers have sent.
 */
static void cancel_sends(struct weft_ep *ep)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	weft_list_each(node, &ep->all_peers)
		weft_rndv_cancel_all(ep, PEER(node));
	weft_engine_unlock_remote(engine);
	linger(&ep, 1, transmits_nothing, no_peer);
}

static void unbind(struct weft_ep *ep, struct weft_ep_side *side, uint64_t counted)
{
	*side = (struct weft_ep_side){ .has_msg_caps = side->has_msg_caps };
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (counted & WEFT_CNTR_FLAG(role))
			ep->cntrs[role] = NULL;
	}
}

void weft_ep_stop_side(struct weft_ep *ep, uint64_t side)
{
	const bool tx = side == FI_SEND;
	peer_test_fn *const test = tx ? weft_peer_has_transmits : receives_from;
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	weft_triggers_drop_for(ep, side);
	if (tx) {
		unbind(ep, &ep->tx, WEFT_TX_COUNTED);
		weft_txq_update_fast_paths(ep);
	} else {
		unbind(ep, &ep->rx, WEFT_RX_COUNTED);
		ep->fast_recv_ok = false;
		weft_recv_cancel_all(ep);
		weft_unexpected_decline_rts(ep);
	}
	weft_engine_unlock_remote(engine);
	linger(&ep, 1, tx ? transmits_nothing : receives_nothing, test);
	if (tx && !is_bounded())
		cancel_sends(ep);
	engine = lock_without_cma(ep, test);
	log_undelivered(ep, test);
	abort_transfers(ep, test);
	weft_engine_unlock_remote(engine);
}

static bool has_delivered(struct weft_ep *ep)
{
	return !ep->connected_peer || (weft_socket_finish(ep) && has_responded(ep) &&
				       !weft_peer_has_injects(ep->connected_peer) &&
				       !weft_rndv_has_single_copy(ep->connected_peer) &&
				       weft_transport_drained(&ep->transport));
}

int weft_ep_shut_down(struct weft_ep *ep)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);
	int ret;

	if (!engine)
		return -FI_EOPBADSTATE;
	weft_engine_unlock_remote(engine);
	linger(&ep, 1, has_delivered, every_peer);
	engine = lock_without_cma(ep, every_peer);
	log_undelivered(ep, every_peer);
	ret = weft_cm_disconnect(ep);
	weft_socket_update(ep);
	weft_engine_unlock_remote(engine);
	return ret;
}
