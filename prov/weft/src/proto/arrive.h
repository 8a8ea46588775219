/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages as they arrive: finding each its receive, or keeping it.
 *
 * The handlers return 0, -EPROTO for a packet that makes no sense, or another error if the packet
 * is to stay where it is and be offered again.
 */
#ifndef WEFT_PROTO_ARRIVE_H
#define WEFT_PROTO_ARRIVE_H

#include "proto/recv.h"

/* Handles a MSG or an OFFER. Unless @may_keep, one that no receive wants gives -FI_EAGAIN. */
int weft_arrive(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_keep);
int weft_arrive_more(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/*
 * The common case: a whole MSG of one line, for the oldest receive, whose completion goes straight
 * to a reader. Returns false, having done nothing, for any other packet.
 */
WEFT_INLINE bool weft_arrive_short(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_pkt *pkt)
{
	const uint16_t kind = pkt->kind;
	const size_t head_len = kind & WEFT_PKT_DATA ? 2 * WEFT_WORD : WEFT_WORD;
	const size_t len = pkt->len - head_len;
	struct weft_match *match = weft_ep_match(ep, kind & WEFT_PKT_TAGGED);
	struct weft_recv *recv = weft_list_first(&match->posted, struct weft_recv, posted.order);
	struct fi_cq_tagged_entry entry;

	if (weft_unlikely((kind & ~(WEFT_PKT_TAGGED | WEFT_PKT_DATA)) != WEFT_PKT_MSG ||
			  pkt->len < head_len || peer->missing || weft_list_empty(&match->posted)))
		return false;
	entry.tag = weft_get_word(pkt->bytes, 0);
	if (weft_unlikely(!weft_posted_fits(&recv->posted, peer, entry.tag) ||
			  recv->posted.serial ||
			  (recv->flags & (FI_COMPLETION | FI_MULTI_RECV)) != FI_COMPLETION ||
			  recv->iov_count != 1 || len > recv->size || !ep->rx.cq->room ||
			  ep->rx.cntr || (peer->addr == FI_ADDR_NOTAVAIL && ep->wants_source)))
		return false;

	entry.op_context = recv->context;
	entry.flags = weft_recv_flags(kind);
	entry.len = len;
	entry.buf = recv->iov[0].iov_base;
	entry.data = kind & WEFT_PKT_DATA ? weft_get_word(pkt->bytes, 1) : 0;
	weft_copy_short(entry.buf, pkt->bytes + head_len, len);
	weft_cq_hand_over(ep->rx.cq, &entry, peer->addr);
	weft_list_remove(&recv->posted.order);
	weft_pool_put(&ep->recvs, recv);
	peer->owed += weft_msg_cost(len);
	return true;
}

#endif
