/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/check_access.h"

/* Checks that a completion for remote CQ data can be written. */
static enum weft_nak check_cq(const struct weft_ep *ep)
{
	if (!weft_ep_reports_rx(ep))
		return WEFT_NAK_NO_CQ;
	return weft_cq_queued(ep->rx.cq) < WEFT_CQ_MAX ? WEFT_NAK_NONE : WEFT_NAK_CQ_FULL;
}

/*
 * Checks that @atomic can be applied to @span: the region has no codec, and elements are aligned.
 */
static enum weft_nak check_elements(const struct weft_span *span, struct weft_atomic atomic)
{
	if (weft_span_backend(span) && weft_span_backend(span)->codec)
		return WEFT_NAK_BLOCKS_ATOMIC;
	for (size_t done = 0; done < span->len;) {
		const struct iovec piece = weft_spans_at(span, 1, done);

		if (!weft_atomic_is_aligned(atomic, piece.iov_base, piece.iov_len))
			return WEFT_NAK_ALIGNMENT;
		done += piece.iov_len;
	}
	return WEFT_NAK_NONE;
}

static enum weft_nak check_span(const struct weft_target_op *op, const struct weft_span *span)
{
	const struct weft_mr_backend *backend = weft_span_backend(span);

	if ((op->persist & WEFT_PERSIST_COMMIT) && !(backend && backend->syncer))
		return WEFT_NAK_VOLATILE;
	if (op->persist & WEFT_PERSIST_ATOMIC_WRITE)
		return check_elements(span, (struct weft_atomic){ FI_UINT64, FI_ATOMIC_WRITE });
	return op->kind & WEFT_PKT_ATOMIC ? check_elements(span, op->atomic) : WEFT_NAK_NONE;
}

enum weft_nak weft_target_op_check_access(const struct weft_ep *ep, struct weft_target_op *op)
{
	const uint64_t rights = weft_rights_for(op->kind, op->atomic);
	enum weft_nak nak = op->kind & WEFT_PKT_CQ_DATA ? check_cq(ep) : WEFT_NAK_NONE;

	if ((op->persist & WEFT_PERSIST_NO_PAYLOAD) && !op->target_count)
		return WEFT_NAK_NONE;
	/*
	 * Changes to the key table lock only RMA targets, so no other endpoint may read the table.
	 */
	if (!weft_ep_is_target_for(ep, op->kind, rights))
		return ep->exiting ? WEFT_NAK_EXITING : WEFT_NAK_NO_CAPS;
	if (op->persist & op->peer->persist.rx_latch)
		return WEFT_NAK_SUPPRESSED;
	for (size_t i = 0; !nak && i < op->target_count; i++) {
		nak = weft_region_check_access(
			weft_key_table_find(&ep->pd->keys, op->targets[i].key), ep->mr_owner,
			weft_peer_initiator(op->peer), &op->targets[i],
			op->persist & WEFT_PERSIST_FLUSH ? WEFT_REMOTE_FLUSH : rights,
			&op->spans[i]);
		if (!nak)
			nak = check_span(op, &op->spans[i]);
	}
	return nak;
}
