/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A payload that travels as that of an offer does, by DMA or in chunks, but for the protocol's own
 * ends: no receive is matched, and no completion is written.
 *
 * One side lends a buffer and tells the other of it in a packet of its own. The other borrows it,
 * and afterwards owes the packet that ends the loan.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_RNDV_XFER_H
#define WEFT_PROTO_RNDV_XFER_H

#include "proto/core/recv_op.h"

struct weft_send;

struct weft_rndv_xfer {
	/* The borrower's: takes bytes that came in a packet. */
	void (*copy_in)(struct weft_rndv_xfer *xfer, size_t offset, struct weft_body body);
	/* May come when the connection has ended. @error may be a refusal. */
	void (*done)(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
		     int error);
	/* One of these is set until then. */
	struct weft_send *send;
	struct weft_recv *recv;
	/* Or, for a read that an adapter writes: the grant at one end, the move at the other. */
	struct weft_rdma_handle *rdma;
	/* The borrower's: others can see its buffer, so it fails rather than write a byte twice. */
	bool at_most_once;
	bool fills_recv; /* a receive that the application posted waits for it to end */
};

/* Fills in @offer, with a way for DMA if @exposed. Returns false if memory is short. */
bool weft_rndv_xfer_send(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 struct iovec bytes, bool exposed, struct weft_rndv_desc *desc);
/* @len is not 0. @whole is where all of it goes, or NULL if only place() can tell. */
bool weft_rndv_xfer_recv(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 const struct weft_rndv_desc *desc, size_t len, void *buf);
/*
 * Takes our buffer back without the peer's help, as soon as weft_chan_cma_in_flight() is false. The
 * loan still has to end.
 */
void weft_rndv_xfer_revoke(struct weft_peer *peer, struct weft_rndv_xfer *xfer);

/* Whether lending beats sending in packets. */
bool weft_rndv_xfer_is_faster(struct weft_chan *chan, size_t len);
/* Whether the application's memory may be lent for DMA, since it can be taken back. */
bool weft_rndv_xfer_is_revocable(struct weft_chan *chan);

static inline bool weft_rndv_xfer_active(const struct weft_rndv_xfer *xfer)
{
	return xfer->send || xfer->recv;
}

#endif
