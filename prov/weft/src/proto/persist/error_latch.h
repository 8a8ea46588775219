/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's error latch: after an operation fails, later flushes, atomic writes and fenced
 * commits fail too, so that none reports lost data as durable. A resume clears the latch.
 *
 * A fenced commit (FI_FENCE with FI_COMMIT_COMPLETE) covers everything posted since the previous
 * one. A flush-all is queued ahead of it: a flush of all the connection's writes, which the fence
 * then waits for.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_PERSIST_ERROR_LATCH_H
#define WEFT_PROTO_PERSIST_ERROR_LATCH_H

#include "proto/core/peer.h"

WEFT_INLINE bool weft_is_fenced_commit(uint64_t flags)
{
	return (flags & (FI_FENCE | FI_COMMIT_COMPLETE)) == (FI_FENCE | FI_COMMIT_COMPLETE);
}

/* Sets the latch for a failed request with the packet kind @kind and the flags @persist. */
void weft_latch_set(struct weft_peer *peer, uint16_t kind, uint8_t persist);
/*
 * Sets the latch for a failed operation with the libfabric flags @flags. The failure of a fenced
 * commit carries over only to fenced commits that are already queued.
 */
void weft_latch_set_for_op(struct weft_peer *peer, uint64_t flags, uint8_t persist);

/* Passes the latch on, so that no flush to @successor covers writes that went to @previous. */
void weft_latch_inherit(struct weft_peer *successor, const struct weft_peer *previous);

/*
 * Returns the latched error for the fenced commit at the head of the transmit queue, or 0. Clears
 * that error unless another fenced commit is queued.
 */
int weft_latch_take_fence_error(struct weft_peer *peer);

/*
 * Returns the error with which the oldest queued operation must fail if it is a fenced commit, or
 * 0. Call this once the operation's fence is satisfied.
 */
WEFT_INLINE int weft_latch_check_fence(struct weft_peer *peer, uint64_t flags)
{
	return weft_unlikely(weft_is_fenced_commit(flags)) ? weft_latch_take_fence_error(peer) : 0;
}

#endif
