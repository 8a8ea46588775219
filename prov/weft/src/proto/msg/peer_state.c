/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/peer_state.h"

#include "proto/core/send_op.h"
#include "proto/msg/unexpected.h"

void weft_eager_peer_init(struct weft_peer *peer)
{
	weft_list_init(&peer->eager.unacked);
}

void weft_eager_peer_up(struct weft_peer *peer)
{
	peer->eager.credits = WEFT_CREDITS;
	peer->eager.credits_low = false;
	peer->eager.no_push = false;
}

void weft_eager_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_peer_eager *eager = &peer->eager;

	weft_list_each(node, &eager->unacked)
		weft_send_complete(ep, weft_send_of(node), error);
	weft_unexpected_orphan(ep, peer);
	if (eager->rx_recv) {
		weft_recv_erase(eager->rx_recv);
		weft_recv_complete(ep, eager->rx_recv, error);
	}
	eager->rx_recv = NULL;
	eager->rx_missing = 0;
	eager->rx_push = false;
	eager->push_held_at = 0;
	eager->matches_needed = 0;
	eager->credits_to_return = 0;
	eager->acks_to_send = 0;
	eager->flags_changed = false;
}
