/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/linger.h"

#include <inttypes.h>
#include <poll.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/exit_buffers.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/trigger.h"
#include "proto/ep/undelivered.h"
#include "proto/ep_types/socket.h"
#include "proto/msg/send.h"
#include "proto/msg/unexpected.h"
#include "proto/rndv/rndv_recv.h"

#define PEER(node) weft_container(node, struct weft_peer, link)
/* While others drive the endpoint too, they may take the event that we wait for. */
#define SHARED_NAP_MS 1
/* For operations that have not completed, unless FI_WEFT_LINGER_MS is set. */
#define GRACE (2 * WEFT_SECOND)
/* For a peer that takes nothing, if FI_WEFT_TIMEOUT_MS is 0. */
#define STALL_MAX (30 * WEFT_SECOND)
#define REVIEW_PERIOD_MS 50
/* A longer gap between reviews means that we were stopped, which is not held against the peers. */
#define ABSENCE (2 * WEFT_SECOND)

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

/* Whether the peer has taken anything within the timeout. */
static bool is_taking(struct weft_peer *peer, uint64_t now, bool afresh)
{
	const uint32_t taken = weft_peer_up(peer) ? weft_chan_taken(peer->conn.chan) : 0;

	if (afresh || !peer->stalled || taken != peer->stalled_head)
		peer->stalled = now;
	peer->stalled_head = taken;
	return now - peer->stalled <
	       (weft_params.timeout_ms ? weft_params.timeout_ms * WEFT_MS : STALL_MAX);
}

static void review_peers(struct weft_ep *ep, struct weft_linger *wait, peer_test_fn *ends,
			 uint64_t now)
{
	const bool afresh = !wait->reviewed || now - wait->reviewed > ABSENCE;

	wait->reviewed = now;
	wait->undelivered = false;
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = PEER(node);

		if (!ends(peer) || !weft_peer_lacks_promised(peer))
			continue;
		weft_promise_announce_close(ep, peer);
		wait->undelivered |= is_taking(peer, now, afresh);
	}
}

/*
 * Makes progress, and returns whether the wait is over. @ends picks the peers whose connections
 * will be ended if it runs out.
 */
static bool step(struct weft_ep *ep, struct weft_linger *wait, ep_test_fn *done, peer_test_fn *ends)
{
	const uint64_t now = weft_now();

	if (!ep->running)
		return true;
	if (now - wait->reviewed >= REVIEW_PERIOD_MS * WEFT_MS)
		review_peers(ep, wait, ends, now);
	weft_port_control(&ep->port);
	weft_ep_catch_up(ep);
	return done(ep) || (now >= wait->grace_end && (is_bounded() || !wait->undelivered));
}

/*
 * Steps the endpoints until the waits of all are over. One that is done goes on answering, since
 * its peer may be waiting for it as we wait for that peer. No engine is held while it sleeps.
 */
static void linger(struct weft_ep *const *eps, size_t count, ep_test_fn *done, peer_test_fn *ends)
{
	struct weft_linger waits[WEFT_CONTEXTS_MAX];
	struct pollfd fds[2 * WEFT_CONTEXTS_MAX];
	const struct weft_linger start = begin_wait();

	for (size_t i = 0; i < count; i++) {
		waits[i] = start;
		fds[2 * i] = (struct pollfd){ eps[i]->port.control_fd, POLLIN, 0 };
		fds[2 * i + 1] = (struct pollfd){ eps[i]->port.data_fd, POLLIN, 0 };
	}
	for (bool first = true;; first = false) {
		const int grace_left = weft_timeout_ms(start.grace_end);
		size_t nap = grace_left ? weft_min(grace_left, REVIEW_PERIOD_MS) : REVIEW_PERIOD_MS;
		bool over = true;

		for (size_t i = 0; i < count; i++) {
			struct weft_engine *engine = weft_visit(&eps[i]->member);

			over &= first ? done(eps[i]) : step(eps[i], &waits[i], done, ends);
			if (!eps[i]->closing)
				nap = SHARED_NAP_MS;
			weft_end_visit(engine);
		}
		if (over)
			return;
		if (!first)
			poll(fds, 2 * count, (int)nap);
	}
}

static bool is_none(const struct weft_peer *peer)
{
	return false;
}

static bool is_any(const struct weft_peer *peer)
{
	return true;
}

/* For the peers whose connections are about to be ended. Returns whether their DMA has stopped. */
static bool revoke_dma(const struct weft_ep *ep, peer_test_fn *ends)
{
	weft_list_each(node, &ep->all_peers) {
		if (weft_peer_up(PEER(node)) && ends(PEER(node)))
			weft_chan_revoke_dma(PEER(node)->conn.chan);
	}
	return !weft_peers_dma_in_flight(ep);
}

/* Visits the engine once the DMA of those peers has stopped. It is free meanwhile. */
static struct weft_engine *visit_without_dma(struct weft_ep *ep, peer_test_fn *ends)
{
	for (;;) {
		struct weft_engine *engine = weft_visit(&ep->member);

		if (revoke_dma(ep, ends))
			return engine;
		weft_end_visit(engine);
		weft_nap(WEFT_MS);
	}
}

static void log_undelivered(struct weft_ep *ep, peer_test_fn *ends)
{
	weft_list_each(node, &ep->all_peers) {
		if (ends(PEER(node)) && weft_peer_lacks_promised(PEER(node)))
			weft_promise_log_broken(
				ep, PEER(node),
				is_bounded() ? "FI_WEFT_LINGER_MS has run out" :
					       "it has taken nothing for FI_WEFT_TIMEOUT_MS");
	}
}

static bool has_answered(struct weft_ep *ep)
{
	weft_list_each(node, &ep->busy) {
		if (weft_peer_owes(weft_container(node, struct weft_peer, busy)))
			return false;
	}
	return true;
}

static bool owes_nothing(struct weft_ep *ep)
{
	return weft_socket_finish(ep) && has_answered(ep) && !ep->tx_count &&
	       weft_port_drained(&ep->port);
}

static void log_last_words(const struct weft_ep *ep)
{
	if (ep->tx_count)
		weft_warn(EP_CTRL, "closing with %u operations unfinished\n", ep->tx_count);
	if (ep->requests_seen)
		weft_info(EP_CTRL,
			  "peers asked for %" PRIu64 " reads and writes, and %" PRIu64 " atomics\n",
			  ep->requests_seen - ep->atomics_seen, ep->atomics_seen);
}

static void begin_closing(struct weft_ep *ep)
{
	if (ep->closing)
		return;
	ep->closing = true;
	weft_list_detach(&ep->sharer_link);
	if (ep->tx.cq)
		weft_wait_detach(&ep->tx.cq->wait, ep);
	if (ep->rx.cq)
		weft_wait_detach(&ep->rx.cq->wait, ep);
	weft_recv_cancel_all(ep);
	/* Two endpoints that close with offers to each other need not wait the time out. */
	if (ep->tx_count)
		weft_unexpected_decline_offers(ep);
}

static void end_connections(struct weft_ep *ep)
{
	log_undelivered(ep, is_any);
	log_last_words(ep);
	ep->tx.enabled = ep->rx.enabled = false;
	weft_contacts_end(ep);
}

static void end_closing(struct weft_ep *ep)
{
	struct weft_engine *engine;

	if (ep->running)
		weft_service_leave(&ep->service);
	engine = visit_without_dma(ep, is_any);
	ep->running = false;
	end_connections(ep);
	if (ep->home != ep) {
		weft_unexpected_drop_from(ep);
		weft_peers_leave_home(ep);
	}
	weft_end_visit(engine);
}

void weft_eps_stop(struct weft_ep *const *eps, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct weft_engine *engine;

		/* It stays a client, so that exit() in another thread waits for it too. */
		if (eps[i]->running)
			weft_service_mute(&eps[i]->service);
		engine = weft_visit(&eps[i]->member);
		begin_closing(eps[i]);
		weft_end_visit(engine);
	}
	linger(eps, count, owes_nothing, is_any);
	for (size_t i = 0; i < count; i++)
		end_closing(eps[i]);
}

static bool none(const struct weft_ep *ep, peer_test_fn *holds)
{
	weft_list_each(node, &ep->all_peers) {
		if (holds(PEER(node)))
			return false;
	}
	return true;
}

/* A stream gets no mark of its end, since the program has not said that it is whole. */
static bool may_exit(struct weft_ep *ep)
{
	weft_socket_review(ep);
	return !weft_socket_has_unsent(ep) && has_answered(ep) &&
	       (!ep->tx_count || none(ep, weft_peer_has_injects)) && weft_port_drained(&ep->port);
}

bool weft_ep_exit_step(struct weft_ep *ep)
{
	/* Another thread is still enabling it. */
	if (!ep->running)
		return true;
	if (!ep->exiting) {
		ep->exiting = true;
		ep->exit_wait = begin_wait();
		begin_closing(ep);
		weft_triggers_drop_for(ep, WEFT_SIDES);
		/* A socket refuses calls by itself, and may have bytes left to send. */
		ep->tx.enabled &= ep->socket != NULL;
		ep->rx.enabled = ep->posts_simply = false;
		weft_ep_abandon_buffers(ep);
		weft_queue_review_all(ep);
	}
	return step(ep, &ep->exit_wait, may_exit, is_any);
}

void weft_ep_exit(struct weft_ep *ep)
{
	if (ep->exiting)
		end_connections(ep);
}

static bool transmits_to(const struct weft_peer *peer)
{
	return peer->queued_count || peer->open_messages || weft_peer_is_asked(peer);
}

static bool receives_from(const struct weft_peer *peer)
{
	return peer->filling || !weft_list_empty(&peer->amends) || weft_fetch_has_recvs(peer);
}

static bool transmits_nothing(struct weft_ep *ep)
{
	return none(ep, transmits_to);
}

static bool receives_nothing(struct weft_ep *ep)
{
	return none(ep, receives_from);
}

/* A transfer that has begun ends only with its connection. */
static void break_off(struct weft_ep *ep, peer_test_fn *holds)
{
	weft_list_each(node, &ep->all_peers) {
		if (holds(PEER(node)) && weft_peer_up(PEER(node)))
			weft_intake_drain(ep, PEER(node));
		if (holds(PEER(node)) && weft_peer_up(PEER(node)))
			weft_chan_break(PEER(node)->conn.chan, -FI_ECANCELED);
		else if (holds(PEER(node)))
			weft_queue_fail_all(ep, PEER(node), -FI_ECANCELED);
	}
	weft_port_report_broken(&ep->port);
}

/*
 * Spares connections, and with them what their peers have sent, where sends only wait for receives.
 */
static void recall_sends(struct weft_ep *ep)
{
	struct weft_engine *engine = weft_visit(&ep->member);

	weft_list_each(node, &ep->all_peers)
		weft_send_recall_all(ep, PEER(node));
	weft_end_visit(engine);
	linger(&ep, 1, transmits_nothing, is_none);
}

static void unbind(struct weft_ep *ep, struct weft_side *side, uint64_t counted)
{
	if (side->cq && ep->tx.cq != ep->rx.cq)
		weft_wait_detach(&side->cq->wait, ep);
	*side = (struct weft_side){ .allowed = side->allowed };
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (counted & WEFT_CNTR_FLAG(role))
			ep->cntrs[role] = NULL;
	}
}

void weft_ep_stop_side(struct weft_ep *ep, uint64_t side)
{
	const bool tx = side == FI_SEND;
	peer_test_fn *const holds = tx ? transmits_to : receives_from;
	struct weft_engine *engine = weft_visit(&ep->member);

	weft_triggers_drop_for(ep, side);
	if (tx) {
		unbind(ep, &ep->tx, WEFT_TX_COUNTED);
		weft_queue_review_all(ep);
	} else {
		unbind(ep, &ep->rx, WEFT_RX_COUNTED);
		ep->posts_simply = false;
		weft_recv_cancel_all(ep);
		weft_unexpected_decline_offers(ep);
	}
	weft_end_visit(engine);
	linger(&ep, 1, tx ? transmits_nothing : receives_nothing, holds);
	if (tx && !is_bounded())
		recall_sends(ep);
	engine = visit_without_dma(ep, holds);
	log_undelivered(ep, holds);
	break_off(ep, holds);
	weft_end_visit(engine);
}

static bool has_kept_its_word(struct weft_ep *ep)
{
	return !ep->partner ||
	       (weft_socket_finish(ep) && has_answered(ep) && !weft_peer_has_injects(ep->partner) &&
		!weft_send_has_lent(ep->partner) && weft_port_drained(&ep->port));
}

int weft_ep_shut_down(struct weft_ep *ep)
{
	struct weft_engine *engine = weft_visit(&ep->member);
	int ret;

	if (!engine)
		return -FI_EOPBADSTATE;
	weft_end_visit(engine);
	linger(&ep, 1, has_kept_its_word, is_any);
	engine = visit_without_dma(ep, is_any);
	log_undelivered(ep, is_any);
	ret = weft_cm_hang_up(ep);
	weft_socket_review(ep);
	weft_end_visit(engine);
	return ret;
}
