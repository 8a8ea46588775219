/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/cm.h"

#include <errno.h>

/*
 * How long an accepting endpoint waits for the active side before it connects to that side itself.
 */
#define CONNECT_BACK_DELAY (100 * WEFT_MS)

static struct iovec iov_of(struct weft_body data)
{
	return (struct iovec){ (void *)data.bytes, data.len };
}

static void keep_data(struct weft_cm *cm, struct weft_body data)
{
	weft_private_data_set(&cm->data, iov_of(data));
}

/*
 * Sends the first packet on a channel. The channel is empty, so only a lack of memory can fail
 * this.
 */
static void send_cm_pkt(struct weft_chan *chan, uint16_t kind, const uint64_t *words, size_t count,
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
	ep->cm.peer->id.av_refs++;
	ep->cm.state = state;
	ep->cm.passive = state == WEFT_CM_CONNECTING;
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

void weft_cm_send_connect(const struct weft_ep *ep)
{
	send_cm_pkt(ep->cm.peer->conn.chan, WEFT_PKT_CONNECT, NULL, 0, weft_cm_kept_data(&ep->cm));
}

int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *active)
{
	const int ret = begin(ep, active, WEFT_CM_CONNECTING);

	if (!ret)
		weft_conn_connect_later(&ep->transport, &ep->cm.peer->conn, CONNECT_BACK_DELAY);
	return ret;
}

int weft_cm_accept(struct weft_ep *ep, struct weft_request *request, struct weft_body data)
{
	const int ret = begin(ep, &request->addr, WEFT_CM_CONNECTING);

	if (ret) {
		weft_request_drop(request);
		return ret;
	}
	keep_data(&ep->cm, data);
	weft_request_accept(&ep->cm.peer->conn, request);
	return 0;
}

static void reply(const struct weft_peer *peer, const struct weft_addr *accepted,
		  struct weft_body data)
{
	if (!weft_peer_up(peer))
		return;
	if (accepted)
		send_cm_pkt(peer->conn.chan, WEFT_PKT_ACCEPT,
			    (uint64_t[]){ ntohs(accepted->port), be64toh(accepted->instance) }, 2,
			    data);
	else
		send_cm_pkt(peer->conn.chan, WEFT_PKT_REJECT, NULL, 0, data);
}

static void end_request(struct weft_peer *peer)
{
	peer->id.av_refs--;
	weft_peer_free_if_idle(peer);
}

void weft_cm_reply(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data)
{
	if (!accepted)
		weft_request_reject(&peer->conn, iov_of(data));
	reply(peer, accepted, data);
	end_request(peer);
}

struct weft_request weft_cm_take(struct weft_peer *peer)
{
	const struct weft_request request = weft_request_take(&peer->conn);

	end_request(peer);
	return request;
}

bool weft_cm_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_body data)
{
	if (peer->cm_requested)
		return false;
	peer->cm_requested = true;
	if (!ep->cm.callbacks->requested(ep, peer, data))
		return false;
	peer->id.av_refs++;
	return true;
}

static int on_connect(struct weft_ep *ep, struct weft_peer *peer, struct weft_body data)
{
	/* Each connection to a listener may send only one CONNECT. */
	if (ep->cm.state != WEFT_CM_LISTENING || peer->cm_requested)
		return -EPROTO;
	if (!weft_cm_request(ep, peer, data))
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
	if (weft_pkt_body(pkt).len > WEFT_PRIVATE_DATA_MAX)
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
