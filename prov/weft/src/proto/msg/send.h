/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending.
 *
 * A message goes at once, as a MSG, if it is short and the peer has given credit for it. If it is
 * long, or the peer has said that credit is scarce, only an OFFER goes, and the payload waits here
 * until a receive takes it. A short message that the receiver can read faster than we can write
 * it goes as a LENT offer, which needs no receive.
 *
 * Order:   MSGs and OFFERs reach a peer in the order of the calls.
 * Threads: every call needs the engine held.
 * Errors:  -FI_EAGAIN means that nothing was sent, and that progress will make room.
 */
#ifndef WEFT_PROTO_MSG_SEND_H
#define WEFT_PROTO_MSG_SEND_H

#include "proto/core/send_op.h"

/* The same, after its checks. */
ssize_t weft_send_to(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op);
/* Cancels a send or a request that has not left, or asks for its offer back. */
void weft_send_cancel(struct weft_ep *ep, const void *context);

/*
 * The common case, with no call: a message of one line to a peer that is ready for it. Returns the
 * channel, which is owed weft_chan_notify(); or NULL, having done nothing.
 */
WEFT_INLINE struct weft_chan *weft_send_short(struct weft_ep *ep, const void *buf,
					      const struct weft_op *op)
{
	const size_t len = op->len;
	const size_t hdr_len = weft_envelope_len(op->flags);
	struct weft_peer *peer = weft_ep_peer(ep, op->addr);
	struct weft_cntr *cntr = ep->cntrs[WEFT_CNTR_SEND];
	struct weft_chan *chan;
	uint8_t *hdr;

	if (weft_unlikely(
		    !peer || (!buf && len) || len > WEFT_PIO_SHORT - hdr_len ||
		    (op->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE |
				  FI_FENCE | FI_TRIGGER | FI_MULTICAST))))
		return NULL;
	chan = peer->fast_msg_chan;
	if (weft_unlikely(!chan || peer->eager.credits < weft_msg_cost(len) ||
			  (cntr && !weft_cntr_has_no_waiters(cntr)) ||
			  ((op->flags & FI_COMPLETION) && !weft_cq_can_push(ep->tx.cq))))
		return NULL;
	hdr = weft_chan_reserve_short(chan);
	if (weft_unlikely(!hdr))
		return NULL;

	weft_put_envelope(hdr, op->flags, op->tag, op->data);
	weft_copy_short(hdr + hdr_len, buf, len);
	weft_chan_commit_short(chan, weft_msg_kind(op->flags, WEFT_PKT_MSG), hdr_len + len);
	peer->eager.credits -= weft_msg_cost(len);

	if (op->flags & FI_COMPLETION) {
		const struct fi_cq_tagged_entry entry = weft_tx_entry(op->context, op->flags);

		weft_cq_push(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL);
	}
	if (cntr)
		cntr->value++;
	return chan;
}

#endif
