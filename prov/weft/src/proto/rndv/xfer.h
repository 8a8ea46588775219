/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Internal rendezvous transfers. They move a payload as rendezvous does, by CMA, RDMA or RNDV_DATA
 * packets, but on behalf of the protocol itself: no receive is matched, and no completion is
 * written. RMA, tagged atomics and buffered rendezvous use them.
 *
 * The user of the sending side passes the descriptor to the peer in a packet of its own. After the
 * transfer, the user of the receiving side must send the packet that ends the send: a FIN or an RMA
 * response.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RNDV_XFER_H
#define WEFT_PROTO_RNDV_XFER_H

#include "proto/core/recv_op.h"

struct weft_send;

struct weft_rndv_xfer {
	/* Receiving side: stores bytes that arrived in a packet, at @offset in the payload. */
	void (*copy_in)(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body);
	/*
	 * Called when the transfer ends, possibly after the connection has ended. @error is 0, a
	 * negative errno or a negated NAK.
	 */
	void (*done)(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
		     int error);
	/* Until done() runs, the sending side has send set, and the receiving side recv. */
	struct weft_send *send;
	struct weft_recv *recv;
	/*
	 * Used instead of send and recv for an RMA read that the target answers with an RDMA WRITE:
	 * the registration of the result buffer at the initiator, and the WRITE at the target.
	 */
	struct weft_rdma_handle *rdma;
	/* Receiving side: others can see the buffer, so fail rather than write a byte twice. */
	bool at_most_once;
	bool fills_recv; /* a receive that the application posted waits for this transfer */
};

/*
 * Starts the sending side for @bytes, and fills in @desc for the peer. Only with @exposed may the
 * peer use CMA or RDMA. Returns false if no send can be allocated.
 */
bool weft_rndv_xfer_send(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 struct iovec bytes, bool exposed, struct weft_rndv_desc *desc);
/*
 * Starts the receiving side for @len bytes, which must not be 0. @buf is the contiguous
 * destination, or NULL if all bytes must pass through xfer->copy_in(). Returns false if memory is
 * short.
 */
bool weft_rndv_xfer_recv(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 const struct weft_rndv_desc *desc, size_t len, void *buf);
/*
 * Revokes the peer's access to the transfer's local buffer, without the peer's cooperation. The
 * buffer is safe as soon as weft_chan_cma_in_flight() is false. The transfer itself stays active
 * until it ends in the usual way.
 */
void weft_rndv_xfer_revoke(struct weft_peer *peer, struct weft_rndv_xfer *xfer);

/* Whether a CMA transfer of @len bytes is faster than sending them in packets. */
bool weft_rndv_xfer_is_faster(struct weft_chan *chan, size_t len);
/* Whether CMA reads can be revoked, which exposing the application's memory for RMA requires. */
bool weft_rndv_xfer_is_revocable(struct weft_chan *chan);

static inline bool weft_rndv_xfer_active(const struct weft_rndv_xfer *xfer)
{
	return xfer->send || xfer->recv;
}

#endif
