/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/rndv_send.h"

#include <errno.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/rndv/xfer.h"

struct weft_rndv_desc weft_rndv_expose(const struct weft_ep *ep, struct weft_send *send)
{
	const struct weft_chan *chan = send->peer->conn.chan;
	struct weft_rndv_desc desc = { .id = weft_pool_index(&ep->sends, send) };

	if (!weft_rndv_can_expose(send))
		return desc;
	if (weft_chan_prefers_rdma(chan, send->len))
		send->mr = chan->rdma->ops->reg_mr(chan->rdma, send->iov[0], WEFT_RDMA_ACCESS_READ);
	if (send->mr)
		return weft_rndv_desc_of_mr(desc.id, send->mr);
	desc.addr = chan->cma ? (uintptr_t)send->iov[0].iov_base : 0;
	return desc;
}

static void set_state(struct weft_send *send, enum weft_send_state state, struct weft_list *list)
{
	send->state = state;
	weft_list_move(list, &send->txq.entry);
}

static void start_cancel(struct weft_ep *ep, struct weft_send *send)
{
	set_state(send, WEFT_SEND_CANCELLING, &send->peer->rndv.cancelling);
	weft_peer_schedule(ep, send->peer);
}

bool weft_rndv_send_rts(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send,
			uint16_t flags)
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
	weft_chan_commit(chan, kind | flags, words * WEFT_WORD);
	weft_chan_notify(chan);
	send->single_copy = flags & WEFT_PKT_SINGLE_COPY;
	send->done = 0;
	set_state(send, WEFT_SEND_RTS_SENT, &peer->rndv.rts_sent);
	if (send->cancelled)
		start_cancel(ep, send);
	return true;
}

void weft_rndv_send_complete(struct weft_ep *ep, struct weft_send *send, int error)
{
	struct weft_peer *peer = send->peer;
	struct weft_rndv_xfer *xfer = send->xfer;

	if (!xfer) {
		weft_send_complete(ep, send, error);
		return;
	}
	weft_list_remove(&send->txq.entry);
	weft_send_free(ep, send);
	xfer->send = NULL;
	xfer->done(ep, peer, xfer, error);
}

struct weft_send *weft_rndv_take_send(const struct weft_ep *ep, const struct weft_peer *peer,
				      struct weft_pkt *pkt)
{
	struct weft_send *send;
	uint64_t id;

	if (!weft_pkt_take(pkt, &id))
		return NULL;
	send = weft_pool_find(&ep->sends, id);
	if (!send || (send->state != WEFT_SEND_RTS_SENT && send->state != WEFT_SEND_CANCELLING &&
		      send->state != WEFT_SEND_COOP))
		return NULL;
	return send->peer == peer ? send : NULL;
}

static bool take_recv_len(struct weft_send *send, struct weft_pkt *pkt)
{
	uint64_t len;

	if (!weft_pkt_take(pkt, &len) || !len || len > send->len)
		return false;
	send->recv_len = len;
	send->done = 0;
	send->coop_pieces = 0;
	return true;
}

int weft_rndv_on_cts(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_send *send = weft_rndv_take_send(ep, peer, pkt);

	if (!send || !take_recv_len(send, pkt))
		return -EPROTO;
	set_state(send, WEFT_SEND_SAR, &peer->rndv.sar);
	weft_peer_schedule(ep, peer);
	return 0;
}

int weft_rndv_on_coop_req(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_send *send = weft_rndv_take_send(ep, peer, pkt);

	if (!send || send->coop || send->iov_count != 1 || !take_recv_len(send, pkt) ||
	    !weft_pkt_take(pkt, &send->recv_addr) || !weft_pkt_take(pkt, &send->coop) ||
	    !send->coop)
		return -EPROTO;
	set_state(send, WEFT_SEND_COOP, &peer->rndv.coop);
	weft_peer_schedule(ep, peer);
	return 0;
}

int weft_rndv_on_fin(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	static const int errors[WEFT_FIN_STATUS_COUNT] = {
		[WEFT_FIN_CANCELLED] = -FI_ECANCELED, [WEFT_FIN_DECLINED] = -FI_ESHUTDOWN
	};
	struct weft_send *send = weft_rndv_take_send(ep, peer, pkt);
	uint64_t status;

	if (!send || !weft_pkt_take(pkt, &status) ||
	    (status >= WEFT_FIN_STATUS_COUNT && !weft_is_nak(status)))
		return -EPROTO;
	/* A peer that has not acknowledged the payload could have it sent again after its reuse. */
	if (send->refs_end && !peer->conn.chan->device->refs_acked(peer->conn.chan, send->refs_end))
		return -EPROTO;
	weft_rndv_send_complete(ep, send,
				status < WEFT_FIN_STATUS_COUNT ? errors[status] : -(int)status);
	return 0;
}

/*
 * Sends the pending RNDV_CANCEL packets, and returns whether it sent any. They bypass the control
 * queue, where one could be overtaken by a new RTS that reuses its id.
 */
static bool send_cancels(const struct weft_ep *ep, struct weft_peer *peer)
{
	bool sent = false;

	weft_list_each(node, &peer->rndv.cancelling) {
		struct weft_send *send = weft_send_of(node);
		const uint64_t id = weft_pool_index(&ep->sends, send);

		if (!weft_ctrl_try_send(
			    peer, weft_msg_kind(send->comp.flags & FI_TAGGED, WEFT_PKT_RNDV_CANCEL),
			    &id, 1))
			break;
		set_state(send, WEFT_SEND_RTS_SENT, &peer->rndv.rts_sent);
		sent = true;
	}
	return sent;
}

/*
 * Sends one RNDV_DATA packet, with ABORT if the send's buffer was revoked. Returns how many of the
 * requested bytes the packet accounts for, or -FI_EAGAIN.
 */
static ssize_t put_data(struct weft_peer *peer, const struct weft_send *send)
{
	const struct iovec rest = weft_iov_at(send->iov, send->iov_count, send->done);
	const size_t left = send->recv_len - send->done;

	if (send->revoked)
		return weft_ctrl_try_send(peer, WEFT_PKT_RNDV_DATA | WEFT_PKT_ABORT, NULL, 0) ?
			       (ssize_t)left :
			       -FI_EAGAIN;
	/* Others may write to a memory region at any time, so an RMA payload is copied. */
	return (send->xfer || send->inject_buf ? weft_chan_put : weft_chan_put_ref)(
		peer->conn.chan, WEFT_PKT_RNDV_DATA, NULL, 0, rest.iov_base,
		weft_min(rest.iov_len, left));
}

static bool send_data(struct weft_peer *peer)
{
	size_t moved = 0;

	while (moved < WEFT_SAR_BURST && !weft_list_empty(&peer->rndv.sar)) {
		struct weft_send *send = weft_send_of(peer->rndv.sar.next);
		const ssize_t taken = put_data(peer, send);

		if (taken < 0)
			break;
		moved += (size_t)taken;
		send->done += (size_t)taken;
		send->refs_end = peer->conn.chan->refs_end;
		if (send->done == send->recv_len)
			set_state(send, WEFT_SEND_RTS_SENT, &peer->rndv.rts_sent);
	}
	if (moved && peer->conn.chan->is_stream)
		weft_chan_notify(peer->conn.chan);
	return moved;
}

/*
 * Writes one claimed piece by CMA, and returns whether that succeeded. The receiver copies from the
 * front and the sender from the back, so packets need not say which piece they mean.
 */
static bool write_piece(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;
	const size_t piece = weft_piece_len(send->recv_len);
	const size_t offset = (weft_piece_count(send->recv_len) - ++send->coop_pieces) * piece;
	const int ret = chan->device->cma->write(chan, (const char *)send->iov[0].iov_base + offset,
						 send->recv_addr + offset,
						 weft_min(piece, send->recv_len - offset));
	const uint64_t words[] = { weft_pool_index(&ep->sends, send), ret != 0 };

	weft_ctrl_send(ep, peer, WEFT_PKT_COOP_DONE, words, WEFT_COUNT(words));
	return !ret;
}

/* Copies at most one piece of a cooperative copy. Returns whether it claimed one. */
static bool coop_copy(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	weft_list_each(node, &peer->rndv.coop) {
		struct weft_send *send = weft_send_of(node);

		if (chan->cma && send->coop_pieces < weft_piece_count(send->recv_len) &&
		    chan->device->cma->coop_claim(chan, send->coop, false)) {
			/*
			 * Stop after a failure: the receiver assumes that written pieces are
			 * adjacent.
			 */
			if (!write_piece(ep, peer, send))
				set_state(send, WEFT_SEND_RTS_SENT, &peer->rndv.rts_sent);
			return true;
		}
		set_state(send, WEFT_SEND_RTS_SENT, &peer->rndv.rts_sent);
	}
	return false;
}

bool weft_rndv_send_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	bool worked = send_cancels(ep, peer);

	worked |= send_data(peer);
	worked |= coop_copy(ep, peer);
	return worked;
}

static bool is_single_copy(const struct weft_list *node, const void *unused)
{
	return weft_send_of(node)->single_copy;
}

bool weft_rndv_has_single_copy(const struct weft_peer *peer)
{
	return weft_list_search(&peer->rndv.rts_sent, is_single_copy, NULL) ||
	       weft_list_search(&peer->rndv.sar, is_single_copy, NULL);
}

static bool has_moved_payload(const struct weft_send *send)
{
	return send->done || send->coop_pieces;
}

static bool is_cancellable(const struct weft_list *node, const void *context)
{
	const struct weft_send *send = weft_send_of(node);

	return send->comp.context == context && !has_moved_payload(send);
}

void weft_rndv_cancel_all(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->rndv.rts_sent) {
		struct weft_send *send = weft_send_of(node);

		/* Skip RMA payloads: their sends have no flags, and the peer has no RTS to drop. */
		if (send->comp.flags && !weft_is_inject(send->comp.flags) &&
		    !has_moved_payload(send))
			start_cancel(ep, send);
	}
}

bool weft_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context)
{
	const struct weft_list *node = weft_list_search(&peer->rndv.rts_sent, is_cancellable,
							context);

	if (node)
		start_cancel(ep, weft_send_of(node));
	return node;
}
