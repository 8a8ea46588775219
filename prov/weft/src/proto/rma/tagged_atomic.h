/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of a tagged atomic, which amends the buffer of the receive that it matches.
 *
 * It comes as an offer, so it is matched, kept, peeked at and recalled as any other. Once a receive
 * has taken it, its operands are borrowed and applied, and its results sent back.
 *
 * Order:   a peer's tagged atomics are applied in the order in which they were matched.
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_RMA_TAGGED_ATOMIC_H
#define WEFT_PROTO_RMA_TAGGED_ATOMIC_H

#include "proto/core/recv_op.h"

/*
 * @recv has been matched, and has its offer. @operands is NULL unless they have been pulled
 * already, which has ended the offer; such an atomic fetches nothing.
 */
void weft_tagged_atomic_start(struct weft_ep *ep, struct weft_recv *recv,
			      const struct weft_rndv_desc *desc, const uint8_t *operands);
/* Returns whether it did anything. */
bool weft_tagged_atomics_progress(struct weft_ep *ep, struct weft_peer *peer);
/* The connection, and with it every loan, has ended. */
void weft_tagged_atomics_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
