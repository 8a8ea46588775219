/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/send.h"

#include "base/iov.h"
#include "base/param.h"
#include "proto/core/ctrl.h"
#include "proto/core/watch.h"
#include "proto/msg/credit.h"
#include "proto/msg/push.h"
#include "proto/persist/error_latch.h"
#include "proto/rma/rma_op.h"
#include "proto/rndv/rndv_send.h"

/* Whether the completion level in @flags needs the receiver's ack for an eager message. */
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
	return peer->eager.credits >= weft_msg_cost(len);
}

/*
 * Whether a message goes eagerly whatever the default of eager_max says. On a stream, a lone
 * message of medium length is copied in less time than the rendezvous FIN of a push takes. That
 * does not hold for a burst, which soon lacks the credits, nor for a message whose receive is
 * posted late.
 */
static bool is_stream_eager(const struct weft_peer *peer, const struct weft_send *send)
{
	return peer->conn.chan->is_stream && send->len <= WEFT_STREAM_EAGER_LIMIT &&
	       !weft_params.eager_max_set && !send->revoked &&
	       !(send->comp.flags & FI_MATCH_COMPLETE) && !peer->eager.no_push &&
	       !peer->eager.credits_low && weft_list_empty(&peer->rndv.rts_sent) &&
	       has_credit(peer, send->len + WEFT_STREAM_EAGER_LIMIT);
}

static bool needs_rndv(const struct weft_peer *peer, const struct weft_send *send)
{
	if ((send->comp.flags & WEFT_OP_EAGER) || is_stream_eager(peer, send))
		return false;
	return !is_eager(send->len, send->comp.flags) || send->revoked ||
	       (peer->eager.credits_low && !has_credit(peer, send->len));
}

/*
 * Whether to send an eager-size message as single-copy eager, which the receiver reads by CMA. Like
 * a MSG it needs credits and no receive, but it completes only after the receiver has polled.
 */
static bool use_single_copy(const struct weft_peer *peer, const struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;

	return chan->cma && send->len >= chan->device->cma->min_len &&
	       !(send->comp.flags & WEFT_OP_EAGER) && is_eager(send->len, send->comp.flags) &&
	       weft_rndv_can_expose(send) && has_credit(peer, send->len) &&
	       (chan->device->cma->peer_prefers_read(chan) ||
		chan->device->cma->preferred(chan, send->len));
}

static uint16_t msg_kind(const struct weft_chan *chan, uint64_t flags)
{
	return weft_msg_kind(flags, WEFT_PKT_MSG) | (needs_ack(chan, flags) ? WEFT_PKT_ACK_REQ : 0);
}

static bool put_single_pkt(struct weft_peer *peer, const struct weft_op *op)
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
	peer->eager.credits -= weft_msg_cost(op->len);
	return true;
}

static bool put_fragments(struct weft_peer *peer, struct weft_send *send)
{
	const uint16_t kind = msg_kind(peer->conn.chan, send->comp.flags) | WEFT_PKT_LONG;

	if (!send->done)
		weft_credit_piggyback(peer);
	while (send->done < send->len) {
		const bool first = !send->done;

		if (weft_send_put_fragment(send, kind, weft_chan_put) < 0)
			return false;
		if (first)
			peer->eager.credits -= weft_msg_cost(send->len);
	}
	return true;
}

/* Sends as much of an eager message as fits. Returns whether all of it has been sent. */
static bool put_msg(struct weft_peer *peer, struct weft_send *send)
{
	const struct weft_op op = {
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
	return send->len <= WEFT_PIO_BODY_MAX ? put_single_pkt(peer, &op) :
						put_fragments(peer, send);
}

/* Sends as much of the oldest queued send as fits. Returns the send's new state. */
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
	if (send->pushing ||
	    (!send->done && needs_rndv(peer, send) && weft_push_is_preferred(peer, send))) {
		if (!weft_push_send(ep, peer, send))
			return WEFT_SEND_QUEUED;
	} else if (single_copy || (!send->done && needs_rndv(peer, send))) {
		if (!weft_rndv_send_rts(ep, peer, send, single_copy ? WEFT_PKT_SINGLE_COPY : 0))
			return WEFT_SEND_QUEUED;
		peer->eager.credits -= single_copy ? weft_msg_cost(send->len) : 0;
	} else if (!put_msg(peer, send)) {
		return WEFT_SEND_QUEUED;
	} else if (needs_ack(peer->conn.chan, send->comp.flags)) {
		send->state = WEFT_SEND_UNACKED;
		weft_list_move(&peer->eager.unacked, &send->txq.entry);
	} else {
		weft_chan_mark_completed(peer->conn.chan);
		weft_send_complete(ep, send, 0);
		return WEFT_SEND_FREE;
	}
	peer->txq.count--;
	peer->txq.open_msgs += !send->revoked;

	return send->state;
}

static enum weft_tx_result advance_queued(struct weft_ep *ep, struct weft_peer *peer,
					  const struct weft_list *node)
{
	struct weft_send *send = weft_send_of(node);
	const size_t before = send->done;

	if (advance(ep, peer, send) != WEFT_SEND_QUEUED)
		return WEFT_TX_SENT;
	return send->done == before ? WEFT_TX_BLOCKED : WEFT_TX_PARTIAL;
}

static void fail_queued(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
			int error)
{
	weft_send_complete(ep, weft_send_of(node), error);
}

static bool has_started(const struct weft_list *node)
{
	return weft_send_of(node)->done;
}

static const struct weft_comp_info *comp_info_of(const struct weft_list *node)
{
	return &weft_send_of(node)->comp;
}

static void set_peer(const struct weft_list *node, struct weft_peer *peer)
{
	weft_send_of(node)->peer = peer;
}

static const struct weft_txq_ops txq_ops = {
	.advance = advance_queued,
	.fail = fail_queued,
	.started = has_started,
	.comp_info = comp_info_of,
	.moved = set_peer,
};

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
	const bool first = peer->fast_msg_chan && !commits;
	enum weft_send_state state = WEFT_SEND_QUEUED;
	struct weft_send *send;

	if (!weft_txq_has_room(ep, peer, op->flags))
		return -FI_EAGAIN;
	send = weft_send_create(ep, peer, op);
	if (!send)
		return -FI_ENOMEM;
	if (commits && !weft_rma_queue_flush_all(ep, peer)) {
		weft_send_free(ep, send);
		return -FI_ENOMEM;
	}
	weft_txq_add(peer, &send->txq, &txq_ops);
	if (first)
		state = advance(ep, peer, send);

	/* The caller of an inject need not poll afterwards, so the send must not stay queued. */
	if (state == WEFT_SEND_QUEUED && (op->flags & FI_INJECT) && !send->done &&
	    weft_peer_up(peer) && !commits) {
		weft_txq_remove(peer, &send->txq);
		weft_send_free(ep, send);
		weft_peer_watch(peer);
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

	/* An application that only sends has not polled for the credits that were returned. */
	if (weft_peer_up(peer) && is_eager(op->len, op->flags) && !has_credit(peer, op->len) &&
	    !weft_peer_poll(peer))
		return -FI_EAGAIN;
	if (weft_peer_up(peer) && !peer->fast_msg_chan)
		weft_txq_flush(ep, peer);

	if (!peer->fast_msg_chan || op->len > WEFT_PIO_BODY_MAX || !is_eager(op->len, op->flags) ||
	    !has_credit(peer, op->len) || needs_ack(peer->fast_msg_chan, op->flags) ||
	    (op->flags & FI_FENCE))
		return send_through_queue(ep, peer, op);
	if (!put_single_pkt(peer, op))
		return op->flags & FI_INJECT ? -FI_EAGAIN : send_through_queue(ep, peer, op);
	weft_chan_mark_completed(peer->fast_msg_chan);
	weft_complete_tx(ep, &comp, 0);
	return 0;
}

void weft_send_cancel(struct weft_ep *ep, const void *context)
{
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		if (weft_txq_cancel(ep, peer, context) || weft_push_cancel(peer, context) ||
		    weft_rndv_cancel(ep, peer, context))
			return;
	}
}
