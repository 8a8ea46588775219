/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of rendezvous: moving the payload of an RTS into the receive that matched it.
 *
 * With CMA, both sides copy cooperatively, each claiming pieces, so a sender that makes no progress
 * only halves the speed. With RDMA, the receiver's adapter reads the whole payload. Otherwise, and
 * whenever CMA or RDMA fails, the receiver sends a CTS and the payload arrives in RNDV_DATA
 * packets.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RNDV_RNDV_RECV_H
#define WEFT_PROTO_RNDV_RNDV_RECV_H

#include "proto/core/recv_op.h"

/* Starts to move the payload of the RTS @desc into @recv, which has matched that RTS. */
void weft_rndv_recv_start(struct weft_ep *ep, struct weft_recv *recv,
			  const struct weft_rndv_desc *desc);
/*
 * Like weft_rndv_recv_start(), for a single-copy eager RTS. If the CPUs are oversubscribed, the
 * payload is read at once, and @recv has completed on return unless CMA failed.
 */
void weft_rndv_recv_single_copy(struct weft_ep *ep, struct weft_recv *recv,
				const struct weft_rndv_desc *desc);
/* Reads @len bytes at the peer's address @remote by CMA. Returns whether that succeeded. */
bool weft_rndv_cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len);

/*
 * Ends a receive whose whole payload has come in packets, and sends the FIN for recv->desc. The
 * receive fails if its sender has revoked the payload.
 */
void weft_rndv_recv_finish(struct weft_ep *ep, struct weft_recv *recv);

/* Returns where the body of the peer's next RNDV_DATA packet goes, or a length of 0. */
struct iovec weft_rndv_data_dest(const struct weft_peer *peer);
/* Handles an RNDV_DATA packet. Returns 0, or -EPROTO if it is malformed or unexpected. */
int weft_rndv_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Handles a COOP_DONE packet, the sender's report of one piece. Returns 0 or -EPROTO. */
int weft_rndv_on_coop_done(struct weft_peer *peer, struct weft_pkt *pkt);

/* Advances the peer's CMA and RDMA reads by a bounded amount. Returns whether it did any work. */
bool weft_rndv_recv_progress(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Stops direct copies into the buffer of @recv, so that the rest of the payload arrives in packets.
 * Returns whether the peer may still write to the buffer, in a cooperative copy.
 */
bool weft_rndv_recv_detach_buffer(struct weft_recv *recv);
/* Ends the peer's rendezvous receives, with @error unless fully copied. The channel is closed. */
void weft_rndv_recv_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Whether any transfer from the peer is for a receive that the application posted. */
bool weft_rndv_has_app_recvs(const struct weft_peer *peer);

#endif
