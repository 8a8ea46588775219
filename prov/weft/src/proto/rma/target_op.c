/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/target_op.h"

#include <stdlib.h>

#include "base/barrier.h"
#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/persist/dirty_list.h"
#include "proto/persist/peer_state.h"
#include "proto/rma/check_access.h"
#include "proto/rma/rkey_cache.h"

#define TARGET_OP(node) weft_container(node, struct weft_target_op, entry)

void weft_target_op_write(struct weft_target_op *op, size_t offset, struct weft_body body)
{
	if (!op->nak)
		op->nak = weft_mr_bounce_write(&op->bounce, op->spans, offset, body.bytes,
					       body.len);
}

static bool modifies(const struct weft_target_op *op)
{
	return (weft_rights_for(op->kind, op->atomic) & FI_REMOTE_WRITE) &&
	       !(op->persist & WEFT_PERSIST_FLUSH);
}

/*
 * Whether an earlier target of @op has the same root region, whose counter counts once per request.
 */
static bool counted_before(const struct weft_target_op *op, size_t index)
{
	for (size_t i = 0; i < index; i++) {
		if (op->spans[i].region->root == op->spans[index].region->root)
			return true;
	}
	return false;
}

/* Releases the operation's regions, and updates the counters and CQ that report the access. */
static void report_access(struct weft_ep *ep, struct weft_target_op *op)
{
	const struct fi_cq_tagged_entry entry = {
		.flags = (op->kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : FI_RMA) | FI_REMOTE_CQ_DATA |
			 (op->kind & WEFT_PKT_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE),
		.len = op->len,
		.data = op->data,
	};

	weft_list_detach(&op->active_entry);
	for (size_t i = 0; modifies(op) && i < op->target_count; i++) {
		if (!counted_before(op, i))
			weft_cntr_count(op->spans[i].region->root->cntr, false);
	}
	if ((op->kind & WEFT_PKT_CQ_DATA) && weft_ep_reports_rx(ep))
		weft_cq_write(ep->rx.cq, &entry, weft_peer_source_id(op->peer));
	weft_count_remote_access(ep, op->kind);
}

static bool record_span(struct weft_target_op *op, const struct weft_span *span)
{
	if (op->persist & WEFT_PERSIST_COMMIT)
		return weft_flushes_add(&op->commit.flushes, span);
	return !weft_span_backend(span) || !weft_span_backend(span)->syncer || !modifies(op) ||
	       weft_dirty_list_add(&op->peer->persist.dirty, span);
}

/*
 * Records the ranges that @op has written, once all its bytes are in place, and carries out a flush
 * or a resume. If @op commits, starts its syncs.
 */
static void record_dirty(struct weft_ep *ep, struct weft_target_op *op)
{
	op->dirty_recorded = true;
	for (size_t i = 0; !op->nak && i < op->target_count; i++) {
		if (!record_span(op, &op->spans[i]))
			op->nak = WEFT_NAK_NO_MEMORY;
	}
	if (weft_likely(!op->persist))
		return;
	if (op->persist & WEFT_PERSIST_RESUME) {
		op->peer->persist.rx_latch = 0;
		weft_dirty_list_drop_failed(op->peer->persist.dirty);
	}
	if ((op->persist & WEFT_PERSIST_FLUSH) && !op->target_count)
		weft_dirty_list_close(&op->peer->persist.dirty, &op->commit.flushes);
	else if (op->persist == (WEFT_PERSIST_FLUSH | WEFT_PERSIST_COMMIT) && !op->nak)
		weft_dirty_list_take_closed(op->peer->persist.dirty, &op->commit.flushes);
	/*
	 * A flush or a resume need not hold its region: closing a region syncs it anyway, and
	 * neither operation has an access to report.
	 */
	if (op->persist & (WEFT_PERSIST_FLUSH | WEFT_PERSIST_RESUME))
		weft_list_detach(&op->active_entry);
	if ((op->persist & WEFT_PERSIST_FLUSH) && !(op->persist & WEFT_PERSIST_COMMIT))
		weft_barrier_full();
	weft_flushes_start(&op->commit.flushes, ep->group->poller.wake_fd);
}

static enum weft_nak apply_to(const struct weft_span *span, struct weft_atomic atomic,
			      struct weft_operands *operands)
{
	if (weft_span_backend(span))
		return weft_mr_backend_atomic(weft_span_backend(span), weft_span_root_offset(span),
					      span->len, atomic, operands);
	for (size_t done = 0; done < span->len;) {
		const struct iovec piece = weft_spans_at(span, 1, done);

		weft_atomic_apply(atomic, piece.iov_base, piece.iov_len, operands);
		done += piece.iov_len;
	}
	return WEFT_NAK_NONE;
}

static void apply(struct weft_ep *ep, struct weft_target_op *op)
{
	struct weft_operands operands = { op->buf, op->buf + op->len,
					  op->unsent ? op->buf + op->body_len : NULL };

	for (size_t i = 0; !op->nak && i < op->target_count; i++)
		op->nak = apply_to(&op->spans[i], op->atomic, &operands);
	record_dirty(ep, op);
	if (!op->nak && !op->persist)
		report_access(ep, op);
}

/*
 * Returns the operation's target memory if it is one buffer that CMA or RDMA may access, or NULL.
 */
static void *contiguous_buf(const struct weft_target_op *op)
{
	const struct iovec piece = weft_spans_at(op->spans, 1, 0);

	return piece.iov_len == op->len && !weft_span_backend(op->spans) ? piece.iov_base : NULL;
}

static void copy_in(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body)
{
	weft_target_op_write(weft_container(xfer, struct weft_target_op, xfer), offset, body);
}

static void xfer_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
		      int error)
{
	struct weft_target_op *op = weft_container(xfer, struct weft_target_op, xfer);

	op->unsent = 0;
	if (error && !op->nak)
		op->nak = error == -WEFT_NAK_INTERRUPTED ? WEFT_NAK_INTERRUPTED : WEFT_NAK_CLOSED;
	weft_peer_schedule(ep, peer);
}

/*
 * Starts the transfer for a request with RNDV. If a read can use neither RDMA WRITE nor CMA,
 * nothing is started, and its results go in RMA_RESP packets.
 */
static void start_rndv(struct weft_ep *ep, struct weft_target_op *op)
{
	void *buf = contiguous_buf(op);
	struct weft_peer *peer = op->peer;
	struct weft_rdma *rdma = peer->conn.chan->rdma;
	struct weft_rndv_desc desc;

	op->xfer = (struct weft_rndv_xfer){ .copy_in = copy_in,
					    .done = xfer_done,
					    .at_most_once = true };
	if (!(op->kind & WEFT_PKT_FETCH)) {
		if (!weft_rndv_xfer_recv(ep, peer, &op->xfer, &op->desc, op->len, buf))
			op->nak = WEFT_NAK_NO_MEMORY;
	} else if (rdma) {
		if (buf && op->desc.addr)
			op->xfer.rdma = rdma->ops->start_rw(rdma, (struct iovec){ buf, op->len },
							    weft_rndv_desc_rdma_addr(&op->desc),
							    true);
	} else if (buf && weft_rndv_xfer_is_faster(peer->conn.chan, op->len) &&
		   weft_rndv_xfer_is_revocable(peer->conn.chan) &&
		   weft_rndv_xfer_send(ep, peer, &op->xfer, (struct iovec){ buf, op->len }, true,
				       &desc)) {
		const uint64_t words[] = { peer->rma.acks_to_send, desc.id, desc.addr };

		peer->rma.acks_to_send = 0;
		weft_ctrl_send(ep, peer, WEFT_PKT_READ_RTS, words, WEFT_COUNT(words));
	}
}

void weft_target_op_start(struct weft_ep *ep, struct weft_target_op *op)
{
	op->started = true;
	op->nak = weft_target_op_check_access(ep, op);
	if (op->nak)
		return;
	weft_list_append(&ep->group->active_target_ops, &op->active_entry);
	if (weft_unlikely(op->persist & WEFT_PERSIST_NO_PAYLOAD) && op->target_count &&
	    op->peer->conn.chan->rdma)
		weft_rkey_export(ep, op->peer, op->spans[0].region);
	if (op->kind & WEFT_PKT_ATOMIC)
		apply(ep, op);
	else if (op->kind & WEFT_PKT_RNDV)
		start_rndv(ep, op);
	else if (op->persist & WEFT_PERSIST_ATOMIC_WRITE)
		weft_target_op_write(op, 0, (struct weft_body){ (uint8_t *)&op->data, WEFT_WORD });
	else
		weft_target_op_write(op, 0, (struct weft_body){ op->buf, op->received });
}

/* Returns the contiguous results at @offset. Sets op->nak if they cannot be read. */
static struct iovec results_at(struct weft_target_op *op, size_t offset)
{
	struct iovec results = { 0 };

	if (op->kind & WEFT_PKT_ATOMIC)
		return (struct iovec){ op->buf + op->body_len + offset, op->len - offset };
	op->nak = weft_mr_bounce_read(&op->bounce, op->spans, offset, &results);
	return results;
}

static size_t put_short_results(struct weft_target_op *op)
{
	uint8_t *results = weft_response_reserve(op->peer, op->len);

	if (!results)
		return 0;
	for (size_t done = 0; done < op->len;) {
		const struct iovec piece = results_at(op, done);

		if (op->nak)
			return 0;
		weft_copy(results + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	weft_response_commit(op->peer, results, op->len);
	return op->len;
}

/* Sends one RMA_RESP packet of results. Returns the bytes sent; 0 if none can be sent now. */
static size_t put_results(struct weft_target_op *op)
{
	struct weft_peer *peer = op->peer;
	struct iovec rest;
	uint64_t hdr;
	ssize_t taken;

	if (op->len <= WEFT_PIO_BODY_MAX)
		return put_short_results(op);
	if (peer->ctrl.count)
		return 0;
	rest = results_at(op, op->len - op->unsent);
	if (op->nak)
		return 0;
	weft_put_word(&hdr, 0, peer->rma.acks_to_send);
	taken = weft_chan_put(peer->conn.chan, WEFT_PKT_RMA_RESP, &hdr, sizeof(hdr), rest.iov_base,
			      rest.iov_len);
	if (taken < 0)
		return 0;
	peer->rma.acks_to_send = 0;
	return (size_t)taken;
}

static void release(struct weft_ep *ep, struct weft_target_op *op)
{
	op->peer->rma.target_cost -= op->cost;
	weft_list_remove(&op->entry);
	weft_list_remove(&op->active_entry);
	weft_rdma_handle_release(&op->xfer.rdma);
	weft_flushes_drop(&op->commit.flushes);
	free(op->bounce.bytes);
	free(op->buf);
	weft_pool_put(&ep->target_ops, op);
}

/*
 * Counts and logs a NAK, and sets the error latch. A wrong authorization key concerns the
 * administrator, so it is reported as a security event. Other NAKs concern only the application.
 */
static WEFT_COLD void record_nak(struct weft_ep *ep, const struct weft_target_op *op)
{
	const char *reason = weft_nak_strerror(op->nak);
	char text[WEFT_ADDR_MAX];

	ep->naks_sent++;
	op->peer->persist.rx_latch |= weft_latch_bits(op->kind, op->persist);
	if (op->nak == WEFT_NAK_AUTH_KEY)
		weft_creds_reject(&ep->transport.creds, weft_addr_text(&op->peer->conn.addr, text),
				  reason);
	else
		weft_info(EP_DATA, "denied a peer's remote access: %s\n", reason);
}

/* Acks or NAKs @op, and frees it. @responded means that its results have served as the ack. */
static void finish(struct weft_ep *ep, struct weft_target_op *op, bool responded)
{
	struct weft_peer *peer = op->peer;

	if (op->nak) {
		const uint64_t words[] = { peer->rma.acks_to_send, op->nak };

		record_nak(ep, op);
		peer->rma.acks_to_send = 0;
		weft_ctrl_send(ep, peer, WEFT_PKT_RMA_NAK, words, WEFT_COUNT(words));
	} else {
		if (!weft_list_empty(&op->active_entry))
			report_access(ep, op);
		peer->rma.acks_to_send += !responded;
	}
	release(ep, op);
}

/* Called by persist/ when the syncs of a deferred commit are over, or the connection ends. */
static void commit_done(struct weft_ep *ep, struct weft_rx_commit *commit, bool report)
{
	struct weft_target_op *op = weft_container(commit, struct weft_target_op, commit);

	if (report && op->nak)
		record_nak(ep, op);
	else if (report && !weft_list_empty(&op->active_entry))
		report_access(ep, op);
	release(ep, op);
}

/* Hands an operation that only waits for its syncs to persist/, so that later ones can run. */
static void defer_commit(struct weft_ep *ep, struct weft_target_op *op)
{
	struct weft_peer *peer = op->peer;

	weft_list_detach(&op->entry);
	/* The initiator's credits do not cover the bounce buffer. */
	free(op->bounce.bytes);
	op->bounce.bytes = NULL;
	op->commit.nak = &op->nak;
	op->commit.done = commit_done;
	weft_commit_defer(ep, peer, &op->commit, peer->rma.acks_to_send);
	peer->rma.acks_to_send = 0;
}

/* An atomic write waits for all earlier commits, and any other atomic for its whole body. */
static bool may_start(const struct weft_target_op *op)
{
	if (op->persist & WEFT_PERSIST_ATOMIC_WRITE)
		return weft_list_empty(&op->peer->persist.rx_commits);
	return op->received == op->body_len || !(op->kind & WEFT_PKT_ATOMIC);
}

/*
 * Polls the RDMA WRITE of a read's results, and returns whether it has ended. After a failure all
 * results remain unsent, and go in packets.
 */
static bool rdma_write_done(struct weft_target_op *op)
{
	const int ret = op->xfer.rdma->ops->poll(op->xfer.rdma);

	if (ret == -FI_EINPROGRESS)
		return false;
	if (!ret)
		op->unsent = 0;
	weft_rdma_handle_release(&op->xfer.rdma);
	return true;
}

/*
 * Advances the peer's oldest operation. Returns whether the next one may run. Adds to *@moved the
 * bytes sent, and one for each other step taken.
 */
static bool progress_op(struct weft_ep *ep, struct weft_target_op *op, size_t *moved)
{
	bool responded = false;

	if (!op->started && may_start(op)) {
		weft_target_op_start(ep, op);
		++*moved;
	}
	if (!op->started || op->received != op->body_len || weft_rndv_xfer_active(&op->xfer) ||
	    (op->xfer.rdma && !rdma_write_done(op)))
		return false;
	if (!op->dirty_recorded)
		record_dirty(ep, op);
	if (weft_unlikely(op->persist & WEFT_PERSIST_COMMIT) && !op->nak) {
		const bool durable = weft_list_empty(&op->peer->persist.rx_commits) &&
				     weft_flushes_collect(&op->commit.flushes, &op->nak);

		/*
		 * Results must be sent in request order, so an operation with results waits here.
		 */
		if (!op->unsent && !durable) {
			defer_commit(ep, op);
			++*moved;
			return true;
		}
		if (!durable)
			return false;
	}
	while (op->unsent && !op->nak) {
		const size_t sent = *moved < WEFT_SAR_BURST ? put_results(op) : 0;

		if (!sent && !op->nak)
			return false;
		op->unsent -= sent;
		*moved += sent;
		responded = true;
	}
	finish(ep, op, responded);
	++*moved;
	return true;
}

/*
 * This loop stops only at an operation that the initiator counts as deferred, or whose body is
 * still arriving. The initiator's credit accounting relies on that: once all its deferred
 * operations have their responses, nothing is buffered here.
 */
bool weft_target_ops_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	size_t moved = weft_unlikely(weft_persist_peer_busy(peer)) &&
		       weft_commits_progress(ep, peer);

	weft_list_each(node, &peer->rma.target_ops) {
		if (!progress_op(ep, TARGET_OP(node), &moved))
			break;
	}
	return moved;
}

void weft_target_ops_drop(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->rma.target_ops)
		release(ep, TARGET_OP(node));
	peer->rma.acks_to_send = 0;
}

static bool uses(const struct weft_target_op *op, const struct weft_region *region)
{
	for (size_t i = 0; i < op->target_count; i++) {
		if (op->spans[i].region == region)
			return true;
	}
	return false;
}

bool weft_target_ops_abort(const struct weft_group *group, const struct weft_region *region)
{
	bool aborted = false;

	weft_list_each(node, &group->active_target_ops) {
		struct weft_target_op *op = weft_container(node, struct weft_target_op,
							   active_entry);

		if (region && !uses(op, region))
			continue;
		weft_list_detach(node);
		op->nak = region ? WEFT_NAK_CLOSED : WEFT_NAK_EXITING;
		weft_rndv_xfer_revoke(op->peer, &op->xfer);
		weft_peer_schedule(op->peer->ep, op->peer);
		aborted = true;
	}
	return aborted;
}
