/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/peer_state.h"

#include "proto/rma/response.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rma/target_op.h"

void weft_rma_peer_init(struct weft_peer *peer)
{
	weft_list_init(&peer->rma.outstanding);
	weft_list_init(&peer->rma.target_ops);
	weft_list_init(&peer->rma.tagged_ops);
}

void weft_rma_peer_up(struct weft_peer *peer)
{
	peer->rma.credits = WEFT_CREDITS;
}

void weft_rma_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_rma_fail_outstanding(ep, peer, error);
	if (peer->rma.rkeys)
		weft_rkey_cache_close(ep, peer, error);
	weft_tagged_atomics_fail_all(ep, peer, error);
	weft_target_ops_drop(ep, peer);
}
