/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Taking packets from a channel, and passing each to the handler for its type.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_RX_DISPATCH_H
#define WEFT_PROTO_EP_RX_DISPATCH_H

#include "proto/core/peer.h"

/* The most packets in one batch from one channel. */
#define WEFT_RX_BATCH 64

/* Handles up to WEFT_RX_BATCH of the channel's packets. Returns whether there were any. */
bool weft_rx_dispatch(struct weft_ep *ep, struct weft_chan *chan);
/* As weft_rx_dispatch(), for a channel that has rings. */
void weft_rx_dispatch_ring(struct weft_ep *ep, struct weft_chan *chan);
/* Handles all that a departed peer left in its channel. */
void weft_rx_drain(struct weft_ep *ep, struct weft_peer *peer);
/* Handles all the input that the kernel has acknowledged, on a stream that is about to be aborted.
 */
void weft_rx_drain_stream(struct weft_ep *ep, struct weft_peer *peer);

#endif
