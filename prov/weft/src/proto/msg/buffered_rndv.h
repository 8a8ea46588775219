/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Buffered rendezvous: receiving the payload of an unexpected RTS into the provider's own memory,
 * before a receive has matched it.
 *
 * This serves messages whose sender must not depend on a receive being posted: a single-copy eager
 * message that CMA cannot read, and the injects of a sender that is closing. A receive may match
 * the message while the transfer is still under way.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_BUFFERED_RNDV_H
#define WEFT_PROTO_MSG_BUFFERED_RNDV_H

#include "proto/core/recv_op.h"

struct weft_buffered_rndv;

/*
 * Starts to receive the payload of the RTS @desc into a new buffer. @len is at most
 * WEFT_EAGER_LIMIT. Returns NULL, having done nothing, if memory is short.
 */
struct weft_buffered_rndv *weft_buffered_rndv_start(struct weft_ep *ep, struct weft_peer *peer,
						    const struct weft_rndv_desc *desc, size_t len);
/* Completes @recv with the payload, now or when all of it has arrived, and frees @buffered. */
void weft_buffered_rndv_deliver(struct weft_ep *ep, struct weft_buffered_rndv *buffered,
				struct weft_recv *recv);
/* Frees @buffered, now or when its transfer ends. */
void weft_buffered_rndv_discard(struct weft_buffered_rndv *buffered);

#endif
