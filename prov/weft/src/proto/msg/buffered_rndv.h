/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Pulling the payload of an unexpected offer into our own memory, before a receive has matched it.
 *
 * It is for offers whose sender must not depend on a receive: a LENT one that DMA cannot read, and
 * the injects of a sender that is closing. A receive may match the offer while the pull goes on.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_MSG_BUFFERED_RNDV_H
#define WEFT_PROTO_MSG_BUFFERED_RNDV_H

#include "proto/core/recv_op.h"

struct weft_buffered_rndv;

/* @len is at most WEFT_EAGER_LIMIT. Returns NULL, having done nothing, if memory is short. */
struct weft_buffered_rndv *weft_buffered_rndv_start(struct weft_ep *ep, struct weft_peer *peer,
						    const struct weft_rndv_desc *desc, size_t len);
/* Completes @recv, now or when the payload is whole, and then frees @prepull. */
void weft_buffered_rndv_deliver(struct weft_ep *ep, struct weft_buffered_rndv *buffered,
				struct weft_recv *recv);
/* Frees @prepull, now or when the pull ends. */
void weft_buffered_rndv_discard(struct weft_buffered_rndv *buffered);

#endif
