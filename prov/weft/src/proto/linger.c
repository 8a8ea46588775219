/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/linger.h"

#include <inttypes.h>
#include <poll.h>

#include "base/clock.h"
#include "base/log.h"
#include "proto/contact.h"
#include "proto/fetch.h"
#include "proto/progress.h"
#include "proto/send.h"
#include "proto/socket.h"
#include "proto/trigger.h"
#include "proto/unexpected.h"

#define PEER(node) weft_container(node, struct weft_peer, link)
/* While others drive the endpoint too, they may take the event that we wait for. */
#define SHARED_NAP_MS 1

uint64_t weft_linger_deadline(void)
{
	return weft_now() +
	       (weft_params.linger_ms == WEFT_PARAM_UNSET ? 2000 : weft_params.linger_ms) * WEFT_MS;
}

/* The engine is visited, and may be another on return. */
static struct weft_engine *linger(struct weft_ep *ep, bool (*done)(struct weft_ep *),
				  uint64_t deadline)
{
	struct pollfd fds[] = { { .fd = ep->port.control_fd, .events = POLLIN },
				{ .fd = ep->port.data_fd, .events = POLLIN } };
	struct weft_engine *engine = weft_engine_of(&ep->member);

	while (!done(ep)) {
		const int nap = ep->closing ? weft_timeout_ms(deadline) : SHARED_NAP_MS;

		weft_port_control(&ep->port);
		weft_ep_catch_up(ep);
		if (done(ep) || weft_now() >= deadline)
			break;
		weft_end_visit(engine);
		poll(fds, WEFT_COUNT(fds), nap);
		engine = weft_visit(&ep->member);
	}
	return engine;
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
		weft_warn(EP_CTRL,
			  "closing with %u operations unfinished after FI_WEFT_LINGER_MS=%zu\n",
			  ep->tx_count, weft_params.linger_ms);
	if (ep->requests_seen)
		weft_info(EP_CTRL,
			  "peers asked for %" PRIu64 " reads and writes, and %" PRIu64 " atomics\n",
			  ep->requests_seen - ep->atomics_seen, ep->atomics_seen);
}

void weft_ep_stop(struct weft_ep *ep, uint64_t deadline)
{
	struct weft_engine *engine;

	if (ep->running)
		weft_service_leave(&ep->service);
	weft_visit(&ep->member);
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
	engine = linger(ep, owes_nothing, deadline);
	log_last_words(ep);
	ep->running = ep->tx.enabled = ep->rx.enabled = false;
	weft_contacts_end(ep);
	if (ep->home != ep) {
		weft_unexpected_drop_from(ep);
		weft_peers_leave_home(ep);
	}
	weft_end_visit(engine);
}

static bool transmits_to(const struct weft_peer *peer)
{
	return peer->queued_count || peer->open_messages || weft_peer_is_asked(peer);
}

static bool receives_from(const struct weft_peer *peer)
{
	return peer->filling || !weft_list_empty(&peer->amends) || weft_fetch_has_recvs(peer);
}

static bool none(const struct weft_ep *ep, bool (*holds)(const struct weft_peer *))
{
	weft_list_each(node, &ep->all_peers) {
		if (holds(PEER(node)))
			return false;
	}
	return true;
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
static void break_off(struct weft_ep *ep, bool (*holds)(const struct weft_peer *))
{
	weft_list_each(node, &ep->all_peers) {
		if (holds(PEER(node)) && weft_peer_up(PEER(node)))
			weft_chan_break(PEER(node)->conn.chan, -FI_ECANCELED);
		else if (holds(PEER(node)))
			weft_queue_fail_all(ep, PEER(node), -FI_ECANCELED);
	}
	weft_port_report_broken(&ep->port);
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
	struct weft_engine *engine;

	weft_visit(&ep->member);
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
	engine = linger(ep, tx ? transmits_nothing : receives_nothing, weft_linger_deadline());
	break_off(ep, tx ? transmits_to : receives_from);
	weft_end_visit(engine);
}

static bool has_kept_its_word(struct weft_ep *ep)
{
	return !ep->partner ||
	       (weft_socket_finish(ep) && has_answered(ep) &&
		!weft_send_has_promised(ep->partner) && weft_port_drained(&ep->port));
}

int weft_ep_shut_down(struct weft_ep *ep)
{
	struct weft_engine *engine;
	int ret;

	if (!weft_visit(&ep->member))
		return -FI_EOPBADSTATE;
	engine = linger(ep, has_kept_its_word, weft_linger_deadline());
	ret = weft_cm_hang_up(ep);
	weft_socket_review(ep);
	weft_end_visit(engine);
	return ret;
}
