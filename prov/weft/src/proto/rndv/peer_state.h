/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life cycle of a peer's rendezvous state, struct weft_peer_rndv.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RNDV_PEER_STATE_H
#define WEFT_PROTO_RNDV_PEER_STATE_H

#include "proto/core/peer.h"

void weft_rndv_peer_init(struct weft_peer *peer);
/* Ends all rendezvous sends and receives of the peer with @error. The channel is closed. */
void weft_rndv_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error);

/* Whether the peer has rendezvous work that progress must do without waiting for a packet. */
static inline bool weft_rndv_peer_busy(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->rndv.sar) || !weft_list_empty(&peer->rndv.coop) ||
	       !weft_list_empty(&peer->rndv.cancelling) || !weft_list_empty(&peer->rndv.copying);
}

#endif
