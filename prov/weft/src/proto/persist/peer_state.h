/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life cycle of a peer's persistence state, struct weft_peer_persist.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_PERSIST_PEER_STATE_H
#define WEFT_PROTO_PERSIST_PEER_STATE_H

#include "proto/core/peer.h"

void weft_persist_peer_init(struct weft_peer *peer);
/*
 * Ends the pending commits in both directions and frees the dirty list, when the connection has
 * ended. With @was_up, meaning that the connection had been established, also sets the error latch.
 */
void weft_persist_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error, bool was_up);

/* Whether the peer has commits that progress must check without waiting for a packet. */
static inline bool weft_persist_peer_busy(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->persist.rx_commits);
}

#endif
