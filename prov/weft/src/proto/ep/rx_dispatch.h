/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Taking packets from a channel, and giving each to its handler.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_RX_DISPATCH_H
#define WEFT_PROTO_EP_RX_DISPATCH_H

#include "proto/core/peer.h"

#define WEFT_RX_BATCH 64

/* Handles a batch of the channel's packets. */
void weft_rx_dispatch(struct weft_ep *ep, struct weft_chan *chan);
/* Handles all that a departed peer left in its channel. */
void weft_rx_drain(struct weft_ep *ep, struct weft_peer *peer);

#endif
