/* SPDX-License-Identifier: BSD-2-Clause */
/* What comes back for requests. The handlers return as those of arrive.h do. */
#ifndef WEFT_PROTO_RMA_RESPONSE_H
#define WEFT_PROTO_RMA_RESPONSE_H

#include "proto/rma/rma_op.h"

/* Handles ANSWER, REFUSAL, LEND and PARKED. */
int weft_rma_on_response(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rma_on_tagged_response(struct weft_ep *ep, const struct weft_peer *peer,
				struct weft_pkt *pkt);
/* The connection, and with it every loan, has ended. */
void weft_rma_fail_outstanding(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
