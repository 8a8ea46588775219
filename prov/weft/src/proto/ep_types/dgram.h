/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Datagrams. They go by the same channels as other messages, and so are packed, sealed and kept
 * from flooding the network. They differ in that nobody waits for them: one that finds no peer, no
 * room or no memory at the receiver is dropped, and its send succeeds.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_TYPES_DGRAM_H
#define WEFT_PROTO_EP_TYPES_DGRAM_H

#include "proto/core/peer.h"

ssize_t weft_ep_dgram_send(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op);

#endif
