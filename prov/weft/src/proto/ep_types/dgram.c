/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/dgram.h"

#include "proto/msg/send.h"

/* Datagrams are dropped once the peer has made no room for this long. */
#define STALL_MAX (250 * WEFT_MS)

#define ON_THE_WIRE (FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA)
/*
 * Flags that suppress the inner send's completion: deferred work without a counter or FI_COMPLETION
 * reports no success.
 */
#define UNREPORTED (FI_INJECT | WEFT_OP_DEFERRED)

static bool is_worth_retrying(struct weft_peer *peer, uint64_t flags)
{
	const uint32_t head = peer->conn.chan ? peer->conn.chan->tx.head : 0;
	const uint64_t now = weft_now();

	/* Fast-path sends bypass this file, so detect their progress from the ring's head. */
	if (!peer->txq.stalled_at || head != peer->txq.stalled_pos)
		peer->txq.stalled_at = now;
	peer->txq.stalled_pos = head;
	return now - peer->txq.stalled_at < STALL_MAX && !(flags & WEFT_OP_TRIGGERED);
}

/*
 * A send to a connected peer completes at once. Earlier sends complete when the connection attempt
 * ends, so that they can report a peer that denies access.
 */
ssize_t weft_ep_dgram_send(struct weft_ep *ep, struct weft_peer *peer, const struct weft_op *op)
{
	const struct weft_comp_info comp = weft_op_comp_info(op);
	const bool at_once = weft_peer_up(peer);
	struct weft_op inner = *op;
	ssize_t ret;

	inner.flags &= ~(WEFT_COMPLETION_LEVELS | FI_FENCE);
	if (at_once) {
		inner.flags = (op->flags & ON_THE_WIRE) | UNREPORTED;
		inner.context = NULL;
		inner.cntr = NULL;
	}
	inner.flags |= WEFT_OP_EAGER;
	ret = weft_send_to(ep, peer, &inner);
	if (weft_likely(!ret))
		peer->txq.stalled_at = 0;
	else if (ret != -FI_EAGAIN || is_worth_retrying(peer, op->flags))
		return ret;
	else
		ep->datagrams_dropped++;
	if (at_once || ret)
		weft_complete_tx(ep, &comp, 0);
	return 0;
}
