/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rx_request.h"

#include <errno.h>
#include <stdlib.h>

static bool take_short(struct weft_target_op *op, struct weft_pkt *pkt, uint64_t op_word)
{
	struct weft_rma_iov *target = &op->targets[0];

	op->target_count = 1;
	*target = (struct weft_rma_iov){ .len = weft_op_word_value(op_word) };
	return !(pkt->kind & WEFT_PKT_RNDV) && weft_pkt_take(pkt, &target->key) &&
	       weft_pkt_take(pkt, &target->addr) &&
	       (!(pkt->kind & WEFT_PKT_CQ_DATA) || weft_pkt_take(pkt, &op->data));
}

static bool take_long(struct weft_target_op *op, struct weft_pkt *pkt, uint64_t op_word)
{
	if (weft_op_word_value(op_word) > WEFT_TARGETS_MAX || !weft_pkt_take(pkt, &op->data) ||
	    !weft_pkt_take_rndv_desc(pkt, &op->desc))
		return false;
	op->target_count = (uint32_t)weft_op_word_value(op_word);
	for (size_t i = 0; i < op->target_count; i++) {
		struct weft_rma_iov *target = &op->targets[i];

		if (!weft_pkt_take(pkt, &target->key) || !weft_pkt_take(pkt, &target->secret) ||
		    !weft_pkt_take(pkt, &target->addr) || !weft_pkt_take(pkt, &target->len))
			return false;
	}
	return true;
}

static bool take_persist_flags(struct weft_target_op *op, struct weft_pkt *pkt)
{
	uint64_t persist = 0;

	if ((pkt->kind & WEFT_PKT_TYPE) == WEFT_PKT_PERSIST_REQ &&
	    (!weft_pkt_take(pkt, &persist) || !persist || persist > UINT8_MAX))
		return false;
	op->persist = (uint8_t)persist;
	return true;
}

static bool persist_flags_valid(const struct weft_target_op *op)
{
	const bool no_payload = op->kind == (WEFT_PKT_PERSIST_REQ | WEFT_PKT_LONG);

	switch (op->persist) {
	case WEFT_PERSIST_COMMIT:
		return weft_rights_for(op->kind, op->atomic) & FI_REMOTE_WRITE;
	case WEFT_PERSIST_FLUSH:
		return no_payload && op->target_count == 1;
	case WEFT_PERSIST_FLUSH | WEFT_PERSIST_COMMIT:
		return no_payload && op->target_count <= 1;
	case WEFT_PERSIST_ATOMIC_WRITE:
	case WEFT_PERSIST_ATOMIC_WRITE | WEFT_PERSIST_COMMIT:
		return no_payload && op->target_count == 1 && op->targets[0].len == WEFT_WORD;
	case WEFT_PERSIST_RESUME:
		return no_payload && !op->target_count;
	default:
		return false;
	}
}

/* Fills in @op from a request's header. Returns false if the request is malformed. */
static bool parse(struct weft_target_op *op, struct weft_pkt *pkt)
{
	const uint16_t kind = pkt->kind;
	uint64_t op_word;

	op->data = 0;
	if (!take_persist_flags(op, pkt) || !weft_pkt_take(pkt, &op_word) ||
	    !(kind & WEFT_PKT_LONG ? take_long : take_short)(op, pkt, op_word))
		return false;
	op->kind = kind;
	op->atomic = weft_op_word_atomic(op_word);
	op->len = 0;
	if (op->persist && !persist_flags_valid(op))
		return false;
	for (size_t i = 0; !(op->persist & WEFT_PERSIST_NO_PAYLOAD) && i < op->target_count; i++) {
		if (op->targets[i].len > WEFT_MSG_MAX - op->len)
			return false;
		op->len += op->targets[i].len;
	}
	op->body_len = kind & WEFT_PKT_RNDV ? 0 : weft_body_len(kind, op->atomic, op->len);
	op->unsent = kind & WEFT_PKT_FETCH ? op->len : 0;
	if (kind & WEFT_PKT_ATOMIC)
		return !(kind & WEFT_PKT_RNDV) &&
		       weft_atomic_well_formed(kind, op->atomic, op->len);
	return op->len || !(kind & WEFT_PKT_RNDV);
}

/* Returns the peer's operation whose body is still arriving, or NULL. */
static struct weft_target_op *arriving(const struct weft_peer *peer)
{
	struct weft_target_op *newest = weft_container(peer->rma.target_ops.prev,
						       struct weft_target_op, entry);

	return weft_list_empty(&peer->rma.target_ops) || newest->received == newest->body_len ?
		       NULL :
		       newest;
}

/*
 * Sets op->cost, and allocates op->buf for a body or results that must be buffered. Returns 0,
 * -FI_ENOMEM, or -EPROTO if the peer has exceeded its credits.
 */
static int reserve_buffer(struct weft_peer *peer, struct weft_target_op *op)
{
	const bool buffers = (op->kind & WEFT_PKT_ATOMIC) ||
			     !weft_list_empty(&peer->rma.target_ops);
	const size_t cost = weft_rma_cost(op->kind, op->len, buffers ? op->body_len : 0);

	/* A request whose NAK is still queued here has not given its credits back yet. */
	if (cost + peer->rma.target_cost + (size_t)peer->ctrl.nak_count * WEFT_RMA_OVERHEAD >
	    WEFT_CREDITS)
		return -EPROTO;
	op->cost = (uint32_t)cost;
	op->buf = cost > WEFT_RMA_OVERHEAD ? malloc(cost - WEFT_RMA_OVERHEAD) : NULL;
	return op->buf || cost == WEFT_RMA_OVERHEAD ? 0 : -FI_ENOMEM;
}

/* Returns where the next bytes of a write go, if they may be stored there directly. */
static struct iovec direct_dest(const struct weft_target_op *op)
{
	if (!op->started || op->nak || op->target_count != 1 || weft_span_backend(op->spans))
		return (struct iovec){ 0 };
	return weft_spans_at(op->spans, 1, op->received);
}

static void take_body(struct weft_ep *ep, struct weft_target_op *op, struct weft_body body)
{
	struct weft_peer *peer = op->peer;

	if (op->started && (!body.len || body.bytes != direct_dest(op).iov_base))
		weft_target_op_write(op, op->received, body);
	else if (!op->started && body.len)
		weft_copy(op->buf + op->received, body.bytes, body.len);
	op->received += body.len;
	if (op->received < op->body_len)
		return;
	/* Only the oldest operation can run now. Later ones are left to progress. */
	if (peer->rma.target_ops.next == &op->entry)
		weft_target_ops_progress(ep, peer);
	if (!weft_list_empty(&peer->rma.target_ops))
		weft_peer_schedule(ep, peer);
}

static int create_target_op(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_target_op *op = weft_pool_get(&ep->target_ops);
	int ret = -EPROTO;

	if (!op)
		return -FI_ENOMEM;
	if (!arriving(peer) && parse(op, pkt) && weft_pkt_body(pkt).len <= op->body_len)
		ret = reserve_buffer(peer, op);
	if (ret) {
		weft_pool_put(&ep->target_ops, op);
		return ret;
	}

	op->peer = peer;
	op->started = false;
	op->dirty_recorded = false;
	op->received = 0;
	op->xfer = (struct weft_rndv_xfer){ 0 };
	op->bounce = (struct weft_mr_bounce){ 0 };
	weft_list_init(&op->commit.flushes);
	weft_list_init(&op->active_entry);
	weft_list_append(&peer->rma.target_ops, &op->entry);
	peer->rma.target_cost += op->cost;
	weft_count_request(ep, op->kind);
	if (op->body_len && !op->buf)
		weft_target_op_start(ep, op);
	take_body(ep, op, weft_pkt_body(pkt));
	return 0;
}

int weft_rma_on_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const bool is_short = (pkt->kind & ~(WEFT_PKT_FETCH | WEFT_PKT_ATOMIC)) ==
				      WEFT_PKT_RMA_REQ &&
			      pkt->len >= WEFT_RMA_SHORT_HDR;

	/* For a device without rings, the dispatcher has not tried the fast path yet. */
	return is_short && weft_rma_on_request_fast(ep, peer, pkt, pkt->kind) ?
		       0 :
		       create_target_op(ep, peer, pkt);
}

struct iovec weft_rma_data_dest(const struct weft_peer *peer)
{
	const struct weft_target_op *op = arriving(peer);

	return op ? direct_dest(op) : (struct iovec){ 0 };
}

int weft_rma_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);
	struct weft_target_op *op = arriving(peer);

	if (!op || body.len > op->body_len - op->received)
		return -EPROTO;
	take_body(ep, op, body);
	return 0;
}
