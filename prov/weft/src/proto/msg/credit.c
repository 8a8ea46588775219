/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/credit.h"

#include <errno.h>

#include "proto/core/ctrl.h"
#include "proto/core/send_op.h"

/* Fewer credits are not worth the bytes of a CREDIT packet. */
#define PIGGYBACK_MIN (32 * WEFT_KIB)

/* Commits a CREDIT packet, and leaves the notification to the caller. */
static bool commit_update(struct weft_peer *peer)
{
	const uint64_t flags = (peer->eager.credits_held >= WEFT_CREDIT_LOW ? WEFT_CREDIT_IS_LOW :
									      0) |
			       (peer->eager.matches_needed ? WEFT_CREDIT_NO_PUSH : 0);
	const uint64_t words[] = { peer->eager.credits_to_return, peer->eager.acks_to_send, flags };

	if (!weft_ctrl_try_commit(peer, WEFT_PKT_CREDIT, words, WEFT_COUNT(words)))
		return false;
	peer->eager.credits_to_return = 0;
	peer->eager.acks_to_send = 0;
	peer->eager.flags_changed = false;
	return true;
}

bool weft_credit_update_try_send(struct weft_peer *peer)
{
	if (!commit_update(peer))
		return false;
	weft_chan_notify(peer->conn.chan);
	return true;
}

void weft_credit_piggyback(struct weft_peer *peer)
{
	if (peer->conn.chan->is_stream && peer->eager.credits_to_return >= PIGGYBACK_MIN)
		commit_update(peer);
}

void weft_credit_update_send(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!weft_credit_update_try_send(peer))
		weft_peer_schedule(ep, peer);
}

int weft_credit_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t credits, acks, flags;

	if (!weft_pkt_take(pkt, &credits) || !weft_pkt_take(pkt, &acks) ||
	    !weft_pkt_take(pkt, &flags) || credits > WEFT_CREDITS - peer->eager.credits)
		return -EPROTO;
	peer->eager.credits += (uint32_t)credits;
	peer->eager.credits_returned += (uint32_t)credits;
	peer->eager.credits_low = flags & WEFT_CREDIT_IS_LOW;
	peer->eager.no_push = flags & WEFT_CREDIT_NO_PUSH;
	for (; acks; acks--) {
		if (weft_list_empty(&peer->eager.unacked))
			return -EPROTO;
		weft_send_complete(ep, weft_send_of(peer->eager.unacked.next), 0);
	}
	return 0;
}
