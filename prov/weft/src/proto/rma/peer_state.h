/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life cycle of a peer's RMA state, struct weft_peer_rma.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_PEER_STATE_H
#define WEFT_PROTO_RMA_PEER_STATE_H

#include "proto/rma/rkey_cache.h"

void weft_rma_peer_init(struct weft_peer *peer);
/* Gives a new connection its full RMA credits. */
void weft_rma_peer_up(struct weft_peer *peer);
/*
 * Fails this endpoint's operations with @error and drops the peer's, when the connection has ended.
 * Call weft_rndv_peer_fail() first, so that no operation has an active transfer.
 */
void weft_rma_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error);

/* Whether the peer has RMA work that progress must do without waiting for a packet. */
static inline bool weft_rma_peer_busy(const struct weft_peer *peer)
{
	return peer->rma.acks_to_send || !weft_list_empty(&peer->rma.target_ops) ||
	       !weft_list_empty(&peer->rma.tagged_ops) ||
	       (peer->rma.rkeys && weft_native_busy(peer));
}

#endif
