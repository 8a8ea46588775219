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
#define CALL_BACK (100 * WEFT_MS)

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
	const size_t head_len = count * WEFT_WORD;
	uint8_t *bytes = weft_chan_reserve(chan, head_len + data.len);

	if (!bytes) {
		weft_chan_break(chan, -FI_ENOMEM);
		return;
	}
	for (size_t i = 0; i < count; i++)
		weft_put_word(bytes, i, words[i]);
	weft_copy(bytes + head_len, data.bytes, data.len);
	weft_chan_commit(chan, kind, head_len + data.len);
	weft_chan_notify(chan);
}

static int begin(struct weft_ep *ep, const struct weft_addr *addr, enum weft_cm_state state)
{
	ep->cm.peer = weft_peer_create(ep, &(struct weft_place){ *addr, 0, &ep->keyring.sole });
	if (!ep->cm.peer)
		return -FI_ENOMEM;
	ep->cm.peer->uses++;
	ep->cm.state = state;
	return 0;
}

int weft_cm_connect(struct weft_ep *ep, const struct weft_addr *listener, struct weft_body data)
{
	const int ret = begin(ep, listener, WEFT_CM_ASKING);

	if (ret)
		return ret;
	keep_data(&ep->cm, data);
	weft_conn_dial(&ep->port, &ep->cm.peer->conn);
	return 0;
}

int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *caller)
{
	const int ret = begin(ep, caller, WEFT_CM_JOINING);

	if (!ret)
		weft_conn_dial_later(&ep->port, &ep->cm.peer->conn, CALL_BACK);
	return ret;
}

static void reply(const struct weft_peer *peer, const struct weft_addr *accepted,
		  struct weft_body data)
{
	if (!weft_peer_up(peer))
		return;
	if (accepted)
		put(peer->conn.chan, WEFT_PKT_ACCEPT,
		    (uint64_t[]){ ntohs(accepted->port), be64toh(accepted->incarnation) }, 2, data);
	else
		put(peer->conn.chan, WEFT_PKT_REJECT, NULL, 0, data);
}

void weft_cm_answer(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data)
{
	reply(peer, accepted, data);
	peer->uses--;
	weft_peer_reap(peer);
}

static void end(struct weft_ep *ep)
{
	ep->cm.state = WEFT_CM_ENDED;
	ep->partner = NULL;
	ep->posts_simply = false;
}

int weft_cm_hang_up(struct weft_ep *ep)
{
	const bool connected = ep->cm.state == WEFT_CM_CONNECTED;

	if (ep->cm.state == WEFT_CM_ENDED)
		return 0;
	if (!ep->cm.peer)
		return weft_cm_refusal(ep);
	weft_contact_end(ep, ep->cm.peer, -FI_ECANCELED, !weft_peer_has_injects(ep->cm.peer));
	end(ep);
	weft_recv_cancel_all(ep);
	if (connected)
		ep->cm.user->ended(ep);
	return 0;
}

int weft_cm_refusal(const struct weft_ep *ep)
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
	if (ep->cm.user->asked(ep, peer, data))
		peer->uses++;
	else
		reply(peer, NULL, (struct weft_body){ 0 });
	return 0;
}

int weft_cm_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const uint16_t type = pkt->kind & WEFT_PKT_TYPE;
	uint64_t port = 0, incarnation = 0;
	struct weft_cm *cm = &ep->cm;

	if (type == WEFT_PKT_ACCEPT &&
	    (!weft_pkt_take(pkt, &port) || !weft_pkt_take(pkt, &incarnation) || !port ||
	     port > UINT16_MAX || !incarnation))
		return -EPROTO;
	if (weft_pkt_body(pkt).len > WEFT_CM_DATA_MAX)
		return -EPROTO;
	if (type == WEFT_PKT_CONNECT)
		return on_connect(ep, peer, weft_pkt_body(pkt));
	if (cm->state != WEFT_CM_ASKING)
		return -EPROTO;
	keep_data(cm, weft_pkt_body(pkt));
	cm->next = peer->conn.addr;
	cm->next.port = htons((uint16_t)port);
	cm->next.incarnation = htobe64(incarnation);
	cm->state = WEFT_CM_ANSWERED;
	weft_chan_break(peer->conn.chan, -FI_ESHUTDOWN);
	return 0;
}

static int on_claim(struct weft_port *port, const struct weft_claim *claim, struct weft_conn **conn)
{
	struct weft_ep *ep = weft_ep_of_port(port);
	struct weft_peer *peer = ep->cm.peer;

	if (ep->cm.state == WEFT_CM_LISTENING && !ep->closing)
		return ep->places.count < ep->cm.backlog ?
			       weft_contact_port_user.claim(port, claim, conn) :
			       -FI_EAGAIN;
	/* This may be the accepting endpoint, ahead of the listener's word. */
	if (ep->cm.state == WEFT_CM_ASKING || ep->cm.state == WEFT_CM_ANSWERED)
		return -FI_EAGAIN;
	if ((ep->cm.state != WEFT_CM_JOINING && ep->cm.state != WEFT_CM_CONNECTED) ||
	    claim->from->incarnation != peer->conn.addr.incarnation)
		return -FI_ECONNREFUSED;
	*conn = &peer->conn;
	return 0;
}

static void on_up(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_ep *ep = weft_ep_of_port(port);

	weft_contact_port_user.up(port, conn);
	if (ep->cm.state == WEFT_CM_ASKING) {
		put(conn->chan, WEFT_PKT_CONNECT, NULL, 0, kept_data(&ep->cm));
	} else if (ep->cm.state == WEFT_CM_JOINING) {
		ep->cm.state = WEFT_CM_CONNECTED;
		ep->partner = ep->cm.peer;
		if (!ep->closing)
			ep->cm.user->connected(ep, kept_data(&ep->cm));
	}
}

static void fail(struct weft_ep *ep, int error, const struct weft_body *data)
{
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "no connection with %s: %s\n",
		  weft_addr_text(&ep->cm.peer->conn.addr, text), fi_strerror(-error));
	ep->cm.state = WEFT_CM_FAILED;
	if (!ep->closing)
		ep->cm.user->failed(ep, error, data);
}

static void on_attempt_down(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_cm *cm = &ep->cm;
	struct weft_body data;

	if (weft_peer_up(peer))
		weft_intake_drain(ep, peer);
	weft_contact_end(ep, peer, error, true);
	data = kept_data(cm);
	if (cm->state != WEFT_CM_ANSWERED) {
		fail(ep, error == -FI_ESHUTDOWN ? -FI_ECONNREFUSED : error, NULL);
	} else if (!cm->next.port) {
		fail(ep, -FI_ECONNREFUSED, &data);
	} else {
		peer->conn.addr = cm->next;
		cm->state = WEFT_CM_JOINING;
		weft_conn_dial_later(&ep->port, &peer->conn, 1);
	}
}

static void cancel_receives(struct weft_errand *errand)
{
	weft_recv_cancel_all(weft_container(errand, struct weft_ep, cm.cancelling));
}

/*
 * A peer with several connections sends on all and then closes them. Those messages go ahead of the
 * cancelled receives, as do the triggers that they set off. It is an errand as polls do not nest.
 */
static void gather_then_cancel(struct weft_errand *errand)
{
	struct weft_ep *ep = weft_container(errand, struct weft_ep, cm.cancelling);

	if (weft_ep_hears(ep) && ep->home == ep)
		weft_wait_gather(&ep->rx.cq->wait);
	errand->run = cancel_receives;
	weft_engine_add_errand(weft_engine_of(&ep->member), errand);
}

static void on_down(struct weft_port *port, struct weft_conn *conn, int error)
{
	struct weft_ep *ep = weft_ep_of_port(port);
	const enum weft_cm_state state = ep->cm.state;

	if (state != WEFT_CM_LISTENING && state != WEFT_CM_CONNECTED) {
		on_attempt_down(ep, weft_peer_of(conn), error);
		return;
	}
	weft_contact_port_user.down(port, conn, error);
	if (state == WEFT_CM_LISTENING)
		return;
	end(ep);
	ep->cm.cancelling.run = gather_then_cancel;
	/* A trigger may be about to post a receive here, which would be cancelled at once. */
	weft_engine_add_first_errand(weft_engine_of(&ep->member), &ep->cm.cancelling);
	if (!ep->closing)
		ep->cm.user->ended(ep);
}

const struct weft_port_user weft_cm_port_user = {
	.claim = on_claim,
	.up = on_up,
	.down = on_down,
};
