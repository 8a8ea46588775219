/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's side of an offer that has gone out: streaming the payload, helping to move it by
 * DMA, or asking for it back. The handlers return -EPROTO for a packet that makes no sense.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_SEND_H
#define WEFT_PROTO_RNDV_RNDV_SEND_H

#include "proto/core/send_op.h"

/* Lets the peer's DMA reach its payload, if that can be. Otherwise where is 0. */
struct weft_rndv_desc weft_rndv_expose(const struct weft_ep *ep, struct weft_send *send);

/* Sends the RTS of a queued send, and moves it to rts_sent. Returns false if there is no room. */
bool weft_rndv_send_rts(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send,
			bool single_copy);
/* As weft_send_complete(), but a send that serves a struct weft_rndv_xfer ends that transfer. */
void weft_rndv_send_complete(struct weft_ep *ep, struct weft_send *send, int error);

/* Takes an id off the packet, and finds the send if the peer has any business with it. */
struct weft_send *weft_rndv_take_send(const struct weft_ep *ep, const struct weft_peer *peer,
				      struct weft_pkt *pkt);

int weft_rndv_on_cts(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rndv_on_coop_req(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rndv_on_fin(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Moves a bounded amount. Returns whether it did anything. */
bool weft_rndv_send_progress(struct weft_ep *ep, struct weft_peer *peer);

/* Starts to cancel the unmatched RTS with @context. Returns whether there is one. */
bool weft_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context);
/* Asks for all the offers back that no receive has started on, but for those of injects. */
void weft_rndv_cancel_all(struct weft_ep *ep, struct weft_peer *peer);

/* Whether a LENT offer has yet to be read. */
bool weft_rndv_has_single_copy(const struct weft_peer *peer);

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
