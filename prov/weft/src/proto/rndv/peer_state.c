/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/peer_state.h"

#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

void weft_rndv_peer_init(struct weft_peer *peer)
{
	weft_list_init(&peer->rndv.rts_sent);
	weft_list_init(&peer->rndv.sar);
	weft_list_init(&peer->rndv.coop);
	weft_list_init(&peer->rndv.cancelling);
	weft_list_init(&peer->rndv.cts_sent);
	weft_list_init(&peer->rndv.copying);
}

void weft_rndv_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_list *const sends[] = { &peer->rndv.sar, &peer->rndv.coop,
					    &peer->rndv.cancelling, &peer->rndv.rts_sent };

	for (size_t i = 0; i < WEFT_COUNT(sends); i++) {
		weft_list_each(node, sends[i])
			weft_rndv_send_complete(ep, weft_send_of(node), error);
	}
	weft_rndv_recv_fail_all(ep, peer, error);
}
