/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends on FI_EP_DGRAM endpoints. Datagrams use the same channels as reliable messages, and so get
 * the same coalescing, encryption and congestion control. But a datagram that finds no peer, no
 * room or no memory at the receiver is dropped, and its send still succeeds.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_TYPES_DGRAM_H
#define WEFT_PROTO_EP_TYPES_DGRAM_H

#include "proto/core/peer.h"

/*
 * Sends or drops a datagram, and returns 0 or a negative error. Returns -FI_EAGAIN while the peer
 * has no room, until the peer has stalled for so long that datagrams are dropped.
 */
ssize_t weft_ep_dgram_send(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op);

#endif
