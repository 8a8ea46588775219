/* SPDX-License-Identifier: BSD-2-Clause */
/* What comes back for requests. The handlers return as those of arrive.h do. */
#ifndef WEFT_PROTO_RMA_RESPONSE_H
#define WEFT_PROTO_RMA_RESPONSE_H

#include "proto/rma/rma_op.h"

/* Handles ANSWER, REFUSAL, LEND and PARKED. */
int weft_answer_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_answer_on_synced(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_answer_on_result(struct weft_ep *ep, const struct weft_peer *peer, struct weft_pkt *pkt);
/* The connection, and with it every loan, has ended. */
void weft_answer_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
