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

/* Handles a batch of the channel's packets. */
void weft_rx_dispatch(struct weft_ep *ep, struct weft_chan *chan);
/* Handles the packets left in the channel of a peer whose connection is ending. */
void weft_rx_drain(struct weft_ep *ep, struct weft_peer *peer);

#endif
