/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/cm.h"

#include <errno.h>

#include "base/log.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/undelivered.h"
#include "proto/msg/recv.h"

/* How long an accepting endpoint leaves it to the caller. */
#define CONNECT_BACK_DELAY (100 * WEFT_MS)

static struct weft_body kept_data(const struct weft_cm *cm)
{
	return (struct weft_body){ cm->data, cm->data_len };
}

static void keep_data(struct weft_cm *cm, struct weft_body data)
{
	weft_copy(cm->data, data.bytes, data.len);
	cm->data_len = data.len;
}

/* The channel has carried nothing yet, so only memory can be short. */
static void put(struct weft_chan *chan, uint16_t kind, const uint64_t *words, size_t count,
		struct weft_body data)
{
	const size_t hdr_len = count * WEFT_WORD;
	uint8_t *bytes = weft_chan_reserve(chan, hdr_len + data.len);

	if (!bytes) {
		weft_chan_set_error(chan, -FI_ENOMEM);
		return;
	}
	for (size_t i = 0; i < count; i++)
		weft_put_word(bytes, i, words[i]);
	weft_copy(bytes + hdr_len, data.bytes, data.len);
	weft_chan_commit(chan, kind, hdr_len + data.len);
	weft_chan_notify(chan);
}

static int begin(struct weft_ep *ep, const struct weft_addr *addr, enum weft_cm_state state)
{
	ep->cm.peer = weft_peer_create(ep, &(struct weft_peer_key){ *addr, 0, &ep->keyring.sole });
	if (!ep->cm.peer)
		return -FI_ENOMEM;
	ep->cm.peer->uses++;
	ep->cm.state = state;
	return 0;
}

int weft_cm_connect(struct weft_ep *ep, const struct weft_addr *listener, struct weft_body data)
{
	const int ret = begin(ep, listener, WEFT_CM_REQ_SENT);

	if (ret)
		return ret;
	keep_data(&ep->cm, data);
	weft_conn_connect(&ep->transport, &ep->cm.peer->conn);
	return 0;
}

int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *active)
{
	const int ret = begin(ep, active, WEFT_CM_CONNECTING);

	if (!ret)
		weft_conn_connect_later(&ep->transport, &ep->cm.peer->conn, CONNECT_BACK_DELAY);
	return ret;
}

static void reply(const struct weft_peer *peer, const struct weft_addr *accepted,
		  struct weft_body data)
{
	if (!weft_peer_up(peer))
		return;
	if (accepted)
		put(peer->conn.chan, WEFT_PKT_ACCEPT,
		    (uint64_t[]){ ntohs(accepted->port), be64toh(accepted->instance) }, 2, data);
	else
		put(peer->conn.chan, WEFT_PKT_REJECT, NULL, 0, data);
}

void weft_cm_reply(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data)
{
	reply(peer, accepted, data);
	peer->uses--;
	weft_peer_free_if_idle(peer);
}

static void end(struct weft_ep *ep)
{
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

int weft_ep_not_connected(const struct weft_ep *ep)
{
	const bool over = ep->cm.state > WEFT_CM_CONNECTED;

	weft_warn(EP_DATA, "the endpoint is %s connected\n", over ? "no longer" : "not yet");
	return over ? -FI_ENOTCONN : -FI_EOPBADSTATE;
}

static int on_connect(struct weft_ep *ep, struct weft_peer *peer, struct weft_body data)
{
	/* A connection asks once. */
	if (ep->cm.state != WEFT_CM_LISTENING || peer->dialled || peer->uses)
		return -EPROTO;
	peer->dialled = true;
	if (ep->cm.callbacks->requested(ep, peer, data))
		peer->uses++;
	else
		reply(peer, NULL, (struct weft_body){ 0 });
	return 0;
}

int weft_cm_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const uint16_t type = pkt->kind & WEFT_PKT_TYPE;
	uint64_t port = 0, instance = 0;
	struct weft_cm *cm = &ep->cm;

	if (type == WEFT_PKT_ACCEPT &&
	    (!weft_pkt_take(pkt, &port) || !weft_pkt_take(pkt, &instance) || !port ||
	     port > UINT16_MAX || !instance))
		return -EPROTO;
	if (weft_pkt_body(pkt).len > WEFT_CM_DATA_MAX)
		return -EPROTO;
	if (type == WEFT_PKT_CONNECT)
		return on_connect(ep, peer, weft_pkt_body(pkt));
	if (cm->state != WEFT_CM_REQ_SENT)
		return -EPROTO;
	keep_data(cm, weft_pkt_body(pkt));
	cm->accepted_addr = peer->conn.addr;
	cm->accepted_addr.port = htons((uint16_t)port);
	cm->accepted_addr.instance = htobe64(instance);
	cm->state = WEFT_CM_REP_RECEIVED;
	weft_chan_set_error(peer->conn.chan, -FI_ESHUTDOWN);
	return 0;
}

static int on_incoming(struct weft_transport *transport, const struct weft_conn_req *req,
		       struct weft_conn **conn)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);
	struct weft_peer *peer = ep->cm.peer;

	if (ep->cm.state == WEFT_CM_LISTENING && !ep->closing)
		return ep->peer_hash.count < ep->cm.backlog ?
			       weft_rdm_conn_events.conn_request(transport, req, conn) :
			       -FI_EAGAIN;
	/* This may be the accepting endpoint, ahead of the listener's word. */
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
	if (ep->cm.state == WEFT_CM_REQ_SENT) {
		put(conn->chan, WEFT_PKT_CONNECT, NULL, 0, kept_data(&ep->cm));
	} else if (ep->cm.state == WEFT_CM_CONNECTING) {
		ep->cm.state = WEFT_CM_CONNECTED;
		ep->connected_peer = ep->cm.peer;
		if (!ep->closing)
			ep->cm.callbacks->connected(ep, kept_data(&ep->cm));
	}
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

static void on_attempt_down(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_cm *cm = &ep->cm;
	struct weft_body data;

	if (weft_peer_up(peer))
		weft_rx_drain(ep, peer);
	weft_peer_disconnect(ep, peer, error, true);
	data = kept_data(cm);
	if (cm->state != WEFT_CM_REP_RECEIVED) {
		fail(ep, error == -FI_ESHUTDOWN ? -FI_ECONNREFUSED : error, NULL);
	} else if (!cm->accepted_addr.port) {
		fail(ep, -FI_ECONNREFUSED, &data);
	} else {
		peer->conn.addr = cm->accepted_addr;
		cm->state = WEFT_CM_CONNECTING;
		weft_conn_connect_later(&ep->transport, &peer->conn, 1);
	}
}

static void cancel_receives(struct weft_deferred_cb *cb)
{
	weft_recv_cancel_all(weft_container(cb, struct weft_ep, cm.cancel_recvs));
}

/*
 * A peer with several connections sends on all and then closes them. Those messages go ahead of the
 * cancelled receives, as do the triggers that they set off. It is an errand as polls do not nest.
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
	/* A trigger may be about to post a receive here, which would be cancelled at once. */
	weft_engine_defer_first(weft_engine_of(&ep->member), &ep->cm.cancel_recvs);
	if (!ep->closing)
		ep->cm.callbacks->ended(ep);
}

const struct weft_transport_callbacks weft_cm_conn_events = {
	.conn_request = on_incoming,
	.up = on_up,
	.down = on_down,
};
