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

#include "proto/core/complete.h"
#include "proto/core/txq.h"

struct weft_rndv_xfer;

enum weft_send_state {
	WEFT_SEND_FREE,
	WEFT_SEND_QUEUED,
	WEFT_SEND_UNACKED,
	WEFT_SEND_RTS_SENT,
	WEFT_SEND_CANCELLING, /* offered, and RECALL has yet to go */
	WEFT_SEND_SAR,
	WEFT_SEND_COOP,
};

struct weft_send {
	_Alignas(WEFT_CACHE_LINE) struct weft_txq_entry txq; /* on the peer's list for its state */
	struct weft_peer *peer;
	enum weft_send_state state;
	uint32_t iov_count;
	struct weft_comp_info comp;
	struct weft_rndv_xfer *xfer; /* which it serves, if it is no message */
	bool revoked; /* its buffer has been taken back, and is not read any more */
	bool single_copy; /* it was offered in place of a MSG */
	bool closing_sent; /* a CLOSING has followed its offer */
	uint64_t tag;
	uint64_t data;
	size_t len;
	size_t done; /* bytes; or pieces, while helping */
	size_t recv_len; /* by the receive that took the offer */
	uint64_t recv_addr;
	weft_coop_id_t coop;
	struct weft_rdma_handle *mr;
	void *inject_buf; /* of an injected payload */
	struct iovec iov[WEFT_IOV_MAX];
};

ssize_t weft_send(struct weft_ep *ep, const struct weft_op *op);
/* The same, after its checks. */
ssize_t weft_send_to(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op);
/* It is on no list yet. NULL if memory is short. */
struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op);
/* Lets the peer's DMA reach its payload, if that can be. Otherwise where is 0. */
struct weft_rndv_desc weft_rndv_expose(const struct weft_ep *ep, struct weft_send *send);
enum weft_tx_result weft_send_advance(struct weft_ep *ep, struct weft_peer *peer,
				      struct weft_send *send);
/* Takes @send off its list. */
void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error);
/* Those that have left. */
void weft_send_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Whether a LENT offer has yet to be read. */
bool weft_rndv_has_single_copy(const struct weft_peer *peer);
/* Cancels a send or a request that has not left, or asks for its offer back. */
void weft_send_cancel(struct weft_ep *ep, const void *context);
/* Asks for all the offers back that no receive has started on, but for those of injects. */
void weft_rndv_cancel_all(struct weft_ep *ep, struct weft_peer *peer);
/* Handles a STATUS packet. */
int weft_credit_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

WEFT_INLINE uint16_t weft_msg_kind(uint64_t flags, enum weft_pkt_kind type)
{
	return (uint16_t)(type | (flags & FI_TAGGED ? WEFT_PKT_TAGGED : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_CQ_DATA : 0));
}

WEFT_INLINE uint16_t weft_rts_kind(uint64_t flags)
{
	return weft_msg_kind(flags, WEFT_PKT_RTS) | (weft_is_inject(flags) ? WEFT_PKT_INJECTED : 0);
}

/* Writes the words that start a MSG or an OFFER, and returns how many. */
WEFT_INLINE size_t weft_put_envelope(void *hdr, uint64_t flags, uint64_t tag, uint64_t data)
{
	weft_put_word(hdr, 0, tag);
	if (!(flags & FI_REMOTE_CQ_DATA))
		return 1;
	weft_put_word(hdr, 1, data);
	return 2;
}

WEFT_INLINE size_t weft_envelope_len(uint64_t flags)
{
	return flags & FI_REMOTE_CQ_DATA ? 2 * WEFT_WORD : WEFT_WORD;
}

WEFT_INLINE struct weft_send *weft_send_of(const struct weft_list *entry)
{
	return weft_container(entry, struct weft_send, txq.entry);
}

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
	chan = peer->direct;
	if (weft_unlikely(!chan || peer->credit < weft_msg_cost(len) ||
			  (cntr && !weft_cntr_has_no_waiters(cntr)) ||
			  ((op->flags & FI_COMPLETION) && !weft_cq_can_push(ep->tx.cq))))
		return NULL;
	hdr = weft_chan_reserve_short(chan);
	if (weft_unlikely(!hdr))
		return NULL;

	weft_put_envelope(hdr, op->flags, op->tag, op->data);
	weft_copy_short(hdr + hdr_len, buf, len);
	weft_chan_commit_short(chan, weft_msg_kind(op->flags, WEFT_PKT_MSG), hdr_len + len);
	peer->credit -= weft_msg_cost(len);

	if (op->flags & FI_COMPLETION) {
		const struct fi_cq_tagged_entry entry = weft_tx_entry(op->context, op->flags);

		weft_cq_push(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL);
	}
	if (cntr)
		cntr->value++;
	return chan;
}

#endif
