/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/error_latch.h"

#include "proto/core/txq.h"

/*
 * Whether a fenced commit is queued after @node. The application posted any such commit before it
 * could know of the failure at hand, so that commit must fail too.
 */
static bool fenced_commit_follows(const struct weft_peer *peer, const struct weft_list *node)
{
	while ((node = node->next) != &peer->txq.queue) {
		if (weft_is_fenced_commit(weft_txq_comp_info(node)->flags))
			return true;
	}
	return false;
}

void weft_latch_set(struct weft_peer *peer, uint16_t kind, uint8_t persist)
{
	const uint8_t bits = weft_latch_bits(kind, persist);

	peer->persist.tx_latch |= bits;
	if ((bits & WEFT_PERSIST_FLUSH) && !peer->persist.fence_error)
		peer->persist.fence_error = -WEFT_NAK_SUPPRESSED;
}

void weft_latch_set_for_op(struct weft_peer *peer, uint64_t flags, uint8_t persist)
{
	const int16_t before = peer->persist.fence_error;

	if ((flags & FI_TAGGED) || (persist & WEFT_PERSIST_RESUME))
		return;
	weft_latch_set(peer, weft_rma_kind(flags), persist);
	if (weft_is_fenced_commit(flags) && !fenced_commit_follows(peer, &peer->txq.queue))
		peer->persist.fence_error = before;
}

int weft_latch_take_fence_error(struct weft_peer *peer)
{
	const int error = peer->persist.fence_error;

	if (error && !fenced_commit_follows(peer, peer->txq.queue.next))
		peer->persist.fence_error = 0;
	return error;
}

void weft_latch_inherit(struct weft_peer *successor, const struct weft_peer *previous)
{
	successor->persist.tx_latch |= previous->persist.tx_latch;
	if (!successor->persist.fence_error)
		successor->persist.fence_error = previous->persist.fence_error;
}
