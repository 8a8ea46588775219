/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting a send: chooses between a multicast group, a datagram and a reliable message.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_TX_DISPATCH_H
#define WEFT_PROTO_EP_TX_DISPATCH_H

#include "proto/core/ep.h"

/* Returns 0 or a negative errno. After -FI_EAGAIN nothing was sent. */
ssize_t weft_send(struct weft_ep *ep, const struct weft_op *op);

#endif
