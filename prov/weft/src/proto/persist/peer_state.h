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
/* Ends the commits that wait for a sync. @was_up is whether the connection had been up. */
void weft_persist_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error, bool was_up);

/* Whether progress has persistence work for the peer that no packet will prompt. */
static inline bool weft_persist_peer_busy(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->persist.rx_commits);
}

#endif
