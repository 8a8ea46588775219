/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/buffered_rndv.h"

#include <stdlib.h>

#include "proto/core/ctrl.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rndv/xfer.h"

#define PREPULL(pointer) weft_container(pointer, struct weft_prepull, loan)

struct weft_prepull {
	struct weft_loan loan; /* open while the pull goes on */
	struct weft_offer offer;
	struct weft_recv *recv; /* the receive that has matched the offer meanwhile, or NULL */
	int error; /* that ended the pull */
	bool discarded;
	_Alignas(max_align_t) uint8_t payload[];
};

static void complete_recv(struct weft_ep *ep, struct weft_prepull *prepull, struct weft_recv *recv)
{
	if (prepull->error || ep->exiting) {
		weft_recv_complete(ep, recv, prepull->error ? prepull->error : -FI_ECANCELED);
	} else if (recv->msg.kind & WEFT_PKT_ATOMIC) {
		recv->offer = prepull->offer;
		weft_amend_start(ep, recv, prepull->payload);
	} else {
		weft_recv_place(recv, (struct weft_body){ prepull->payload, recv->msg.len });
		weft_recv_complete(ep, recv, 0);
	}
	free(prepull);
}

static void place_chunk(struct weft_loan *loan, size_t offset, struct weft_body body)
{
	weft_copy(PREPULL(loan)->payload + offset, body.bytes, body.len);
}

static void pull_ended(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
		       int error)
{
	struct weft_prepull *prepull = PREPULL(loan);

	if (!error)
		weft_note_done(ep, peer, prepull->offer.id, WEFT_TAKEN);
	prepull->error = error;
	if (prepull->recv)
		complete_recv(ep, prepull, prepull->recv);
	else if (prepull->discarded)
		free(prepull);
}

struct weft_prepull *weft_prepull_start(struct weft_ep *ep, struct weft_peer *peer,
					const struct weft_offer *offer, size_t len)
{
	struct weft_prepull *prepull = malloc(sizeof(*prepull) + len);

	if (!prepull)
		return NULL;
	*prepull = (struct weft_prepull){ .loan = { .place = place_chunk, .ended = pull_ended },
					  .offer = *offer };
	if (!len) {
		weft_note_done(ep, peer, offer->id, WEFT_TAKEN);
	} else if (!weft_loan_borrow(ep, peer, &prepull->loan,
				     &(struct weft_offer){ .id = offer->id }, len, NULL)) {
		free(prepull);
		return NULL;
	}
	return prepull;
}

void weft_prepull_deliver(struct weft_ep *ep, struct weft_prepull *prepull, struct weft_recv *recv)
{
	if (!weft_loan_open(&prepull->loan)) {
		complete_recv(ep, prepull, recv);
		return;
	}
	prepull->recv = recv;
	prepull->loan.fills_recv = true;
}

void weft_prepull_discard(struct weft_prepull *prepull)
{
	if (weft_loan_open(&prepull->loan))
		prepull->discarded = true;
	else
		free(prepull);
}
