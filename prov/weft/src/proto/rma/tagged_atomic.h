/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of a tagged atomic, which operates on the buffer of the receive that it
 * matches.
 *
 * A tagged atomic arrives as an RTS, so it is matched, kept as unexpected, peeked at and cancelled
 * like any other RTS. Once a receive has matched, an internal rendezvous transfer brings the
 * operands, the atomic is applied, and any results are sent back.
 *
 * Order:   a peer's tagged atomics are applied in the order in which they were matched.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_TAGGED_ATOMIC_H
#define WEFT_PROTO_RMA_TAGGED_ATOMIC_H

#include "proto/core/recv_op.h"

/*
 * Starts the tagged atomic with the RTS @desc, which @recv has matched. @operands is NULL unless a
 * buffered rendezvous has already received them and sent the FIN. An atomic that was buffered
 * fetches nothing.
 */
void weft_tagged_atomic_start(struct weft_ep *ep, struct weft_recv *recv,
			      const struct weft_rndv_desc *desc, const uint8_t *operands);
/*
 * Applies and completes the peer's tagged atomics that are ready. Returns whether it did any work.
 */
bool weft_tagged_atomics_progress(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Completes the peer's tagged atomics, after the connection and its transfers have ended. Those
 * with buffered operands are still applied; those that are not applied fail with @error.
 */
void weft_tagged_atomics_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
