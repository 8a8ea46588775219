/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Push: a rendezvous on a stream channel that sends the payload first, as a PUSH, and the RTS after
 * it. The receive is usually posted, so the CTS and its round trip are saved, and a sender that
 * goes on to compute has already given the message to the kernel.
 *
 * A PUSH that matches no receive waits briefly in the channel. It is then dropped, and its RTS is
 * an ordinary one. The receiver also asks for no more pushes, until RTSs match on arrival again. So
 * a push costs the receiver no memory, and completes, or is cancelled, as any rendezvous does.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_PUSH_H
#define WEFT_PROTO_MSG_PUSH_H

#include "proto/core/recv_op.h"
#include "proto/core/send_op.h"

/* Whether a send that needs rendezvous should be pushed. */
bool weft_push_is_preferred(const struct weft_peer *peer, const struct weft_send *send);
/* Sends as much of the PUSH and its RTS as fits. Returns whether the RTS has been sent. */
bool weft_push_send(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send);
/* Cancels the send with @context after its PUSH, if it is being pushed. Returns whether it is. */
bool weft_push_cancel(const struct weft_peer *peer, const void *context);

/*
 * Starts to receive a PUSH into @recv, or to drop it if @recv is NULL. Returns 0, or -FI_EAGAIN
 * while the PUSH should wait for a receive.
 */
int weft_push_start(const struct weft_envelope *msg, struct weft_recv *recv, struct weft_body body);
/* Makes the next unmatched PUSH be dropped at once. */
void weft_push_stop_waiting(struct weft_peer *peer);
/* Handles the RTS that ends a PUSH. Returns false if the RTS is still to be matched. */
bool weft_push_end(struct weft_ep *ep, struct weft_peer *peer, const struct weft_rndv_desc *desc);
/*
 * Records that an RTS has been handled, and whether it @matched on arrival, which shows whether a
 * PUSH would have.
 */
void weft_push_note_rts(struct weft_peer *peer, bool matched);

#endif
