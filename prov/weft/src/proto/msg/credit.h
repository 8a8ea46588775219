/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control for eager messages. A CREDIT packet returns credits to the sender, acks delivered
 * messages, and says whether the receiver is holding credits back or wants no PUSH.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_CREDIT_H
#define WEFT_PROTO_MSG_CREDIT_H

#include "proto/core/peer.h"

/* Sends a CREDIT packet. Returns false if the channel has no room. */
bool weft_credit_update_try_send(struct weft_peer *peer);
/* Sends a CREDIT packet now, or leaves that to progress if the channel has no room. */
void weft_credit_update_send(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Call before a long message. On a stream, it returns credits in the same system call, so that an
 * exchange needs no separate send for them.
 */
void weft_credit_piggyback(struct weft_peer *peer);
/* Handles a CREDIT packet. Returns 0, or -EPROTO if it is malformed. */
int weft_credit_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Whether a CREDIT packet should be sent: for acks, changed flags, or a batch of credits. */
WEFT_INLINE bool weft_credit_update_due(const struct weft_peer *peer)
{
	return peer->eager.acks_to_send || peer->eager.flags_changed ||
	       peer->eager.credits_to_return >= WEFT_CREDIT_BATCH;
}

#endif
