/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's side of rendezvous: sending the RTS, and then sending the payload in RNDV_DATA
 * packets (segmentation and reassembly, SAR), taking part in a cooperative CMA copy, or cancelling.
 *
 * Errors:  a packet handler returns 0, or -EPROTO for a malformed or unexpected packet.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_SEND_H
#define WEFT_PROTO_RNDV_RNDV_SEND_H

#include "proto/core/send_op.h"

/*
 * Returns the descriptor for the send's RTS, after registering the payload if RDMA is to read it.
 * The descriptor's addr is 0 if the peer can use neither CMA nor RDMA.
 */
struct weft_rndv_desc weft_rndv_expose(const struct weft_ep *ep, struct weft_send *send);

/*
 * Sends the RTS of a queued send, with the packet @flags, and moves the send to
 * peer->rndv.rts_sent. Returns false if the channel has no room.
 */
bool weft_rndv_send_rts(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send,
			uint16_t flags);
/* Like weft_send_complete(), but the send of an internal transfer calls xfer->done() instead. */
void weft_rndv_send_complete(struct weft_ep *ep, struct weft_send *send, int error);

/*
 * Takes a send's id off the packet, and returns that send. Returns NULL unless the send is to @peer
 * and in a state in which the receiver may refer to it.
 */
struct weft_send *weft_rndv_take_send(const struct weft_ep *ep, const struct weft_peer *peer,
				      struct weft_pkt *pkt);

/* Handles a CTS packet: the receiver asks for the payload in RNDV_DATA packets. */
int weft_rndv_on_cts(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Handles a COOP_REQ packet: the receiver asks the sender to write pieces by CMA. */
int weft_rndv_on_coop_req(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Handles a FIN packet, which completes the send with the status that it carries. */
int weft_rndv_on_fin(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Advances the peer's rendezvous sends by a bounded amount. Returns whether it did any work. */
bool weft_rndv_send_progress(struct weft_ep *ep, struct weft_peer *peer);

/* Starts to cancel the unmatched RTS with @context. Returns whether there is one. */
bool weft_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context);
/* Starts to cancel every RTS to the peer of which no payload has been sent, except for injects. */
void weft_rndv_cancel_all(struct weft_ep *ep, struct weft_peer *peer);

/* Whether a single-copy eager send to the peer is still waiting for its payload to be taken. */
bool weft_rndv_has_single_copy(const struct weft_peer *peer);

/* The packet type and flags of the RTS for an operation with the libfabric flags @flags. */
WEFT_INLINE uint16_t weft_rts_kind(uint64_t flags)
{
	return weft_msg_kind(flags, WEFT_PKT_RTS) | (weft_is_inject(flags) ? WEFT_PKT_INJECTED : 0);
}

/* Whether the receiver may read the payload from the application's buffer. */
static inline bool weft_rndv_can_expose(const struct weft_send *send)
{
	return send->iov_count == 1 && !(send->comp.flags & FI_INJECT) && !send->revoked;
}

#endif
