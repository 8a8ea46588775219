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

#include "proto/msg/recv.h"

struct weft_send;

struct weft_loan {
	/* The borrower's: takes bytes that came in a packet. */
	void (*place)(struct weft_loan *loan, size_t offset, struct weft_body body);
	/* May come when the connection has ended. @error may be a refusal. */
	void (*ended)(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		      int error);
	/* One of these is set until then. */
	struct weft_send *lent;
	struct weft_recv *borrowed;
	/* Or, for a read that an adapter writes: the grant at one end, the move at the other. */
	struct weft_hold *hold;
	/* The borrower's: others can see its buffer, so it fails rather than write a byte twice. */
	bool at_most_once;
	bool fills_recv; /* a receive that the application posted waits for it to end */
};

/* Fills in @offer, with a way for DMA if @exposed. Returns false if memory is short. */
bool weft_loan_lend(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		    struct iovec bytes, bool exposed, struct weft_offer *offer);
/* @len is not 0. @whole is where all of it goes, or NULL if only place() can tell. */
bool weft_loan_borrow(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		      const struct weft_offer *offer, size_t len, void *whole);
/*
 * Takes our buffer back without the peer's help, as soon as weft_chan_dma_in_flight() is false. The
 * loan still has to end.
 */
void weft_loan_call_in(struct weft_peer *peer, struct weft_loan *loan);

/* Whether lending beats sending in packets. */
bool weft_loan_pays(struct weft_chan *chan, size_t len);
/* Whether the application's memory may be lent for DMA, since it can be taken back. */
bool weft_loan_can_guard(struct weft_chan *chan);

static inline bool weft_loan_open(const struct weft_loan *loan)
{
	return loan->lent || loan->borrowed;
}

#endif
