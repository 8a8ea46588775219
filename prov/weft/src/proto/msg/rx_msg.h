/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Arriving messages: each is matched to a posted receive, or kept as an unexpected message.
 *
 * Errors:  a handler returns 0, or -EPROTO for a malformed packet. After any other error the packet
 *          stays in the channel, and is handled again later.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_RX_MSG_H
#define WEFT_PROTO_MSG_RX_MSG_H

#include "proto/core/recv_op.h"

/* Handles a MSG, PUSH or RTS. Returns -FI_EAGAIN if no receive matches and @may_buffer is false. */
int weft_rx_msg(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_buffer);
/* Returns where the body of the peer's next MSG_CONT packet goes, or a length of 0. */
struct iovec weft_rx_msg_cont_dest(const struct weft_peer *peer);
/* Handles a MSG_CONT packet: the next fragment of an eager message or of a PUSH. */
int weft_rx_msg_cont(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/*
 * Handles a complete datagram that arrived outside any channel, such as a multicast message. A
 * fragmented message that is arriving on the peer's channel is not affected. @may_buffer is as for
 * weft_rx_msg().
 */
int weft_rx_msg_connless(struct weft_ep *ep, const struct weft_envelope *msg, struct weft_body body,
			 bool may_buffer);

/*
 * Fast path for a single-packet MSG that matches a WEFT_OP_SIMPLE receive, and whose completion is
 * written straight into the buffer of a running fi_cq_read(). Returns false, having done nothing,
 * if the fast path does not apply. @kind is a compile-time constant, so that the CPU can load the
 * receive while it still waits for the packet's cache line.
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

/* Whether weft_rx_msg_fast() may be used for the peer's packets, given room for a completion. */
WEFT_INLINE bool weft_rx_msg_fast_allowed(const struct weft_ep *ep, const struct weft_peer *peer)
{
	return !peer->eager.rx_missing && !ep->cntrs[WEFT_CNTR_RECV] &&
	       !weft_ep_is_unconnected(ep) &&
	       (peer->source->source_id != FI_ADDR_NOTAVAIL || !ep->wants_source);
}

#endif
