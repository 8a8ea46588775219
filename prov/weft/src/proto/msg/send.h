/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending messages, and choosing the protocol for each.
 *
 * A short message is sent eagerly, as a MSG, once the peer has given credits for it. A long message
 * uses rendezvous: only an RTS is sent, and the payload waits here until a receive matches it. So
 * does a short one that lacks credits while the peer reports that it is holding credits back. A
 * short message that the receiver can read by CMA faster than the sender can copy it goes as
 * single-copy eager: an RTS with SINGLE_COPY, which completes without a receive. On a stream, the
 * payload of a long message may precede its RTS (push.h).
 *
 * Order:   MSG and RTS packets reach a peer in the order of the calls.
 * Threads: the caller holds the engine lock.
 * Errors:  -FI_EAGAIN means that nothing was sent, and that progress will make room.
 */
#ifndef WEFT_PROTO_MSG_SEND_H
#define WEFT_PROTO_MSG_SEND_H

#include "proto/core/send_op.h"

/*
 * Sends or queues @op for @peer, and returns 0 or a negative error. The caller, usually
 * weft_send(), has checked that the endpoint can transmit.
 */
ssize_t weft_send_to(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op);
/*
 * Cancels the send or RMA operation with @context if nothing of it has been sent. If only its RTS
 * has been sent, asks the receiver to drop the RTS.
 */
void weft_send_cancel(struct weft_ep *ep, const void *context);

/*
 * Fast path for a message that fits one cache line, to a connected peer with credits and nothing
 * queued. Returns the channel, on which the caller must then call weft_chan_notify(). Returns NULL,
 * having done nothing, if the fast path does not apply.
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
