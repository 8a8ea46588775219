/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's handling of responses to RMA and atomic requests.
 *
 * Errors:  a packet handler returns 0, or -EPROTO for a malformed or unexpected packet.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_RESPONSE_H
#define WEFT_PROTO_RMA_RESPONSE_H

#include "proto/rma/rma_op.h"

/* Handles RMA_RESP_DATA, which continues the results of an RMA_RESP. */
int weft_rma_on_response_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Returns where the body of the peer's next RMA_RESP_DATA packet goes, or a length of 0. */
struct iovec weft_rma_response_dest(const struct weft_peer *peer);
/* Handles an RMA_RESP, RMA_NAK, READ_RTS or COMMIT_PENDING packet. */
int weft_rma_on_response(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Handles a TAGGED_RESP packet, which carries results of a tagged atomic. */
int weft_rma_on_tagged_response(struct weft_ep *ep, const struct weft_peer *peer,
				struct weft_pkt *pkt);
/* Fails the operations that wait for a response. The connection and its transfers have ended. */
void weft_rma_fail_outstanding(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
