/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's side of persistence: what one failure means for later operations.
 *
 * A fenced commit answers for all that was posted since the last. A barrier goes ahead of it in the
 * queue: a flush that covers all the connection's writes, and that the fence then waits for.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_PERSIST_ERROR_LATCH_H
#define WEFT_PROTO_PERSIST_ERROR_LATCH_H

#include "proto/core/peer.h"

WEFT_INLINE bool weft_is_fenced_commit(uint64_t flags)
{
	return (flags & (FI_FENCE | FI_COMMIT_COMPLETE)) == (FI_FENCE | FI_COMMIT_COMPLETE);
}

/* A request of that kind has failed. */
void weft_latch_set(struct weft_peer *peer, uint16_t kind, uint8_t persist);
/* The same for one with those flags. A fenced commit passes its failure only to those queued. */
void weft_latch_set_for_op(struct weft_peer *peer, uint64_t flags, uint8_t persist);

/* Passes the latch on, so that no flush to @successor covers writes that went to @previous. */
void weft_latch_inherit(struct weft_peer *successor, const struct weft_peer *previous);

int weft_latch_take_fence_error(struct weft_peer *peer);

/* For the oldest in the queue, once past its fence: the error that it must fail with, or 0. */
WEFT_INLINE int weft_latch_check_fence(struct weft_peer *peer, uint64_t flags)
{
	return weft_unlikely(weft_is_fenced_commit(flags)) ? weft_latch_take_fence_error(peer) : 0;
}

#endif
