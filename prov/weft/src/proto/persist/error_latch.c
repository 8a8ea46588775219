/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/error_latch.h"

#include "proto/rma/rma_op.h"

/* Whether one is queued after @node. It was posted by a program that knew of no failure. */
static bool fenced_commit_follows(const struct weft_peer *peer, const struct weft_list *node)
{
	while ((node = node->next) != &peer->queued) {
		if (weft_is_fenced_commit(weft_turn_ticket(node)->flags))
			return true;
	}
	return false;
}

void weft_commit_note_failure(struct weft_peer *peer, uint16_t kind, uint8_t terms)
{
	const uint8_t bans = weft_bans_for(kind, terms);

	peer->our_bans |= bans;
	if ((bans & WEFT_TERM_FLUSH) && !peer->fence_error)
		peer->fence_error = -WEFT_REFUSED_SUPPRESSED;
}

void weft_commit_note_request(struct weft_peer *peer, uint64_t flags, uint8_t terms)
{
	const int before = peer->fence_error;

	if ((flags & FI_TAGGED) || (terms & WEFT_TERM_RESUME))
		return;
	weft_commit_note_failure(peer, weft_request_kind(flags), terms);
	if (weft_is_fenced_commit(flags) && !fenced_commit_follows(peer, &peer->queued))
		peer->fence_error = before;
}

void weft_commit_void_resumptions(const struct weft_peer *peer, const struct weft_list *place)
{
	for (const struct weft_list *node = peer->queued.next; node != place; node = node->next) {
		if (weft_turn_is_request(node))
			weft_request_of(node)->forgives = false;
	}
}

int weft_commit_take_error(struct weft_peer *peer)
{
	const int error = peer->fence_error;

	if (error && !fenced_commit_follows(peer, peer->queued.next))
		peer->fence_error = 0;
	return error;
}
