/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of an offer: getting the payload into the receive that took it.
 *
 * By DMA both sides copy, each claiming pieces, so an absent sender costs only its half of the
 * speed. An adapter reads it all. Otherwise, and whenever DMA fails, the sender is asked to stream.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_RECV_H
#define WEFT_PROTO_RNDV_RNDV_RECV_H

#include "proto/core/recv_op.h"

/* @recv has been matched, and @offer is what it was matched with. */
void weft_rndv_recv_start(struct weft_ep *ep, struct weft_recv *recv,
			  const struct weft_rndv_desc *desc);
/* The same for an offer that is LENT. On a crowded host the receive has completed on return, unless
 * DMA fails. */
void weft_rndv_recv_single_copy(struct weft_ep *ep, struct weft_recv *recv,
				const struct weft_rndv_desc *desc);
/* Of such an offer. Returns whether it could. */
bool weft_rndv_cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len);

/* These return -EPROTO for a packet that makes no sense. */
int weft_rndv_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rndv_on_coop_done(struct weft_peer *peer, struct weft_pkt *pkt);

/* Moves a bounded amount. Returns whether it did anything. */
bool weft_rndv_recv_progress(struct weft_ep *ep, struct weft_peer *peer);
/* Has all that is left of a loan come through place(). Returns whether the peer can still write. */
bool weft_rndv_recv_detach_buffer(struct weft_recv *recv);
/* The channel has been closed. */
void weft_rndv_recv_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Whether any of its transfers fills a receive that the application posted. */
bool weft_rndv_has_app_recvs(const struct weft_peer *peer);

#endif
