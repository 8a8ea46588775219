/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/error_latch.h"

#include "proto/rma/rma_op.h"

/* Whether one is queued after @node. It was posted by a program that knew of no failure. */
static bool fenced_commit_follows(const struct weft_peer *peer, const struct weft_list *node)
{
	while ((node = node->next) != &peer->queued) {
		if (weft_is_fenced_commit(weft_txq_comp_info(node)->flags))
			return true;
	}
	return false;
}

void weft_latch_set(struct weft_peer *peer, uint16_t kind, uint8_t persist)
{
	const uint8_t bits = weft_latch_bits(kind, persist);

	peer->our_bans |= bits;
	if ((bits & WEFT_PERSIST_FLUSH) && !peer->fence_error)
		peer->fence_error = -WEFT_NAK_SUPPRESSED;
}

void weft_latch_set_for_op(struct weft_peer *peer, uint64_t flags, uint8_t persist)
{
	const int before = peer->fence_error;

	if ((flags & FI_TAGGED) || (persist & WEFT_PERSIST_RESUME))
		return;
	weft_latch_set(peer, weft_rma_kind(flags), persist);
	if (weft_is_fenced_commit(flags) && !fenced_commit_follows(peer, &peer->queued))
		peer->fence_error = before;
}

void weft_rma_void_resumes(const struct weft_peer *peer, const struct weft_list *place)
{
	for (const struct weft_list *node = peer->queued.next; node != place; node = node->next) {
		if (weft_txq_is_rma(node))
			weft_rma_op_of(node)->clears_latch = false;
	}
}

int weft_latch_take_fence_error(struct weft_peer *peer)
{
	const int error = peer->fence_error;

	if (error && !fenced_commit_follows(peer, peer->queued.next))
		peer->fence_error = 0;
	return error;
}
