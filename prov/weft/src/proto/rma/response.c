/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/response.h"

#include <errno.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/rndv/rndv_send.h"

WEFT_INLINE struct weft_rma_op *oldest(const struct weft_peer *peer)
{
	return weft_list_empty(&peer->rma.outstanding) ? NULL :
							 weft_rma_op_of(peer->rma.outstanding.next);
}

WEFT_INLINE size_t results_missing(const struct weft_rma_op *op)
{
	return op->args.comp.flags & FI_READ ? op->args.len - op->received : 0;
}

/* The target is done with the operation's payload, and delays no later request for it. */
WEFT_INLINE void release_payload(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op)
{
	if (weft_unlikely(op->rndv)) {
		weft_rdma_handle_release(&op->xfer.rdma);
		if (op->xfer.send)
			weft_rndv_send_complete(ep, op->xfer.send, 0);
	}
	peer->rma.deferred_count -= op->deferred;
}

WEFT_INLINE void end(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op, int error)
{
	peer->rma.credits += op->cost;
	if (weft_unlikely(op->persist & WEFT_PERSIST_COMMIT))
		peer->persist.commit_count--;
	weft_rma_op_complete(ep, peer, op, error);
}

WEFT_INLINE void finish(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
			int error)
{
	release_payload(ep, peer, op);
	weft_list_remove(&op->txq.entry);
	end(ep, peer, op, error);
}

static bool is_receiving_rndv(const struct weft_rma_op *op)
{
	return op->rndv && op->xfer.recv;
}

/* Whether the target may have delivered all of a read's results with an RDMA WRITE. */
static bool results_written_by_rdma(const struct weft_rma_op *op)
{
	return op->rndv && op->xfer.rdma && !op->received;
}

WEFT_INLINE bool take_results(struct weft_rma_op *op, struct weft_body body)
{
	const struct weft_rma_args *args = &op->args;

	if (weft_unlikely(body.len > results_missing(op) || is_receiving_rndv(op)))
		return false;
	/* A stream may have received the body in place, which weft_iov_scatter() allows for. */
	if (weft_likely(args->result_count == 1 && body.len <= WEFT_PIO_BODY_MAX &&
			body.bytes != (uint8_t *)args->results[0].iov_base + op->received))
		weft_copy((char *)args->results[0].iov_base + op->received, body.bytes, body.len);
	else
		weft_iov_scatter(args->results, args->result_count, op->received, body.bytes,
				 body.len);
	op->received += body.len;
	return true;
}

static void copy_in_results(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body)
{
	const struct weft_rma_args *args = &weft_container(xfer, struct weft_rma_op, xfer)->args;

	weft_iov_scatter(args->results, args->result_count, offset, body.bytes, body.len);
}

/*
 * Ends the transfer of a read's results. The read still waits for its response, because only the
 * target knows whether the region stayed registered throughout.
 */
static void results_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 int error)
{
	struct weft_rma_op *op = weft_container(xfer, struct weft_rma_op, xfer);

	if (!error)
		op->received = op->args.len;
	if (weft_peer_up(peer))
		weft_ctrl_send_fin(ep, peer, op->read_rts_id, WEFT_FIN_RECEIVED);
}

static int on_read_rts(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
		       struct weft_pkt *pkt)
{
	struct weft_rndv_desc desc;

	if (!weft_pkt_take_rndv_desc(pkt, &desc) || !op->rndv || op->xfer.rdma || op->received ||
	    !results_missing(op) || is_receiving_rndv(op))
		return -EPROTO;
	op->read_rts_id = desc.id;
	op->xfer = (struct weft_rndv_xfer){ .copy_in = copy_in_results, .done = results_done };
	if (!weft_rndv_xfer_recv(ep, peer, &op->xfer, &desc, op->args.len,
				 op->args.results[0].iov_base))
		weft_chan_set_error(peer->conn.chan, -FI_ENOMEM);
	return 0;
}

static int on_nak(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
		  struct weft_pkt *pkt)
{
	uint64_t nak;

	if (!weft_pkt_take(pkt, &nak) || is_receiving_rndv(op))
		return -EPROTO;
	finish(ep, peer, op, weft_nak_error(nak));
	return 0;
}

/* Called by persist/ when COMMIT_DONE arrives, or the connection ends. */
static void commit_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_tx_commit *commit,
			int error)
{
	end(ep, peer, weft_container(commit, struct weft_rma_op, commit), error);
}

static int on_commit_pending(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op)
{
	if (!(op->persist & WEFT_PERSIST_COMMIT) || (op->args.comp.flags & FI_READ))
		return -EPROTO;
	release_payload(ep, peer, op);
	weft_list_remove(&op->txq.entry);
	op->commit.done = commit_done;
	weft_commit_await(peer, &op->commit);
	return 0;
}

WEFT_INLINE int on_results(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
			   struct weft_body body)
{
	if (weft_unlikely(!take_results(op, body)))
		return -EPROTO;
	if (weft_likely(!results_missing(op)))
		finish(ep, peer, op, 0);
	return 0;
}

int weft_rma_on_response_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);

	return oldest(peer) && body.len ? on_results(ep, peer, oldest(peer), body) : -EPROTO;
}

struct iovec weft_rma_response_dest(const struct weft_peer *peer)
{
	const struct weft_rma_op *op = oldest(peer);

	if (!op || !results_missing(op) || is_receiving_rndv(op))
		return (struct iovec){ 0 };
	return weft_iov_prefix(weft_iov_at(op->args.results, op->args.result_count, op->received),
			       results_missing(op));
}

int weft_rma_on_response(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const uint16_t type = pkt->kind & WEFT_PKT_TYPE;
	struct weft_rma_op *op;
	uint64_t acks;

	if (weft_unlikely(!weft_pkt_take(pkt, &acks)))
		return -EPROTO;
	for (; acks; acks--) {
		op = oldest(peer);
		if (weft_unlikely(!op || (results_missing(op) && !results_written_by_rdma(op) &&
					  !ep->exiting)))
			return -EPROTO;
		finish(ep, peer, op, 0);
	}
	if (type == WEFT_PKT_RMA_RESP && !weft_pkt_body(pkt).len)
		return 0;

	op = oldest(peer);
	if (weft_unlikely(!op))
		return -EPROTO;
	if (weft_unlikely(type == WEFT_PKT_COMMIT_PENDING))
		return on_commit_pending(ep, peer, op);
	if (weft_unlikely(type != WEFT_PKT_RMA_RESP))
		return (type == WEFT_PKT_READ_RTS ? on_read_rts : on_nak)(ep, peer, op, pkt);
	return on_results(ep, peer, op, weft_pkt_body(pkt));
}

int weft_rma_on_tagged_response(struct weft_ep *ep, const struct weft_peer *peer,
				struct weft_pkt *pkt)
{
	const struct weft_send *send = weft_rndv_take_send(ep, peer, pkt);

	if (!send || !(send->comp.flags & FI_ATOMIC) || !weft_pkt_body(pkt).len ||
	    !take_results(weft_container(send->xfer, struct weft_rma_op, xfer), weft_pkt_body(pkt)))
		return -EPROTO;
	return 0;
}

void weft_rma_fail_outstanding(struct weft_ep *ep, struct weft_peer *peer, int error)
{

	while (oldest(peer))
		finish(ep, peer, oldest(peer), error);
}
