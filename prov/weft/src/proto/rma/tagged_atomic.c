/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/tagged_atomic.h"

#include <errno.h>
#include <stdlib.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/rndv/xfer.h"

#define TAGGED_OP(node) weft_container(node, struct tagged_op, entry)

struct tagged_op {
	struct weft_list entry; /* in peer->rma.tagged_ops */
	struct weft_recv *recv;
	struct weft_rndv_xfer xfer; /* receives the body */
	size_t body_len; /* bytes of operands and compare values */
	size_t unsent; /* bytes of results that have yet to be sent */
	bool applied;
	bool buffered; /* the operands came by buffered rendezvous, which has sent the FIN */
	uint8_t bytes[]; /* the body, followed by the results */
};

static struct weft_atomic atomic_of(const struct weft_recv *recv)
{
	return weft_op_word_atomic(recv->desc.op_word);
}

/* Returns the contiguous part of the receive buffer at offset @done in the atomic's range. */
static struct iovec target_at(const struct weft_recv *recv, size_t done)
{
	struct iovec piece = weft_iov_at(recv->iov, recv->iov_count,
					 weft_op_word_value(recv->desc.op_word) + done);

	piece.iov_len = weft_min(piece.iov_len, recv->msg.len - done);
	return piece;
}

static enum weft_nak check(const struct weft_recv *recv)
{
	if (recv->comp.flags & FI_DISCARD)
		return WEFT_NAK_DISCARDED;
	if (weft_op_word_value(recv->desc.op_word) + recv->msg.len > recv->size)
		return WEFT_NAK_SHORT_RECV;
	for (size_t done = 0; done < recv->msg.len;) {
		const struct iovec piece = target_at(recv, done);

		if (!weft_atomic_is_aligned(atomic_of(recv), piece.iov_base, piece.iov_len))
			return WEFT_NAK_ALIGNMENT;
		done += piece.iov_len;
	}
	return WEFT_NAK_NONE;
}

static void take_operands(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body)
{
	weft_copy(weft_container(xfer, struct tagged_op, xfer)->bytes + offset, body.bytes,
		  body.len);
}

/*
 * Ends the transfer of the operands. Only the end of the connection may legitimately interrupt it,
 * so any other error is a protocol violation.
 */
static void operands_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			  int error)
{
	if (error && weft_peer_up(peer))
		weft_chan_set_error(peer->conn.chan, -EPROTO);
	weft_peer_schedule(ep, peer);
}

static void apply_operands(const struct weft_recv *recv, struct weft_operands operands)
{
	for (size_t done = 0; done < recv->msg.len;) {
		const struct iovec piece = target_at(recv, done);

		weft_atomic_apply(atomic_of(recv), piece.iov_base, piece.iov_len, &operands);
		done += piece.iov_len;
	}
}

static void apply(struct tagged_op *op)
{
	apply_operands(op->recv,
		       (struct weft_operands){ op->bytes, op->bytes + op->recv->msg.len,
					       op->unsent ? op->bytes + op->body_len : NULL });
	op->applied = true;
}

static enum weft_nak enqueue(struct weft_ep *ep, struct weft_recv *recv, const uint8_t *operands)
{
	const size_t body_len = weft_body_len(recv->msg.kind, atomic_of(recv), recv->msg.len);
	const size_t results_len = recv->msg.kind & WEFT_PKT_FETCH ? recv->msg.len : 0;
	struct tagged_op *op = malloc(sizeof(*op) + body_len + results_len);
	struct weft_peer *peer = recv->msg.peer;

	if (!op)
		return WEFT_NAK_NO_MEMORY;
	*op = (struct tagged_op){
		.recv = recv,
		.xfer = { .copy_in = take_operands, .done = operands_done },
		.body_len = body_len,
		.unsent = results_len,
		.buffered = operands,
	};
	if (operands) {
		weft_copy(op->bytes, operands, body_len);
	} else if (body_len && !weft_rndv_xfer_recv(ep, peer, &op->xfer,
						    &(struct weft_rndv_desc){ .id = recv->desc.id },
						    body_len, NULL)) {
		free(op);
		return WEFT_NAK_NO_MEMORY;
	}
	weft_list_append(&peer->rma.tagged_ops, &op->entry);
	weft_peer_schedule(ep, peer);
	return WEFT_NAK_NONE;
}

void weft_tagged_atomic_start(struct weft_ep *ep, struct weft_recv *recv,
			      const struct weft_rndv_desc *desc, const uint8_t *operands)
{
	enum weft_nak nak;

	recv->desc = *desc;
	nak = check(recv);

	/*
	 * Buffered operands with no earlier atomic pending are applied even without a connection.
	 */
	if (!nak && operands && weft_list_empty(&recv->msg.peer->rma.tagged_ops)) {
		apply_operands(recv, (struct weft_operands){ operands, operands, NULL });
		weft_recv_complete(ep, recv, 0);
		return;
	}
	if (!nak)
		nak = enqueue(ep, recv, operands);
	if (!nak)
		return;
	if (!operands)
		weft_ctrl_send_fin(ep, recv->msg.peer, recv->desc.id, nak);
	weft_recv_complete(ep, recv, -(int)nak);
}

/* Sends as much of the results as fits. Returns whether any were sent. */
static bool put_results(struct weft_chan *chan, struct tagged_op *op)
{
	const uint8_t *end = op->bytes + op->body_len + op->recv->msg.len;
	const size_t before = op->unsent;
	uint64_t hdr;

	weft_put_word(&hdr, 0, op->recv->desc.id);
	while (op->unsent) {
		const ssize_t taken = weft_chan_put(chan, WEFT_PKT_TAGGED_RESP, &hdr, sizeof(hdr),
						    end - op->unsent, op->unsent);

		if (taken < 0)
			break;
		op->unsent -= (size_t)taken;
	}
	return op->unsent != before;
}

static void finish(struct weft_ep *ep, struct tagged_op *op, int error)
{
	weft_list_remove(&op->entry);
	weft_recv_complete(ep, op->recv, error);
	free(op);
}

bool weft_tagged_atomics_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	bool worked = false;

	weft_list_each(node, &peer->rma.tagged_ops) {
		struct tagged_op *op = TAGGED_OP(node);

		if (weft_rndv_xfer_active(&op->xfer) || peer->conn.chan->error)
			break;
		if (!op->applied && !ep->exiting)
			apply(op);
		if (op->applied) {
			worked |= put_results(peer->conn.chan, op);
			if (op->unsent)
				break;
		}
		if (!op->buffered)
			weft_ctrl_send_fin(ep, peer, op->recv->desc.id,
					   op->applied ? WEFT_FIN_RECEIVED : WEFT_NAK_EXITING);
		finish(ep, op, op->applied ? 0 : -FI_ECANCELED);
		worked = true;
	}
	return worked;
}

void weft_tagged_atomics_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->rma.tagged_ops) {
		struct tagged_op *op = TAGGED_OP(node);

		if (op->buffered && !op->applied && !ep->exiting)
			apply(op);
		finish(ep, op, op->applied ? 0 : error);
	}
}
