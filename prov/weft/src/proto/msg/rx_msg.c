/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/rx_msg.h"

#include <errno.h>

#include "proto/msg/unexpected.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/rndv_recv.h"

static bool take_envelope(struct weft_pkt *pkt, struct weft_envelope *msg, struct weft_offer *offer)
{
	const bool offered = (pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_OFFER;
	uint64_t len;

	if (!weft_pkt_take(pkt, &msg->tag) ||
	    ((pkt->kind & WEFT_PKT_DATA) && !weft_pkt_take(pkt, &msg->data)))
		return false;
	if (!offered && !(pkt->kind & WEFT_PKT_LONG))
		len = weft_pkt_body(pkt).len;
	else if (!weft_pkt_take(pkt, &len))
		return false;
	msg->len = len;
	if (!offered)
		return !(pkt->kind & WEFT_PKT_ATOMIC) && len <= WEFT_EAGER_LIMIT &&
		       len >= weft_pkt_body(pkt).len;
	return weft_pkt_take_offer(pkt, offer) && len <= WEFT_MSG_MAX &&
	       (!(pkt->kind & WEFT_PKT_ATOMIC) ||
		((pkt->kind & WEFT_PKT_TAGGED) &&
		 weft_atomic_sane(pkt->kind, weft_how_atomic(offer->where), len)));
}

/* A tagged atomic can read a receive's buffer, so the endpoint must have asked to be a target. */
static bool is_unwelcome(const struct weft_ep *ep, uint16_t kind, const struct weft_offer *offer)
{
	return (kind & WEFT_PKT_ATOMIC) &&
	       !weft_ep_serves(ep, kind, weft_rights_for(kind, weft_how_atomic(offer->where)));
}

static bool can_be_lent(const struct weft_envelope *msg)
{
	const struct weft_dma_ops *dma = msg->peer->conn.chan->device->dma;

	return dma && msg->len >= dma->min_len && msg->len <= WEFT_EAGER_LIMIT &&
	       !(msg->kind & WEFT_PKT_ATOMIC);
}

static bool is_out_of_place(const struct weft_ep *ep, const struct weft_envelope *msg, bool offered)
{
	if (weft_is_lent_offer(msg->kind) && !can_be_lent(msg))
		return true;
	if (offered && (msg->kind & WEFT_PKT_INJECTED) &&
	    (msg->len > WEFT_INJECT_MAX || (msg->kind & (WEFT_PKT_LENT | WEFT_PKT_FETCH))))
		return true;
	if (ep->attr.kind == WEFT_EP_DGRAM)
		return offered || msg->len > WEFT_DGRAM_MAX;
	return weft_ep_is_unconnected(ep);
}

/* A shared receive is not for an endpoint that could not report it. */
static struct weft_posted *find_receive(struct weft_ep *ep, const struct weft_envelope *msg)
{
	if (weft_unlikely(!weft_ep_hears(ep)))
		return NULL;
	return weft_match_first_posted(weft_ep_match(ep->home, msg->kind & WEFT_PKT_TAGGED),
				       msg->peer->source, msg->tag);
}

static void fill(struct weft_ep *ep, struct weft_peer *peer, struct weft_recv *recv,
		 struct weft_body body)
{
	weft_recv_place(recv, body);
	peer->filling = recv->done < recv->msg.len ? recv : NULL;
	if (!peer->filling)
		weft_recv_complete(ep, recv, 0);
}

static void expect(struct weft_peer *peer, size_t missing)
{
	peer->missing = (uint32_t)missing;
	peer->acks += !missing && peer->ack_when_filled;
}

int weft_arrive(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_keep)
{
	const bool offered = (pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_OFFER;
	struct weft_envelope msg = { .peer = peer, .kind = pkt->kind };
	struct weft_offer offer = { 0 };
	struct weft_posted *posted;
	struct weft_body body;

	if (peer->missing || !take_envelope(pkt, &msg, &offer) ||
	    is_out_of_place(ep, &msg, offered))
		return -EPROTO;
	if (is_unwelcome(ep, pkt->kind, &offer)) {
		weft_note_done(ep, peer, offer.id, WEFT_REFUSED_NO_CAPS);
		return 0;
	}
	body = weft_pkt_body(pkt);
	posted = find_receive(ep, &msg);

	if (posted) {
		struct weft_recv *recv =
			weft_recv_take(ep, weft_container(posted, struct weft_recv, posted), &msg);

		if (!recv)
			return -FI_ENOMEM;
		if (weft_is_lent_offer(pkt->kind)) {
			peer->owed += weft_msg_cost(msg.len);
			weft_fetch_lent(ep, recv, &offer);
			return 0;
		}
		if (offered) {
			weft_fetch_start(ep, recv, &offer);
			return 0;
		}
		fill(ep, peer, recv, body);
		peer->owed += weft_msg_cost(msg.len);
	} else if (!may_keep) {
		return -FI_EAGAIN;
	} else {
		const int ret = offered ? weft_unexpected_keep_offer(ep, &msg, &offer) :
					  weft_unexpected_keep(ep, &msg, body);

		if (ret || offered)
			return ret;
	}
	peer->ack_when_filled = pkt->kind & WEFT_PKT_ACK;
	expect(peer, msg.len - body.len);
	return 0;
}

int weft_arrive_alone(struct weft_ep *ep, const struct weft_envelope *msg, struct weft_body body,
		      bool may_keep)
{
	struct weft_posted *posted = find_receive(ep, msg);
	struct weft_recv *recv;

	if (!posted) {
		/* It was sent without credit, so none goes back. */
		const uint32_t owed = msg->peer->owed;
		const int ret = may_keep ? weft_unexpected_keep(ep, msg, body) : -FI_EAGAIN;

		msg->peer->owed = owed;
		return ret;
	}
	recv = weft_recv_take(ep, weft_container(posted, struct weft_recv, posted), msg);
	if (!recv)
		return -FI_ENOMEM;
	weft_recv_place(recv, body);
	weft_recv_complete(ep, recv, 0);
	return 0;
}

/* The sender is exiting, and no longer has the rest of the message. */
static int abort_partial(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!peer->missing)
		return -EPROTO;
	if (peer->filling)
		weft_recv_complete(ep, peer->filling, -FI_ECONNRESET);
	else if (peer->keeping)
		weft_unexpected_lose_partial(peer);
	peer->filling = NULL;
	expect(peer, 0);
	return 0;
}

int weft_arrive_more(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);

	if (pkt->kind & WEFT_PKT_VOID)
		return abort_partial(ep, peer);
	if (!body.len || body.len > peer->missing)
		return -EPROTO;
	if (peer->filling)
		fill(ep, peer, peer->filling, body);
	else if (peer->keeping)
		weft_unexpected_add(peer, body);
	expect(peer, peer->missing - body.len);
	return 0;
}
