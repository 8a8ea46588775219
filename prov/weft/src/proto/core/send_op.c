/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/send_op.h"

#include "base/iov.h"

struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op)
{
	struct weft_send *send = weft_pool_get(&ep->sends);

	if (!send)
		return NULL;
	ep->tx_count++;
	send->mr = NULL;
	/*
	 * Allocate the inject buffer now, even if it goes unused: the send cannot be undone once
	 * part of the message has left.
	 */
	send->inject_buf = NULL;
	if ((op->flags & FI_INJECT) && op->len &&
	    !(send->inject_buf = weft_buf_cache_get(&ep->inject_bufs, op->len))) {
		weft_send_free(ep, send);
		return NULL;
	}
	send->peer = peer;
	send->state = WEFT_SEND_QUEUED;
	send->comp = weft_op_comp_info(op);
	send->xfer = NULL;
	send->revoked = false;
	send->single_copy = false;
	send->closing_sent = false;
	send->pushing = false;
	send->cancelled = false;
	send->tag = op->tag;
	send->data = op->data;
	send->len = op->len;
	send->done = 0;
	send->refs_end = 0;
	send->coop_pieces = 0;
	send->coop = 0;
	send->iov_count = (uint32_t)op->iov_count;
	for (size_t i = 0; i < op->iov_count; i++)
		send->iov[i] = op->iov[i];
	return send;
}

ssize_t weft_send_put_fragment(struct weft_send *send, uint16_t kind, weft_put_fn *put)
{
	const struct iovec rest = weft_iov_at(send->iov, send->iov_count, send->done);
	uint64_t hdr[WEFT_HDR_WORDS];
	size_t words = 0;
	ssize_t taken;

	if (!send->done) {
		words = weft_put_envelope(hdr, send->comp.flags, send->tag, send->data);
		weft_put_word(hdr, words++, send->len);
	}
	taken = put(send->peer->conn.chan, send->done ? WEFT_PKT_MSG_CONT : kind, hdr,
		    words * WEFT_WORD, rest.iov_base, rest.iov_len);
	send->done += taken < 0 ? 0 : (size_t)taken;
	return taken;
}

void weft_send_free(struct weft_ep *ep, struct weft_send *send)
{
	weft_rdma_handle_release(&send->mr);
	weft_buf_cache_put(&ep->inject_bufs, &send->inject_buf);
	send->state = WEFT_SEND_FREE;
	weft_pool_put(&ep->sends, send);
	ep->tx_count--;
}

void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error)
{
	assert(!send->xfer);
	weft_list_remove(&send->txq.entry);
	if (send->state == WEFT_SEND_QUEUED)
		send->peer->txq.count--;
	else
		send->peer->txq.open_msgs -= !send->revoked;
	weft_rdma_handle_release(&send->mr);
	weft_complete_tx(ep, &send->comp, error);
	weft_send_free(ep, send);
}
