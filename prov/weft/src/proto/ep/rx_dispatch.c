/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/rx_dispatch.h"

#include <errno.h>

#include "proto/ep_types/cm.h"
#include "proto/msg/credit.h"
#include "proto/msg/push.h"
#include "proto/msg/rx_msg.h"
#include "proto/msg/unexpected.h"
#include "proto/rma/response.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rx_request.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

static int handle(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_buffer)
{
	switch (pkt->kind & WEFT_PKT_TYPE) {
	case WEFT_PKT_MSG:
	case WEFT_PKT_PUSH:
	case WEFT_PKT_RTS:
		return weft_rx_msg(ep, peer, pkt, may_buffer);
	case WEFT_PKT_MSG_CONT:
		return weft_rx_msg_cont(ep, peer, pkt);
	case WEFT_PKT_RNDV_DATA:
		return weft_rndv_on_data(ep, peer, pkt);
	case WEFT_PKT_COOP_DONE:
		return weft_rndv_on_coop_done(peer, pkt);
	case WEFT_PKT_CTS:
		return weft_rndv_on_cts(ep, peer, pkt);
	case WEFT_PKT_COOP_REQ:
		return weft_rndv_on_coop_req(ep, peer, pkt);
	case WEFT_PKT_RNDV_CANCEL:
		return weft_unexpected_on_rndv_cancel(ep, peer, pkt);
	case WEFT_PKT_CLOSING:
		weft_unexpected_on_closing(ep, peer);
		return 0;
	case WEFT_PKT_FIN:
		return weft_rndv_on_fin(ep, peer, pkt);
	case WEFT_PKT_CREDIT:
		return weft_credit_on_update(ep, peer, pkt);
	case WEFT_PKT_RMA_REQ:
	case WEFT_PKT_PERSIST_REQ:
		return weft_rma_on_request(ep, peer, pkt);
	case WEFT_PKT_RMA_DATA:
		return weft_rma_on_data(ep, peer, pkt);
	case WEFT_PKT_RMA_RESP:
	case WEFT_PKT_RMA_NAK:
	case WEFT_PKT_READ_RTS:
	case WEFT_PKT_COMMIT_PENDING:
		return weft_rma_on_response(ep, peer, pkt);
	case WEFT_PKT_RMA_RESP_DATA:
		return weft_rma_on_response_data(ep, peer, pkt);
	case WEFT_PKT_COMMIT_DONE:
		return weft_commit_on_done(ep, peer, pkt);
	case WEFT_PKT_RKEY:
		return weft_rkey_on_update(ep, peer, pkt);
	case WEFT_PKT_RKEY_RELEASE:
		return weft_rkey_on_release(ep, peer);
	case WEFT_PKT_RKEY_RELEASED:
		return weft_rkey_on_released(ep, peer);
	case WEFT_PKT_TAGGED_RESP:
		return weft_rma_on_tagged_response(ep, peer, pkt);
	case WEFT_PKT_CONNECT:
	case WEFT_PKT_ACCEPT:
	case WEFT_PKT_REJECT:
		return weft_cm_on_packet(ep, peer, pkt);
	default:
		return -EPROTO;
	}
}

/* Handles a packet that has been peeked at. Returns whether it was consumed. */
static WEFT_NOINLINE bool take_peeked(struct weft_ep *ep, struct weft_chan *chan,
				      struct weft_pkt *pkt, bool may_buffer)
{
	const int ret = handle(ep, weft_peer_of(chan->conn), pkt, may_buffer);

	if (weft_likely(!ret))
		weft_chan_consume(chan, pkt);
	else if (ret == -EPROTO)
		weft_chan_set_error(chan, ret);
	return !ret;
}

/* Handles the channel's next packet, if there is one. Returns whether it was consumed. */
static WEFT_NOINLINE bool take_packet(struct weft_ep *ep, struct weft_chan *chan, bool may_buffer)
{
	struct weft_pkt pkt;

	return weft_likely(!chan->error) && weft_chan_peek(chan, &pkt) &&
	       take_peeked(ep, chan, &pkt, may_buffer);
}

enum {
	MSG = WEFT_PKT_MSG,
	MSG_DATA = MSG | WEFT_PKT_CQ_DATA,
	TAGGED = MSG | WEFT_PKT_TAGGED,
	TAGGED_DATA = TAGGED | WEFT_PKT_CQ_DATA,
};

/* Tries weft_rx_msg_fast() on the ring's next packet. Returns whether the packet was consumed. */
WEFT_INLINE bool take_msg_fast(struct weft_ep *ep, struct weft_chan *chan, struct weft_peer *peer,
			       struct weft_cq *cq)
{
	struct weft_pkt pkt;
	bool taken;

	if (weft_chan_peek_kind(chan, TAGGED, &pkt))
		taken = weft_rx_msg_fast(ep, peer, cq, &pkt, TAGGED);
	else if (weft_chan_peek_kind(chan, TAGGED_DATA, &pkt))
		taken = weft_rx_msg_fast(ep, peer, cq, &pkt, TAGGED_DATA);
	else if (weft_chan_peek_kind(chan, MSG, &pkt))
		taken = weft_rx_msg_fast(ep, peer, cq, &pkt, MSG);
	else if (weft_chan_peek_kind(chan, MSG_DATA, &pkt))
		taken = weft_rx_msg_fast(ep, peer, cq, &pkt, MSG_DATA);
	else
		taken = false;
	if (weft_likely(taken))
		weft_chan_consume_inline(chan, &pkt);
	return taken;
}

WEFT_INLINE bool take_request_fast(struct weft_ep *ep, struct weft_chan *chan,
				   struct weft_peer *peer)
{
	enum {
		WRITE = WEFT_PKT_RMA_REQ,
		READ = WRITE | WEFT_PKT_FETCH,
		ATOMIC = WRITE | WEFT_PKT_ATOMIC,
		FETCH = ATOMIC | WEFT_PKT_FETCH,
	};
	struct weft_pkt pkt;
	bool taken;

	if (weft_chan_peek_kind(chan, WRITE, &pkt))
		taken = weft_rma_on_request_fast(ep, peer, &pkt, WRITE);
	else if (weft_chan_peek_kind(chan, READ, &pkt))
		taken = weft_rma_on_request_fast(ep, peer, &pkt, READ);
	else if (weft_chan_peek_kind(chan, ATOMIC, &pkt))
		taken = weft_rma_on_request_fast(ep, peer, &pkt, ATOMIC);
	else if (weft_chan_peek_kind(chan, FETCH, &pkt))
		taken = weft_rma_on_request_fast(ep, peer, &pkt, FETCH);
	else
		taken = false;
	if (weft_likely(taken))
		weft_chan_consume_inline(chan, &pkt);
	return taken;
}

/*
 * Handles a batch of packets of any type. Once a running fi_cq_read() has a completion, stops at a
 * full array or an unexpected message: the application is likely to post that receive next, which
 * saves buffering the message.
 */
static WEFT_NOINLINE void take_any(struct weft_ep *ep, struct weft_chan *chan, bool completed,
				   bool ping_pong)
{
	static const struct weft_cq no_cq;
	const struct weft_cq *cq = ep->rx.cq ? ep->rx.cq : &no_cq;
	const struct weft_key_table *keys = &ep->pd->keys;
	struct weft_peer *peer = weft_peer_of(chan->conn);

	/*
	 * Keep reading if an RTS is outstanding: its FIN is likely to arrive with the next message.
	 */
	ping_pong &= weft_list_empty(&peer->rndv.rts_sent);
	for (int i = 0; i < WEFT_RX_BATCH && (cq->room || !completed); i++) {
		const size_t room = cq->room;

		if (!take_request_fast(ep, chan, peer) && !take_packet(ep, chan, !completed))
			break;
		completed |= cq->room != room;
		if ((completed && ping_pong) || !weft_chan_ring_pending(chan))
			break;
		weft_chan_prefetch_rx(chan);
		if (weft_unlikely((ep->attr.caps & WEFT_REMOTE) && weft_key_table_is_large(keys)))
			weft_key_table_prefetch(keys,
						weft_get_word(weft_chan_peek_ahead(chan, 3), 1));
	}
	if (peer->rma.acks_to_send && !weft_response_send_acks(peer))
		weft_peer_schedule(ep, peer);
}

static WEFT_NOINLINE void prefetch_match(struct weft_ep *ep, const struct weft_chan *chan)
{
	weft_match_prefetch(weft_ep_match(ep, true), weft_peer_of(chan->conn)->source,
			    weft_get_word(weft_chan_peek_ahead(chan, 1), 0),
			    weft_get_word(weft_chan_peek_ahead(chan, 3), 0));
}

/*
 * In ping-pong traffic, this stops after one message. A second packet is unlikely, and the cache
 * miss of looking for one would delay the application's reply to the first.
 */
void weft_rx_dispatch_ring(struct weft_ep *ep, struct weft_chan *chan)
{
	struct weft_peer *peer = weft_peer_of(chan->conn);
	struct weft_cq *cq = ep->rx.cq;
	const uint32_t replied = weft_chan_track_rx(
		chan, atomic_load_explicit(&ep->group->polls, memory_order_relaxed));
	const bool ping_pong = replied && replied <= weft_ring_lines(WEFT_PIO_MAX);
	uint32_t taken = 0;

	if (weft_unlikely(chan->error))
		return;
	if (weft_likely(cq && cq->room && weft_rx_msg_fast_allowed(ep, peer))) {
		while (take_msg_fast(ep, chan, peer, cq)) {
			if (replied == 1)
				weft_chan_prefetch_tx(chan, true);
			if (ping_pong || ++taken == WEFT_RX_BATCH || !cq->room ||
			    !weft_chan_ring_pending(chan))
				goto release;
			weft_chan_prefetch_rx(chan);
			if (weft_unlikely(weft_match_is_large(weft_ep_match(ep, true))))
				prefetch_match(ep, chan);
		}
	}
	if (replied == 1)
		weft_chan_prefetch_tx(chan, false);
	take_any(ep, chan, taken, ping_pong);
release:
	weft_chan_release(chan);
	if (weft_unlikely(weft_credit_update_due(peer)))
		weft_credit_update_send(ep, peer);
}

static bool is_whole_msg(const struct weft_pkt *pkt)
{
	return (pkt->kind | WEFT_PKT_TAGGED | WEFT_PKT_CQ_DATA) == TAGGED_DATA && !pkt->bounce &&
	       pkt->len >= weft_envelope_len(weft_recv_flags(pkt->kind));
}

/* Handles a batch from a channel without rings, and stops as take_any() does. */
static bool dispatch_ringless(struct weft_ep *ep, struct weft_chan *chan)
{
	static const struct weft_cq unread;
	const struct weft_cq *cq = ep->rx.cq ? ep->rx.cq : &unread;
	struct weft_peer *peer = weft_peer_of(chan->conn);
	const size_t room = cq->room;
	bool seen = false;
	struct weft_pkt pkt;

	for (int i = 0;
	     i < WEFT_RX_BATCH && (cq->room || !room) && !chan->error && weft_chan_peek(chan, &pkt);
	     i++) {
		seen = true;
		if (ep->rx.cq && cq->room && is_whole_msg(&pkt) &&
		    weft_rx_msg_fast_allowed(ep, peer) &&
		    weft_rx_msg_fast(ep, peer, ep->rx.cq, &pkt, pkt.kind))
			weft_chan_consume(chan, &pkt);
		else if (!take_peeked(ep, chan, &pkt, cq->room == room))
			break;
	}
	if (!seen)
		return false;

	if (peer->rma.acks_to_send && !weft_response_send_acks(peer))
		weft_peer_schedule(ep, peer);
	if (weft_credit_update_due(peer))
		weft_credit_update_send(ep, peer);
	return true;
}

bool weft_rx_dispatch(struct weft_ep *ep, struct weft_chan *chan)
{
	bool pending;

	if (!weft_chan_has_rings(chan))
		return dispatch_ringless(ep, chan);
	pending = weft_chan_ring_pending(chan);
	weft_rx_dispatch_ring(ep, chan);
	return pending;
}

void weft_rx_drain(struct weft_ep *ep, struct weft_peer *peer)
{
	for (uint32_t i = 0; i < WEFT_RING_LINES && take_packet(ep, peer->conn.chan, true); i++)
		continue;
}

void weft_rx_drain_stream(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	chan->device->stop_input(chan);
	do
		weft_push_stop_waiting(peer);
	while (take_packet(ep, chan, true));
}
