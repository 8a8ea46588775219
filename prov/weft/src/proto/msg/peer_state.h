/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life cycle of a peer's eager state, struct weft_peer_eager.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_PEER_STATE_H
#define WEFT_PROTO_MSG_PEER_STATE_H

#include "proto/msg/credit.h"

void weft_eager_peer_init(struct weft_peer *peer);
/* Gives a new connection its full eager credits. */
void weft_eager_peer_up(struct weft_peer *peer);
/*
 * Fails the unacked sends and the partly received message with @error, when the connection has
 * ended. Unexpected messages that have fully arrived can still be received.
 */
void weft_eager_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error);

/* Whether the peer has eager work that progress must do without waiting for a packet. */
static inline bool weft_eager_peer_busy(const struct weft_peer *peer)
{
	return peer->eager.single_copy || weft_credit_update_due(peer);
}

#endif
