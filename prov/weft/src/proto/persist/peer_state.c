/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/peer_state.h"

#include "proto/persist/commit.h"
#include "proto/persist/dirty_list.h"
#include "proto/persist/error_latch.h"

void weft_persist_peer_init(struct weft_peer *peer)
{
	weft_list_init(&peer->persist.tx_commits);
	weft_list_init(&peer->persist.rx_commits);
}

void weft_persist_peer_fail(struct weft_ep *ep, struct weft_peer *peer, int error, bool was_up)
{
	struct weft_list flushes;

	/* Completed writes may have been lost with the peer, so latch as for a failed write. */
	if (was_up)
		weft_latch_set(peer, WEFT_PKT_RMA_REQ, 0);
	weft_commits_fail_all(ep, peer, error);
	weft_list_init(&flushes);
	weft_dirty_list_close(&peer->persist.dirty, &flushes);
	weft_flushes_drop(&flushes);
	peer->persist.rx_latch = 0;
}
