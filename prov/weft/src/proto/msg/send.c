/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/send.h"

#include <errno.h>
#include <stdlib.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/core/peer_map.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/dgram.h"
#include "proto/ep_types/mcast.h"
#include "proto/persist/error_latch.h"
#include "proto/rma/rma_op.h"
#include "proto/rndv/xfer.h"

static bool needs_ack(const struct weft_chan *chan, uint64_t flags)
{
	return flags & (FI_DELIVERY_COMPLETE | FI_COMMIT_COMPLETE |
			(chan->commit_delivers ? 0 : FI_TRANSMIT_COMPLETE));
}

static bool is_eager(size_t len, uint64_t flags)
{
	return (len <= weft_params.eager_max && !(flags & FI_MATCH_COMPLETE)) ||
	       (flags & WEFT_OP_EAGER);
}

static bool has_credit(const struct weft_peer *peer, size_t len)
{
	return peer->credit >= weft_msg_cost(len);
}

static bool lies_still(const struct weft_send *send)
{
	return send->iov_count == 1 && !(send->ticket.flags & FI_INJECT) && !send->called_in;
}

struct weft_offer weft_send_expose(const struct weft_ep *ep, struct weft_send *send)
{
	const struct weft_chan *chan = send->peer->conn.chan;
	struct weft_offer offer = { .id = weft_pool_number(&ep->sends, send) };

	if (!lies_still(send))
		return offer;
	if (weft_chan_moves(chan, send->len))
		send->grant = chan->rdma->ops->grant(chan->rdma, send->iov[0], WEFT_GRANT_READ);
	if (send->grant)
		return weft_offer_of_grant(offer.id, send->grant);
	offer.where = chan->dma ? (uintptr_t)send->iov[0].iov_base : 0;
	return offer;
}

static bool is_offered(const struct weft_peer *peer, const struct weft_send *send)
{
	if (send->ticket.flags & WEFT_OP_EAGER)
		return false;
	return !is_eager(send->len, send->ticket.flags) || send->called_in ||
	       (peer->scarce && !has_credit(peer, send->len));
}

/* It could go as a MSG, and completes as soon, but for the wait until the peer polls. */
static bool is_lent(const struct weft_peer *peer, const struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;

	return chan->dma && send->len >= chan->device->dma->min_len &&
	       !(send->ticket.flags & WEFT_OP_EAGER) && is_eager(send->len, send->ticket.flags) &&
	       lies_still(send) && has_credit(peer, send->len) &&
	       (chan->device->dma->invited(chan) || chan->device->dma->preferred(chan, send->len));
}

static uint16_t msg_kind(const struct weft_chan *chan, uint64_t flags)
{
	return weft_kind_of(flags, WEFT_PKT_MSG) | (needs_ack(chan, flags) ? WEFT_PKT_ACK : 0);
}

static void release(struct weft_ep *ep, struct weft_send *send)
{
	weft_hold_release(&send->grant);
	weft_spare_put(&ep->copies, &send->copy);
	send->state = WEFT_SEND_FREE;
	weft_pool_put(&ep->sends, send);
	ep->tx_count--;
}

void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error)
{
	struct weft_peer *peer = send->peer;
	struct weft_loan *loan = send->loan;

	weft_list_remove(&send->turn.link);
	if (loan) {
		release(ep, send);
		loan->lent = NULL;
		loan->ended(ep, peer, loan, error);
		return;
	}
	if (send->state == WEFT_SEND_QUEUED)
		peer->queued_count--;
	else
		peer->open_messages--;
	weft_hold_release(&send->grant);
	weft_report_tx(ep, &send->ticket, error);
	release(ep, send);
}

static bool put_whole(struct weft_peer *peer, const struct weft_op *op)
{
	struct weft_chan *chan = peer->conn.chan;
	const size_t head_len = weft_envelope_len(op->flags);
	uint8_t *head = weft_chan_reserve(chan, head_len + op->len);

	if (!head)
		return false;
	weft_put_envelope(head, op->flags, op->tag, op->data);
	weft_iov_gather(head + head_len, op->iov, op->iov_count);
	weft_chan_commit(chan, msg_kind(chan, op->flags), head_len + op->len);
	weft_chan_notify(chan);
	peer->credit -= weft_msg_cost(op->len);
	return true;
}

static bool put_parts(struct weft_peer *peer, struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;

	while (send->done < send->len) {
		const struct iovec rest = weft_iov_at(send->iov, send->iov_count, send->done);
		uint64_t head[WEFT_HEAD_WORDS];
		uint16_t kind = WEFT_PKT_MORE;
		size_t words = 0;
		ssize_t taken;

		if (!send->done) {
			kind = msg_kind(chan, send->ticket.flags) | WEFT_PKT_LONG;
			words = weft_put_envelope(head, send->ticket.flags, send->tag, send->data);
			weft_put_word(head, words++, send->len);
		}
		taken = weft_chan_put(chan, kind, head, words * WEFT_WORD, rest.iov_base,
				      rest.iov_len);
		if (taken < 0)
			return false;
		if (!send->done)
			peer->credit -= weft_msg_cost(send->len);
		send->done += (size_t)taken;
	}
	return true;
}

static bool put_offer(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send, bool lent)
{
	const uint16_t kind = weft_offer_kind_of(send->ticket.flags);
	struct weft_chan *chan = peer->conn.chan;
	uint8_t *head = weft_chan_reserve(chan, WEFT_HEAD_MAX);
	struct weft_offer offer;
	size_t words;

	if (!head)
		return false;
	offer = weft_send_expose(ep, send);
	words = weft_put_envelope(head, send->ticket.flags, send->tag, send->data);
	weft_put_word(head, words++, send->len);
	weft_put_word(head, words++, weft_offer_id_word(offer));
	weft_put_word(head, words++, offer.where);
	weft_chan_commit(chan, kind | (lent ? WEFT_PKT_LENT : 0), words * WEFT_WORD);
	weft_chan_notify(chan);
	send->lent = lent;
	peer->credit -= lent ? weft_msg_cost(send->len) : 0;
	return true;
}

/* Returns whether all of it has gone. */
static bool put_msg(struct weft_peer *peer, struct weft_send *send)
{
	const struct weft_op whole = {
		.iov = send->iov,
		.iov_count = send->iov_count,
		.len = send->len,
		.tag = send->tag,
		.data = send->data,
		.flags = send->ticket.flags,
	};

	if (send->called_in)
		return weft_note_try(peer, WEFT_PKT_MORE | WEFT_PKT_VOID, NULL, 0);
	if (!send->done && !has_credit(peer, send->len))
		return false;
	return send->len <= WEFT_PIO_BODY_MAX ? put_whole(peer, &whole) : put_parts(peer, send);
}

/* Sends as much of the oldest queued send as fits. Returns its new state. */
static enum weft_send_state advance(struct weft_ep *ep, struct weft_peer *peer,
				    struct weft_send *send)
{
	bool lent;
	int error;

	if (!send->done && !weft_queue_lets_message_go(ep, peer, send->ticket.flags))
		return WEFT_SEND_QUEUED;
	error = send->done ? 0 : weft_commit_verdict(peer, send->ticket.flags);
	if (error) {
		weft_send_complete(ep, send, error);
		return WEFT_SEND_FREE;
	}
	lent = !send->done && is_lent(peer, send);
	if (lent || (!send->done && is_offered(peer, send))) {
		if (!put_offer(ep, peer, send, lent))
			return WEFT_SEND_QUEUED;
		send->state = WEFT_SEND_OFFERED;
	} else if (!put_msg(peer, send)) {
		return WEFT_SEND_QUEUED;
	} else if (needs_ack(peer->conn.chan, send->ticket.flags)) {
		send->state = WEFT_SEND_UNACKED;
	} else {
		weft_chan_promise(peer->conn.chan);
		weft_send_complete(ep, send, 0);
		return WEFT_SEND_FREE;
	}
	peer->queued_count--;
	peer->open_messages++;
	weft_list_move(send->state == WEFT_SEND_OFFERED ? &peer->offered : &peer->unacked,
		       &send->turn.link);
	return send->state;
}

enum weft_advance weft_send_advance(struct weft_ep *ep, struct weft_peer *peer,
				    struct weft_send *send)
{
	const size_t before = send->done;

	if (advance(ep, peer, send) != WEFT_SEND_QUEUED)
		return WEFT_GONE;
	return send->done == before ? WEFT_STUCK : WEFT_PARTLY_GONE;
}

struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op)
{
	struct weft_send *send = weft_pool_get(&ep->sends);

	if (!send)
		return NULL;
	ep->tx_count++;
	send->grant = NULL;
	/* Made now, though it may not be needed: once a part has gone there is no way back. */
	send->copy = NULL;
	if ((op->flags & FI_INJECT) && op->len &&
	    !(send->copy = weft_spare_get(&ep->copies, op->len))) {
		release(ep, send);
		return NULL;
	}
	send->peer = peer;
	send->state = WEFT_SEND_QUEUED;
	send->ticket = weft_op_ticket(op);
	send->loan = NULL;
	send->called_in = false;
	send->lent = false;
	send->announced = false;
	send->tag = op->tag;
	send->data = op->data;
	send->len = op->len;
	send->done = 0;
	send->share = 0;
	send->iov_count = (uint32_t)op->iov_count;
	for (size_t i = 0; i < op->iov_count; i++)
		send->iov[i] = op->iov[i];
	return send;
}

static void copy_payload(struct weft_send *send)
{
	weft_iov_gather(send->copy, send->iov, send->iov_count);
	send->iov[0] = (struct iovec){ send->copy, send->len };
	send->iov_count = 1;
}

static ssize_t send_through_queue(struct weft_ep *ep, struct weft_peer *peer,
				  const struct weft_op *op)
{
	const bool commits = weft_is_fenced_commit(op->flags);
	const bool first = peer->direct && !commits;
	enum weft_send_state state = WEFT_SEND_QUEUED;
	struct weft_send *send;

	if (!weft_queue_has_room(ep, peer, op->flags))
		return -FI_EAGAIN;
	send = weft_send_create(ep, peer, op);
	if (!send)
		return -FI_ENOMEM;
	if (commits && !weft_request_add_barrier(ep, peer)) {
		release(ep, send);
		return -FI_ENOMEM;
	}
	weft_queue_add(peer, &send->turn, false);
	if (first)
		state = advance(ep, peer, send);

	/* Nothing obliges the caller of an inject to poll for it, so it is not left to wait. */
	if (state == WEFT_SEND_QUEUED && (op->flags & FI_INJECT) && !send->done &&
	    weft_peer_up(peer) && !commits) {
		weft_queue_remove(peer, &send->turn);
		release(ep, send);
		return -FI_EAGAIN;
	}
	if (state != WEFT_SEND_FREE && state != WEFT_SEND_UNACKED && send->copy)
		copy_payload(send);
	if (commits && weft_peer_up(peer))
		weft_queue_flush(ep, peer);
	if (state == WEFT_SEND_QUEUED)
		weft_queue_wait(ep, peer);
	return 0;
}

ssize_t weft_send_to(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op)
{
	const struct weft_ticket ticket = weft_op_ticket(op);

	/* A caller that only sends has not read the credit that came back. */
	if (weft_peer_up(peer) && is_eager(op->len, op->flags) && !has_credit(peer, op->len))
		weft_ep_poll(ep);
	if (weft_peer_up(peer) && !peer->direct)
		weft_queue_flush(ep, peer);

	if (!peer->direct || op->len > WEFT_PIO_BODY_MAX || !is_eager(op->len, op->flags) ||
	    !has_credit(peer, op->len) || needs_ack(peer->direct, op->flags) ||
	    (op->flags & FI_FENCE))
		return send_through_queue(ep, peer, op);
	if (!put_whole(peer, op))
		return op->flags & FI_INJECT ? -FI_EAGAIN : send_through_queue(ep, peer, op);
	weft_chan_promise(peer->direct);
	weft_report_tx(ep, &ticket, 0);
	return 0;
}

ssize_t weft_send(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_peer *peer = weft_ep_peer(ep, op->addr);
	int ret = weft_ep_refusal(ep, &ep->tx);

	if (weft_unlikely(!peer || (op->flags & FI_MULTICAST)) && !ret) {
		if (weft_is_for_group(ep, op))
			return weft_group_send(ep, op);
		ret = weft_book_open(ep, op->addr, &peer);
	}
	if (ret)
		return ret;
	if (!weft_ep_cq_has_room(ep) && !(op->flags & WEFT_OP_FIRED))
		return -FI_EAGAIN;
	return ep->attr.kind == WEFT_EP_DGRAM ? weft_datagram_send(ep, peer, op) :
						weft_send_to(ep, peer, op);
}

int weft_send_on_status(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t credit, acks, scarce;

	if (!weft_pkt_take(pkt, &credit) || !weft_pkt_take(pkt, &acks) ||
	    !weft_pkt_take(pkt, &scarce) || credit > WEFT_WINDOW - peer->credit)
		return -EPROTO;
	peer->credit += (uint32_t)credit;
	peer->credit_returned += (uint32_t)credit;
	peer->scarce = scarce;
	for (; acks; acks--) {
		if (weft_list_empty(&peer->unacked))
			return -EPROTO;
		weft_send_complete(ep, weft_send_of(peer->unacked.next), 0);
	}
	return 0;
}

void weft_send_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_list *const lists[] = { &peer->streaming, &peer->helping, &peer->recalling,
					    &peer->offered, &peer->unacked };

	for (size_t i = 0; i < WEFT_COUNT(lists); i++) {
		weft_list_each(node, lists[i])
			weft_send_complete(ep, weft_send_of(node), error);
	}
}

static bool send_is_lent(const struct weft_list *node, const void *unused)
{
	return weft_send_of(node)->lent;
}

bool weft_send_has_lent(const struct weft_peer *peer)
{
	return weft_list_search(&peer->offered, send_is_lent, NULL) ||
	       weft_list_search(&peer->streaming, send_is_lent, NULL);
}

static bool recallable(const struct weft_list *node, const void *context)
{
	const struct weft_send *send = weft_send_of(node);

	return send->ticket.context == context && !send->done;
}

static void recall(struct weft_ep *ep, struct weft_send *send)
{
	send->state = WEFT_SEND_RECALLING;
	weft_list_move(&send->peer->recalling, &send->turn.link);
	weft_peer_keep_busy(ep, send->peer);
}

void weft_send_recall_all(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->offered) {
		struct weft_send *send = weft_send_of(node);

		/* The loan of an RMA payload has no flags, and the peer knows no offer of it. */
		if (send->ticket.flags && !weft_is_inject(send->ticket.flags) && !send->done)
			recall(ep, send);
	}
}

void weft_send_cancel(struct weft_ep *ep, const void *context)
{
	weft_list_each(link, &ep->all_peers) {
		struct weft_peer *peer = weft_container(link, struct weft_peer, link);
		struct weft_list *node;

		if (weft_queue_cancel(ep, peer, context))
			return;
		node = weft_list_search(&peer->offered, recallable, context);
		if (node) {
			recall(ep, weft_send_of(node));
			return;
		}
	}
}
