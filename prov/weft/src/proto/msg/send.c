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

static bool is_exposable(const struct weft_send *send)
{
	return send->iov_count == 1 && !(send->comp.flags & FI_INJECT) && !send->revoked;
}

struct weft_rndv_desc weft_rndv_expose(const struct weft_ep *ep, struct weft_send *send)
{
	const struct weft_chan *chan = send->peer->conn.chan;
	struct weft_rndv_desc desc = { .id = weft_pool_index(&ep->sends, send) };

	if (!is_exposable(send))
		return desc;
	if (weft_chan_prefers_rdma(chan, send->len))
		send->mr = chan->rdma->ops->reg_mr(chan->rdma, send->iov[0], WEFT_RDMA_ACCESS_READ);
	if (send->mr)
		return weft_rndv_desc_of_mr(desc.id, send->mr);
	desc.addr = chan->cma ? (uintptr_t)send->iov[0].iov_base : 0;
	return desc;
}

static bool needs_rndv(const struct weft_peer *peer, const struct weft_send *send)
{
	if (send->comp.flags & WEFT_OP_EAGER)
		return false;
	return !is_eager(send->len, send->comp.flags) || send->revoked ||
	       (peer->scarce && !has_credit(peer, send->len));
}

/* It could go as a MSG, and completes as soon, but for the wait until the peer polls. */
static bool use_single_copy(const struct weft_peer *peer, const struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;

	return chan->cma && send->len >= chan->device->cma->min_len &&
	       !(send->comp.flags & WEFT_OP_EAGER) && is_eager(send->len, send->comp.flags) &&
	       is_exposable(send) && has_credit(peer, send->len) &&
	       (chan->device->cma->peer_prefers_read(chan) ||
		chan->device->cma->preferred(chan, send->len));
}

static uint16_t msg_kind(const struct weft_chan *chan, uint64_t flags)
{
	return weft_msg_kind(flags, WEFT_PKT_MSG) | (needs_ack(chan, flags) ? WEFT_PKT_ACK_REQ : 0);
}

static void release(struct weft_ep *ep, struct weft_send *send)
{
	weft_rdma_handle_release(&send->mr);
	weft_buf_cache_put(&ep->inject_bufs, &send->inject_buf);
	send->state = WEFT_SEND_FREE;
	weft_pool_put(&ep->sends, send);
	ep->tx_count--;
}

void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error)
{
	struct weft_peer *peer = send->peer;
	struct weft_rndv_xfer *xfer = send->xfer;

	weft_list_remove(&send->txq.entry);
	if (xfer) {
		release(ep, send);
		xfer->send = NULL;
		xfer->done(ep, peer, xfer, error);
		return;
	}
	if (send->state == WEFT_SEND_QUEUED)
		peer->queued_count--;
	else
		peer->open_messages--;
	weft_rdma_handle_release(&send->mr);
	weft_complete_tx(ep, &send->comp, error);
	release(ep, send);
}

static bool put_whole(struct weft_peer *peer, const struct weft_op *op)
{
	struct weft_chan *chan = peer->conn.chan;
	const size_t hdr_len = weft_envelope_len(op->flags);
	uint8_t *hdr = weft_chan_reserve(chan, hdr_len + op->len);

	if (!hdr)
		return false;
	weft_put_envelope(hdr, op->flags, op->tag, op->data);
	weft_iov_gather(hdr + hdr_len, op->iov, op->iov_count);
	weft_chan_commit(chan, msg_kind(chan, op->flags), hdr_len + op->len);
	weft_chan_notify(chan);
	peer->credit -= weft_msg_cost(op->len);
	return true;
}

static bool put_fragments(struct weft_peer *peer, struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;

	while (send->done < send->len) {
		const struct iovec rest = weft_iov_at(send->iov, send->iov_count, send->done);
		uint64_t hdr[WEFT_HDR_WORDS];
		uint16_t kind = WEFT_PKT_MSG_CONT;
		size_t words = 0;
		ssize_t taken;

		if (!send->done) {
			kind = msg_kind(chan, send->comp.flags) | WEFT_PKT_LONG;
			words = weft_put_envelope(hdr, send->comp.flags, send->tag, send->data);
			weft_put_word(hdr, words++, send->len);
		}
		taken = weft_chan_put(chan, kind, hdr, words * WEFT_WORD, rest.iov_base,
				      rest.iov_len);
		if (taken < 0)
			return false;
		if (!send->done)
			peer->credit -= weft_msg_cost(send->len);
		send->done += (size_t)taken;
	}
	return true;
}

static bool put_rts(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send,
		    bool single_copy)
{
	const uint16_t kind = weft_rts_kind(send->comp.flags);
	struct weft_chan *chan = peer->conn.chan;
	uint8_t *hdr = weft_chan_reserve(chan, WEFT_PKT_HDR_MAX);
	struct weft_rndv_desc desc;
	size_t words;

	if (!hdr)
		return false;
	desc = weft_rndv_expose(ep, send);
	words = weft_put_envelope(hdr, send->comp.flags, send->tag, send->data);
	weft_put_word(hdr, words++, send->len);
	weft_put_word(hdr, words++, weft_rndv_desc_id_word(desc));
	weft_put_word(hdr, words++, desc.addr);
	weft_chan_commit(chan, kind | (single_copy ? WEFT_PKT_SINGLE_COPY : 0), words * WEFT_WORD);
	weft_chan_notify(chan);
	send->single_copy = single_copy;
	peer->credit -= single_copy ? weft_msg_cost(send->len) : 0;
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
		.flags = send->comp.flags,
	};

	if (send->revoked)
		return weft_ctrl_try_send(peer, WEFT_PKT_MSG_CONT | WEFT_PKT_ABORT, NULL, 0);
	if (!send->done && !has_credit(peer, send->len))
		return false;
	return send->len <= WEFT_PIO_BODY_MAX ? put_whole(peer, &whole) : put_fragments(peer, send);
}

/* Sends as much of the oldest queued send as fits. Returns its new state. */
static enum weft_send_state advance(struct weft_ep *ep, struct weft_peer *peer,
				    struct weft_send *send)
{
	bool single_copy;
	int error;

	if (!send->done && !weft_txq_msg_may_start(ep, peer, send->comp.flags))
		return WEFT_SEND_QUEUED;
	error = send->done ? 0 : weft_latch_check_fence(peer, send->comp.flags);
	if (error) {
		weft_send_complete(ep, send, error);
		return WEFT_SEND_FREE;
	}
	single_copy = !send->done && use_single_copy(peer, send);
	if (single_copy || (!send->done && needs_rndv(peer, send))) {
		if (!put_rts(ep, peer, send, single_copy))
			return WEFT_SEND_QUEUED;
		send->state = WEFT_SEND_RTS_SENT;
	} else if (!put_msg(peer, send)) {
		return WEFT_SEND_QUEUED;
	} else if (needs_ack(peer->conn.chan, send->comp.flags)) {
		send->state = WEFT_SEND_UNACKED;
	} else {
		weft_chan_mark_completed(peer->conn.chan);
		weft_send_complete(ep, send, 0);
		return WEFT_SEND_FREE;
	}
	peer->queued_count--;
	peer->open_messages++;
	weft_list_move(send->state == WEFT_SEND_RTS_SENT ? &peer->offered : &peer->unacked,
		       &send->txq.entry);
	return send->state;
}

enum weft_tx_result weft_send_advance(struct weft_ep *ep, struct weft_peer *peer,
				      struct weft_send *send)
{
	const size_t before = send->done;

	if (advance(ep, peer, send) != WEFT_SEND_QUEUED)
		return WEFT_TX_SENT;
	return send->done == before ? WEFT_TX_BLOCKED : WEFT_TX_PARTIAL;
}

struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op)
{
	struct weft_send *send = weft_pool_get(&ep->sends);

	if (!send)
		return NULL;
	ep->tx_count++;
	send->mr = NULL;
	/* Made now, though it may not be needed: once a part has gone there is no way back. */
	send->inject_buf = NULL;
	if ((op->flags & FI_INJECT) && op->len &&
	    !(send->inject_buf = weft_buf_cache_get(&ep->inject_bufs, op->len))) {
		release(ep, send);
		return NULL;
	}
	send->peer = peer;
	send->state = WEFT_SEND_QUEUED;
	send->comp = weft_op_comp_info(op);
	send->xfer = NULL;
	send->revoked = false;
	send->single_copy = false;
	send->closing_sent = false;
	send->tag = op->tag;
	send->data = op->data;
	send->len = op->len;
	send->done = 0;
	send->coop = 0;
	send->iov_count = (uint32_t)op->iov_count;
	for (size_t i = 0; i < op->iov_count; i++)
		send->iov[i] = op->iov[i];
	return send;
}

static void copy_payload(struct weft_send *send)
{
	weft_iov_gather(send->inject_buf, send->iov, send->iov_count);
	send->iov[0] = (struct iovec){ send->inject_buf, send->len };
	send->iov_count = 1;
}

static ssize_t send_through_queue(struct weft_ep *ep, struct weft_peer *peer,
				  const struct weft_op *op)
{
	const bool commits = weft_is_fenced_commit(op->flags);
	const bool first = peer->direct && !commits;
	enum weft_send_state state = WEFT_SEND_QUEUED;
	struct weft_send *send;

	if (!weft_txq_has_room(ep, peer, op->flags))
		return -FI_EAGAIN;
	send = weft_send_create(ep, peer, op);
	if (!send)
		return -FI_ENOMEM;
	if (commits && !weft_rma_queue_flush_all(ep, peer)) {
		release(ep, send);
		return -FI_ENOMEM;
	}
	weft_txq_add(peer, &send->txq, false);
	if (first)
		state = advance(ep, peer, send);

	/* Nothing obliges the caller of an inject to poll for it, so it is not left to wait. */
	if (state == WEFT_SEND_QUEUED && (op->flags & FI_INJECT) && !send->done &&
	    weft_peer_up(peer) && !commits) {
		weft_txq_remove(peer, &send->txq);
		release(ep, send);
		return -FI_EAGAIN;
	}
	if (state != WEFT_SEND_FREE && state != WEFT_SEND_UNACKED && send->inject_buf)
		copy_payload(send);
	if (commits && weft_peer_up(peer))
		weft_txq_flush(ep, peer);
	if (state == WEFT_SEND_QUEUED)
		weft_txq_schedule(ep, peer);
	return 0;
}

ssize_t weft_send_to(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op)
{
	const struct weft_comp_info comp = weft_op_comp_info(op);

	/* A caller that only sends has not read the credit that came back. */
	if (weft_peer_up(peer) && is_eager(op->len, op->flags) && !has_credit(peer, op->len))
		weft_ep_poll(ep);
	if (weft_peer_up(peer) && !peer->direct)
		weft_txq_flush(ep, peer);

	if (!peer->direct || op->len > WEFT_PIO_BODY_MAX || !is_eager(op->len, op->flags) ||
	    !has_credit(peer, op->len) || needs_ack(peer->direct, op->flags) ||
	    (op->flags & FI_FENCE))
		return send_through_queue(ep, peer, op);
	if (!put_whole(peer, op))
		return op->flags & FI_INJECT ? -FI_EAGAIN : send_through_queue(ep, peer, op);
	weft_chan_mark_completed(peer->direct);
	weft_complete_tx(ep, &comp, 0);
	return 0;
}

ssize_t weft_send(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_peer *peer = weft_ep_peer(ep, op->addr);
	int ret = weft_ep_check_side(ep, &ep->tx);

	if (weft_unlikely(!peer || (op->flags & FI_MULTICAST)) && !ret) {
		if (weft_is_mc_send(ep, op))
			return weft_mc_send(ep, op);
		ret = weft_peer_map_resolve(ep, op->addr, &peer);
	}
	if (ret)
		return ret;
	if (!weft_ep_cq_has_room(ep) && !(op->flags & WEFT_OP_TRIGGERED))
		return -FI_EAGAIN;
	return ep->attr.kind == WEFT_EP_DGRAM ? weft_ep_dgram_send(ep, peer, op) :
						weft_send_to(ep, peer, op);
}

int weft_credit_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t credit, acks, low;

	if (!weft_pkt_take(pkt, &credit) || !weft_pkt_take(pkt, &acks) ||
	    !weft_pkt_take(pkt, &low) || credit > WEFT_CREDITS - peer->credit)
		return -EPROTO;
	peer->credit += (uint32_t)credit;
	peer->credit_returned += (uint32_t)credit;
	peer->scarce = low;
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

static bool is_single_copy(const struct weft_list *node, const void *unused)
{
	return weft_send_of(node)->single_copy;
}

bool weft_rndv_has_single_copy(const struct weft_peer *peer)
{
	return weft_list_search(&peer->offered, is_single_copy, NULL) ||
	       weft_list_search(&peer->streaming, is_single_copy, NULL);
}

static bool is_cancellable(const struct weft_list *node, const void *context)
{
	const struct weft_send *send = weft_send_of(node);

	return send->comp.context == context && !send->done;
}

static void start_cancel(struct weft_ep *ep, struct weft_send *send)
{
	send->state = WEFT_SEND_CANCELLING;
	weft_list_move(&send->peer->recalling, &send->txq.entry);
	weft_peer_schedule(ep, send->peer);
}

void weft_rndv_cancel_all(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->offered) {
		struct weft_send *send = weft_send_of(node);

		/* The loan of an RMA payload has no flags, and the peer knows no offer of it. */
		if (send->comp.flags && !weft_is_inject(send->comp.flags) && !send->done)
			start_cancel(ep, send);
	}
}

void weft_send_cancel(struct weft_ep *ep, const void *context)
{
	weft_list_each(entry, &ep->all_peers) {
		struct weft_peer *peer = weft_container(entry, struct weft_peer, entry);
		struct weft_list *node;

		if (weft_txq_cancel(ep, peer, context))
			return;
		node = weft_list_search(&peer->offered, is_cancellable, context);
		if (node) {
			start_cancel(ep, weft_send_of(node));
			return;
		}
	}
}
