/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/cm_events.h"

#include "base/log.h"
#include "proto/core/recv_op.h"
#include "proto/core/watch.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_direct.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/undelivered.h"
#include "proto/ep_types/cm.h"

/* The application waits for a listener's packet on an event queue, which polls nothing. */
static void set_awaits_answer(struct weft_ep *ep, bool awaits)
{
	if (awaits == ep->cm.awaits_answer)
		return;
	ep->cm.awaits_answer = awaits;
	ep->group->connecting += awaits ? 1 : -1;
	if (awaits)
		weft_service_schedule(&ep->group->service, 0);
}

void weft_cm_stop_waiting(struct weft_ep *ep)
{
	set_awaits_answer(ep, false);
}

static void end(struct weft_ep *ep)
{
	weft_cm_stop_waiting(ep);
	ep->cm.state = WEFT_CM_ENDED;
	ep->connected_peer = NULL;
	ep->fast_recv_ok = false;
}

int weft_cm_disconnect(struct weft_ep *ep)
{
	const bool connected = ep->cm.state == WEFT_CM_CONNECTED;

	if (ep->cm.state == WEFT_CM_ENDED)
		return 0;
	if (!ep->cm.peer)
		return weft_ep_not_connected(ep);
	weft_peer_disconnect(ep, ep->cm.peer, -FI_ECANCELED, !weft_peer_has_injects(ep->cm.peer));
	end(ep);
	weft_recv_cancel_all(ep);
	if (connected)
		ep->cm.callbacks->ended(ep);
	return 0;
}

static bool is_full(struct weft_transport *transport)
{
	const struct weft_ep *ep = weft_ep_of_transport(transport);

	return ep->peer_hash.count >= ep->cm.backlog;
}

static int on_incoming(struct weft_transport *transport, const struct weft_conn_req *req,
		       struct weft_conn **conn)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);
	struct weft_peer *peer = ep->cm.peer;

	if (ep->cm.state == WEFT_CM_LISTENING && !ep->closing)
		return !is_full(transport) ?
			       weft_rdm_conn_events.conn_request(transport, req, conn) :
			       -FI_EAGAIN;
	/* The accepting endpoint may connect before the listener's ACCEPT has been processed. */
	if (ep->cm.state == WEFT_CM_REQ_SENT || ep->cm.state == WEFT_CM_REP_RECEIVED)
		return -FI_EAGAIN;
	if ((ep->cm.state != WEFT_CM_CONNECTING && ep->cm.state != WEFT_CM_CONNECTED) ||
	    req->from->instance != peer->conn.addr.instance)
		return -FI_ECONNREFUSED;
	*conn = &peer->conn;
	return 0;
}

static void on_up(struct weft_transport *transport, struct weft_conn *conn)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);

	weft_rdm_conn_events.up(transport, conn);
	if (ep->cm.state == WEFT_CM_REQ_SENT && !weft_conn_carried_request(conn)) {
		set_awaits_answer(ep, true);
		weft_cm_send_connect(ep);
	} else if (ep->cm.state == WEFT_CM_REQ_SENT || ep->cm.state == WEFT_CM_CONNECTING) {
		ep->cm.state = WEFT_CM_CONNECTED;
		ep->connected_peer = ep->cm.peer;
		if (!ep->closing)
			ep->cm.callbacks->connected(ep, ep->cm.passive ?
								(struct weft_body){ 0 } :
								weft_cm_kept_data(&ep->cm));
	}
}

static bool on_requested(struct weft_transport *transport, struct weft_conn *conn,
			 struct iovec data)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);

	return ep->cm.state == WEFT_CM_LISTENING &&
	       weft_cm_request(ep, weft_peer_of(conn),
			       (struct weft_body){ data.iov_base, data.iov_len });
}

static void fail(struct weft_ep *ep, int error, const struct weft_body *data)
{
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "no connection with %s: %s\n",
		  weft_addr_text(&ep->cm.peer->conn.addr, text), fi_strerror(-error));
	ep->cm.state = WEFT_CM_FAILED;
	if (!ep->closing)
		ep->cm.callbacks->failed(ep, error, data);
}

/*
 * Handles a disconnect before the data connection is up. After an ACCEPT, connects to the endpoint
 * that it named; otherwise the attempt fails.
 */
static void on_attempt_down(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_cm *cm = &ep->cm;
	struct weft_body data;

	if (weft_peer_up(peer))
		weft_rx_drain(ep, peer);
	weft_peer_disconnect(ep, peer, error, true);
	data = weft_cm_kept_data(cm);
	weft_cm_stop_waiting(ep);
	if (error == -FI_ESHUTDOWN || (error == -FI_ECONNRESET && cm->passive))
		error = -FI_ECONNREFUSED;
	if (cm->state != WEFT_CM_REP_RECEIVED) {
		fail(ep, error, cm->data.rejected ? &data : NULL);
	} else if (!cm->accepted_addr.port) {
		fail(ep, -FI_ECONNREFUSED, &data);
	} else {
		peer->conn.addr = cm->accepted_addr;
		cm->state = WEFT_CM_CONNECTING;
		weft_transport_set_introduced(&ep->transport);
		weft_conn_connect_later(&ep->transport, &peer->conn, 1);
	}
}

static void cancel_receives(struct weft_deferred_cb *cb)
{
	weft_recv_cancel_all(weft_container(cb, struct weft_ep, cm.cancel_recvs));
}

/*
 * Drains all endpoints of the receive CQ, and then defers cancelling the posted receives.
 *
 * A peer with several connections may send on all and then close them. Those messages, and the
 * triggers that they fire, must come before the cancelled receives. This is a deferred callback
 * because polls must not nest.
 */
static void drain_then_cancel(struct weft_deferred_cb *cb)
{
	struct weft_ep *ep = weft_container(cb, struct weft_ep, cm.cancel_recvs);

	if (weft_ep_reports_rx(ep) && ep->rx_owner == ep)
		weft_wait_drain(&ep->rx.cq->wait);
	cb->run = cancel_receives;
	weft_engine_defer(weft_engine_of(&ep->member), cb);
}

static void on_down(struct weft_transport *transport, struct weft_conn *conn, int error)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);
	const enum weft_cm_state state = ep->cm.state;

	if (state != WEFT_CM_LISTENING && state != WEFT_CM_CONNECTED) {
		on_attempt_down(ep, weft_peer_of(conn), error);
		return;
	}
	weft_rdm_conn_events.down(transport, conn, error);
	if (state == WEFT_CM_LISTENING)
		return;
	end(ep);
	ep->cm.cancel_recvs.run = drain_then_cancel;
	/*
	 * Run before due triggers: a receive that one of them posts here would be cancelled at
	 * once.
	 */
	weft_engine_defer_first(weft_engine_of(&ep->member), &ep->cm.cancel_recvs);
	if (!ep->closing)
		ep->cm.callbacks->ended(ep);
}

const struct weft_transport_callbacks weft_cm_conn_events = {
	.conn_request = on_incoming,
	.up = on_up,
	.down = on_down,
	.release_watch = weft_watch_release,
	.renew_watches = weft_watches_renew,
	.continuation = weft_pkt_continuation,
	.body_dest = weft_pkt_body_dest,
	.awaits_peer = weft_conn_awaits_peer,
	.requested = on_requested,
	.is_full = is_full,
};
