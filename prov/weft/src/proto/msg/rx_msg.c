/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/rx_msg.h"

#include <errno.h>

#include "proto/core/ctrl.h"
#include "proto/msg/push.h"
#include "proto/msg/recv.h"
#include "proto/msg/unexpected.h"
#include "proto/rndv/rndv_recv.h"

static bool is_push(uint16_t kind)
{
	return (kind & WEFT_PKT_TYPE) == WEFT_PKT_PUSH;
}

static size_t payload_limit(const struct weft_envelope *msg)
{
	if (is_push(msg->kind))
		return WEFT_PUSH_MAX;
	return msg->peer->conn.chan->is_stream ? WEFT_STREAM_EAGER_LIMIT : WEFT_EAGER_LIMIT;
}

/* Parses the header of a MSG, PUSH or RTS, and fills in an RTS's @desc. False means malformed. */
static bool take_envelope(struct weft_pkt *pkt, struct weft_envelope *msg,
			  struct weft_rndv_desc *desc)
{
	const bool is_rts = (pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_RTS;
	uint64_t len;

	if (!weft_pkt_take(pkt, &msg->tag) ||
	    ((pkt->kind & WEFT_PKT_CQ_DATA) && !weft_pkt_take(pkt, &msg->data)))
		return false;
	if (!is_rts && !is_push(pkt->kind) && !(pkt->kind & WEFT_PKT_LONG))
		len = weft_pkt_body(pkt).len;
	else if (!weft_pkt_take(pkt, &len))
		return false;
	msg->len = len;
	if (!is_rts)
		return !(pkt->kind & WEFT_PKT_ATOMIC) && len <= payload_limit(msg) &&
		       len >= weft_pkt_body(pkt).len;
	return weft_pkt_take_rndv_desc(pkt, desc) && len <= WEFT_MSG_MAX &&
	       (!(pkt->kind & WEFT_PKT_ATOMIC) ||
		((pkt->kind & WEFT_PKT_TAGGED) &&
		 weft_atomic_well_formed(pkt->kind, weft_op_word_atomic(desc->op_word), len)));
}

/*
 * Whether the message is a tagged atomic that the endpoint's capabilities do not allow. A tagged
 * atomic can read a receive's buffer, so the application must have asked to be a target of atomics.
 */
static bool is_unpermitted_atomic(const struct weft_ep *ep, uint16_t kind,
				  const struct weft_rndv_desc *desc)
{
	return (kind & WEFT_PKT_ATOMIC) &&
	       !weft_ep_is_target_for(ep, kind,
				      weft_rights_for(kind, weft_op_word_atomic(desc->op_word)));
}

static bool single_copy_allowed(const struct weft_envelope *msg)
{
	const struct weft_cma_ops *cma = msg->peer->conn.chan->device->cma;

	return cma && msg->len >= cma->min_len && msg->len <= WEFT_EAGER_LIMIT &&
	       !(msg->kind & WEFT_PKT_ATOMIC);
}

static bool violates_protocol(const struct weft_ep *ep, const struct weft_envelope *msg,
			      bool is_rts)
{
	const struct weft_peer_eager *eager = &msg->peer->eager;
	const bool ends_push = is_rts && (msg->kind & WEFT_PKT_LONG);

	if (ends_push ? !eager->rx_push || (msg->kind & WEFT_PKT_ATOMIC) :
			eager->rx_push || eager->rx_missing)
		return true;
	if (is_push(msg->kind) &&
	    ((msg->kind & ~(WEFT_PKT_TAGGED | WEFT_PKT_CQ_DATA)) != WEFT_PKT_PUSH ||
	     ep->attr.kind == WEFT_EP_DGRAM))
		return true;
	if (weft_is_single_copy_rts(msg->kind) && !single_copy_allowed(msg))
		return true;
	if (is_rts && (msg->kind & WEFT_PKT_INJECTED) &&
	    (msg->len > WEFT_INJECT_MAX || (msg->kind & (WEFT_PKT_SINGLE_COPY | WEFT_PKT_FETCH))))
		return true;
	if (ep->attr.kind == WEFT_EP_DGRAM)
		return is_rts || msg->len > WEFT_DGRAM_MAX;
	return weft_ep_is_unconnected(ep);
}

/*
 * Returns the first posted receive that matches @msg, or NULL. An endpoint that cannot report
 * receive completions takes no receive from a shared receive context.
 */
static struct weft_posted *find_receive(struct weft_ep *ep, const struct weft_envelope *msg)
{
	if (weft_unlikely(!weft_ep_reports_rx(ep)))
		return NULL;
	return weft_match_first_posted(weft_ep_match(ep->rx_owner, msg->kind & WEFT_PKT_TAGGED),
				       msg->peer->source, msg->tag);
}

/* Copies a fragment of an eager message into @recv, and completes @recv after the last one. */
static void fill(struct weft_ep *ep, struct weft_peer *peer, struct weft_recv *recv,
		 struct weft_body body)
{
	weft_recv_copy_in(recv, body);
	peer->eager.rx_recv = recv->done < recv->msg.len ? recv : NULL;
	if (!peer->eager.rx_recv)
		weft_recv_complete(ep, recv, 0);
}

/* Records how many bytes of the arriving MSG are missing. At 0, counts the ack if one is due. */
static void set_missing(struct weft_peer *peer, size_t missing)
{
	peer->eager.rx_missing = (uint32_t)missing;
	peer->eager.acks_to_send += !missing && peer->eager.rx_ack_req;
}

int weft_rx_msg(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_buffer)
{
	const bool is_rts = (pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_RTS;
	struct weft_envelope msg = { .peer = peer, .kind = pkt->kind };
	struct weft_rndv_desc desc = { 0 };
	struct weft_posted *posted;
	struct weft_body body;

	if (!take_envelope(pkt, &msg, &desc) || violates_protocol(ep, &msg, is_rts))
		return -EPROTO;
	if (is_unpermitted_atomic(ep, pkt->kind, &desc)) {
		weft_ctrl_send_fin(ep, peer, desc.id, WEFT_NAK_NO_CAPS);
		return 0;
	}
	if (peer->eager.rx_push && weft_push_end(ep, peer, &desc))
		return 0;
	body = weft_pkt_body(pkt);
	posted = find_receive(ep, &msg);

	if (posted) {
		struct weft_recv *recv =
			weft_recv_take(ep, weft_container(posted, struct weft_recv, posted), &msg);

		if (!recv)
			return -FI_ENOMEM;
		if (is_push(pkt->kind))
			return weft_push_start(&msg, recv, body);
		if (weft_is_single_copy_rts(pkt->kind)) {
			peer->eager.credits_to_return += weft_msg_cost(msg.len);
			weft_rndv_recv_single_copy(ep, recv, &desc);
			return 0;
		}
		if (is_rts) {
			weft_push_note_rts(peer, true);
			weft_recv_start_rts(ep, recv, &desc);
			return 0;
		}
		fill(ep, peer, recv, body);
		peer->eager.credits_to_return += weft_msg_cost(msg.len);
	} else if (!may_buffer) {
		return -FI_EAGAIN;
	} else if (is_push(pkt->kind)) {
		return weft_push_start(&msg, NULL, body);
	} else {
		const int ret = is_rts ? weft_unexpected_add_rts(ep, &msg, &desc) :
					 weft_unexpected_add_eager(ep, &msg, body);

		if (!ret && is_rts)
			weft_push_note_rts(peer, false);
		if (ret || is_rts)
			return ret;
	}
	peer->eager.rx_ack_req = pkt->kind & WEFT_PKT_ACK_REQ;
	set_missing(peer, msg.len - body.len);
	return 0;
}

int weft_rx_msg_connless(struct weft_ep *ep, const struct weft_envelope *msg, struct weft_body body,
			 bool may_buffer)
{
	struct weft_posted *posted = find_receive(ep, msg);
	struct weft_recv *recv;

	if (!posted) {
		/* The datagram used no credits, so undo the return of credits for it. */
		const uint32_t to_return = msg->peer->eager.credits_to_return;
		const int ret = may_buffer ? weft_unexpected_add_eager(ep, msg, body) : -FI_EAGAIN;

		msg->peer->eager.credits_to_return = to_return;
		return ret;
	}
	recv = weft_recv_take(ep, weft_container(posted, struct weft_recv, posted), msg);
	if (!recv)
		return -FI_ENOMEM;
	weft_recv_copy_in(recv, body);
	weft_recv_complete(ep, recv, 0);
	return 0;
}

/* Handles MSG_CONT with ABORT: the sender is exiting, and cannot send the rest of the message. */
static int abort_partial(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!peer->eager.rx_missing || peer->eager.rx_push)
		return -EPROTO;
	if (peer->eager.rx_recv)
		weft_recv_complete(ep, peer->eager.rx_recv, -FI_ECONNRESET);
	else if (peer->eager.rx_unexp)
		weft_unexpected_abort_partial(peer);
	peer->eager.rx_recv = NULL;
	set_missing(peer, 0);
	return 0;
}

struct iovec weft_rx_msg_cont_dest(const struct weft_peer *peer)
{
	const struct weft_recv *recv = peer->eager.rx_recv;

	if (recv)
		return weft_iov_prefix(weft_iov_at(recv->iov, recv->iov_count, recv->done),
				       peer->eager.rx_missing);
	return peer->eager.rx_unexp ? weft_unexpected_missing(peer) : (struct iovec){ 0 };
}

int weft_rx_msg_cont(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);

	if (pkt->kind & WEFT_PKT_ABORT)
		return abort_partial(ep, peer);
	if (!body.len || body.len > peer->eager.rx_missing)
		return -EPROTO;
	if (peer->eager.rx_recv && peer->eager.rx_push)
		weft_recv_copy_in(peer->eager.rx_recv, body);
	else if (peer->eager.rx_recv)
		fill(ep, peer, peer->eager.rx_recv, body);
	else if (peer->eager.rx_unexp)
		weft_unexpected_append(peer, body);
	set_missing(peer, peer->eager.rx_missing - body.len);
	return 0;
}
