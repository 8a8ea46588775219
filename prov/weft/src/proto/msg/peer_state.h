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
/* Gives a new connection its full credits. */
void weft_eager_peer_up(struct weft_peer *peer);
/* Fails unacked sends and the partly received message. Whole unexpected messages stay. */
void weft_eager_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error);

/* Whether progress has eager work for the peer that no packet will prompt. */
static inline bool weft_eager_peer_busy(const struct weft_peer *peer)
{
	return peer->eager.single_copy || weft_credit_update_due(peer);
}

#endif
