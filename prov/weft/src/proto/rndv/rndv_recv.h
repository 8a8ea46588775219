/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of an offer: getting the payload into the receive that took it.
 *
 * By DMA both sides copy, each claiming pieces, so an absent sender costs only its half of the
 * speed. An adapter reads it all. Otherwise, and whenever DMA fails, the sender is asked to stream.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_RECV_H
#define WEFT_PROTO_RNDV_RNDV_RECV_H

#include "proto/msg/recv.h"

/* @recv has been matched, and @offer is what it was matched with. */
void weft_fetch_start(struct weft_ep *ep, struct weft_recv *recv, const struct weft_offer *offer);
/* The same for an offer that is LENT. On a crowded host the receive has completed on return, unless
 * DMA fails. */
void weft_fetch_lent(struct weft_ep *ep, struct weft_recv *recv, const struct weft_offer *offer);
/* Of such an offer. Returns whether it could. */
bool weft_fetch_read_lent(struct weft_chan *chan, void *local, uint64_t remote, size_t len);

/* These return -EPROTO for a packet that makes no sense. */
int weft_fetch_on_chunk(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_fetch_on_helped(struct weft_peer *peer, struct weft_pkt *pkt);

/* Moves a bounded amount. Returns whether it did anything. */
bool weft_fetch_work(struct weft_ep *ep, struct weft_peer *peer);
/* Has all that is left of a loan come through place(). Returns whether the peer can still write. */
bool weft_fetch_leave_buffer(struct weft_recv *recv);
/* The channel has been closed. */
void weft_fetch_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Whether any of its transfers fills a receive that the application posted. */
bool weft_fetch_has_recvs(const struct weft_peer *peer);

#endif
