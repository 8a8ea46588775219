/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages as they arrive: finding each its receive, or keeping it.
 *
 * The handlers return 0, -EPROTO for a packet that makes no sense, or another error if the packet
 * is to stay where it is and be offered again.
 */
#ifndef WEFT_PROTO_MSG_RX_MSG_H
#define WEFT_PROTO_MSG_RX_MSG_H

#include "proto/core/recv_op.h"

/* Handles a MSG or an OFFER. Unless @may_keep, one that no receive wants gives -FI_EAGAIN. */
int weft_rx_msg(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_buffer);
int weft_rx_msg_cont(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Handles a whole datagram that came by no channel, whatever is under way on its peer's. */
int weft_rx_msg_connless(struct weft_ep *ep, const struct weft_envelope *msg, struct weft_body body,
			 bool may_buffer);

/*
 * The common case: a MSG that is whole in one packet, for a plain receive, whose completion goes
 * straight to a reader. Returns false, having done nothing, for any other. @kind is a constant, so
 * that the processor can look at the receive while it still waits for the packet.
 */
WEFT_INLINE bool weft_rx_msg_fast(struct weft_ep *ep, struct weft_peer *peer, struct weft_cq *cq,
				  const struct weft_pkt *pkt, const uint16_t kind)
{
	const size_t hdr_len = kind & WEFT_PKT_CQ_DATA ? 2 * WEFT_WORD : WEFT_WORD;
	const size_t len = pkt->len - hdr_len;
	const uint64_t tag = weft_get_word(pkt->bytes, 0);
	struct weft_match *match = weft_ep_match(ep, kind & WEFT_PKT_TAGGED);
	struct weft_posted *posted = weft_match_first_posted(match, peer->source, tag);
	struct fi_cq_tagged_entry entry;
	struct weft_recv *recv;

	if (weft_unlikely(!posted || len > WEFT_PIO_MAX - hdr_len))
		return false;
	recv = weft_container(posted, struct weft_recv, posted);
	if (weft_unlikely(!(recv->comp.flags & WEFT_OP_SIMPLE) || len > recv->size))
		return false;

	entry = (struct fi_cq_tagged_entry){
		.op_context = recv->comp.context,
		.flags = weft_recv_flags(kind),
		.len = len,
		.buf = recv->iov[0].iov_base,
		.data = kind & WEFT_PKT_CQ_DATA ? weft_get_word(pkt->bytes, 1) : 0,
		.tag = tag,
	};
	weft_match_remove_posted(match, posted);
	weft_pool_put(&ep->recvs, recv);
	weft_cq_write_direct(cq, &entry, peer->source->source_id);
	peer->eager.credits_to_return += weft_msg_cost(len);
	weft_copy(entry.buf, pkt->bytes + hdr_len, len);
	return true;
}

/* Whether weft_rx_msg_fast() may be used for the peer's packets while the queue has room. */
WEFT_INLINE bool weft_rx_msg_fast_allowed(const struct weft_ep *ep, const struct weft_peer *peer)
{
	return !peer->eager.rx_missing && !ep->cntrs[WEFT_CNTR_RECV] &&
	       !weft_ep_is_unconnected(ep) &&
	       (peer->source->source_id != FI_ADDR_NOTAVAIL || !ep->wants_source);
}

#endif
