/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's side of an offer that has gone out: streaming the payload, helping to move it by
 * DMA, or asking for it back. The handlers return -EPROTO for a packet that makes no sense.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_SEND_H
#define WEFT_PROTO_RNDV_RNDV_SEND_H

#include "proto/core/peer.h"

struct weft_send;

/* Takes an id off the packet, and finds the send if the peer has any business with it. */
struct weft_send *weft_rndv_take_send(const struct weft_ep *ep, const struct weft_peer *peer,
				      struct weft_pkt *pkt);

int weft_rndv_on_cts(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rndv_on_coop_req(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rndv_on_fin(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Moves a bounded amount. Returns whether it did anything. */
bool weft_rndv_send_progress(struct weft_ep *ep, struct weft_peer *peer);

#endif
