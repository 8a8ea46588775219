/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/tagged_atomic.h"

#include <errno.h>
#include <stdlib.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/rndv/xfer.h"

#define AMEND(node) weft_container(node, struct amend, link)

struct amend {
	struct weft_list link;
	struct weft_recv *recv;
	struct weft_loan loan;
	size_t body_len;
	size_t unsent; /* of its results */
	bool applied;
	bool prepulled; /* its offer has ended already */
	uint8_t bytes[]; /* its body, and then its results */
};

static struct weft_atomic atomic_of(const struct weft_recv *recv)
{
	return weft_how_atomic(recv->offer.where);
}

/* The contiguous bytes that start @done into those that the atomic changes. */
static struct iovec place_at(const struct weft_recv *recv, size_t done)
{
	struct iovec place = weft_iov_at(recv->iov, recv->iov_count,
					 weft_how_number(recv->offer.where) + done);

	place.iov_len = weft_min(place.iov_len, recv->msg.len - done);
	return place;
}

static enum weft_refusal check(const struct weft_recv *recv)
{
	if (recv->ticket.flags & FI_DISCARD)
		return WEFT_REFUSED_DISCARDED;
	if (weft_how_number(recv->offer.where) + recv->msg.len > recv->size)
		return WEFT_REFUSED_SHORT_RECV;
	for (size_t done = 0; done < recv->msg.len;) {
		const struct iovec place = place_at(recv, done);

		if (!weft_atomic_fits(atomic_of(recv), place.iov_base, place.iov_len))
			return WEFT_REFUSED_ALIGNMENT;
		done += place.iov_len;
	}
	return WEFT_ADMITTED;
}

static void take_operands(struct weft_loan *loan, size_t offset, struct weft_body body)
{
	weft_copy(weft_container(loan, struct amend, loan)->bytes + offset, body.bytes, body.len);
}

/* Nothing but the end of the connection is left to stop the operands from coming. */
static void operands_taken(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
			   int error)
{
	if (error && weft_peer_up(peer))
		weft_chan_break(peer->conn.chan, -EPROTO);
	weft_peer_keep_busy(ep, peer);
}

static void apply_operands(const struct weft_recv *recv, struct weft_operands with)
{
	for (size_t done = 0; done < recv->msg.len;) {
		const struct iovec place = place_at(recv, done);

		weft_atomic_apply(atomic_of(recv), place.iov_base, place.iov_len, &with);
		done += place.iov_len;
	}
}

static void apply(struct amend *amend)
{
	apply_operands(amend->recv,
		       (struct weft_operands){ amend->bytes, amend->bytes + amend->recv->msg.len,
					       amend->unsent ? amend->bytes + amend->body_len :
							       NULL });
	amend->applied = true;
}

static enum weft_refusal enqueue(struct weft_ep *ep, struct weft_recv *recv,
				 const uint8_t *operands)
{
	const size_t body_len = weft_body_len(recv->msg.kind, atomic_of(recv), recv->msg.len);
	const size_t results_len = recv->msg.kind & WEFT_PKT_FETCH ? recv->msg.len : 0;
	struct amend *amend = malloc(sizeof(*amend) + body_len + results_len);
	struct weft_peer *peer = recv->msg.peer;

	if (!amend)
		return WEFT_REFUSED_NO_MEMORY;
	*amend = (struct amend){
		.recv = recv,
		.loan = { .place = take_operands, .ended = operands_taken },
		.body_len = body_len,
		.unsent = results_len,
		.prepulled = operands,
	};
	if (operands) {
		weft_copy(amend->bytes, operands, body_len);
	} else if (body_len && !weft_loan_borrow(ep, peer, &amend->loan,
						 &(struct weft_offer){ .id = recv->offer.id },
						 body_len, NULL)) {
		free(amend);
		return WEFT_REFUSED_NO_MEMORY;
	}
	weft_list_append(&peer->amends, &amend->link);
	weft_peer_keep_busy(ep, peer);
	return WEFT_ADMITTED;
}

void weft_amend_start(struct weft_ep *ep, struct weft_recv *recv, const uint8_t *operands)
{
	enum weft_refusal refusal = check(recv);

	/* With none ahead of it, it needs no connection. */
	if (!refusal && operands && weft_list_empty(&recv->msg.peer->amends)) {
		apply_operands(recv, (struct weft_operands){ operands, operands, NULL });
		weft_recv_complete(ep, recv, 0);
		return;
	}
	if (!refusal)
		refusal = enqueue(ep, recv, operands);
	if (!refusal)
		return;
	if (!operands)
		weft_note_done(ep, recv->msg.peer, recv->offer.id, refusal);
	weft_recv_complete(ep, recv, -(int)refusal);
}

/* Returns whether any went. */
static bool put_results(struct weft_chan *chan, struct amend *amend)
{
	const uint8_t *end = amend->bytes + amend->body_len + amend->recv->msg.len;
	const size_t before = amend->unsent;
	uint64_t head;

	weft_put_word(&head, 0, amend->recv->offer.id);
	while (amend->unsent) {
		const ssize_t taken = weft_chan_put(chan, WEFT_PKT_RESULT, &head, sizeof(head),
						    end - amend->unsent, amend->unsent);

		if (taken < 0)
			break;
		amend->unsent -= (size_t)taken;
	}
	return amend->unsent != before;
}

static void finish(struct weft_ep *ep, struct amend *amend, int error)
{
	weft_list_remove(&amend->link);
	weft_recv_complete(ep, amend->recv, error);
	free(amend);
}

bool weft_amends_work(struct weft_ep *ep, struct weft_peer *peer)
{
	bool worked = false;

	weft_list_each(node, &peer->amends) {
		struct amend *amend = AMEND(node);

		if (weft_loan_open(&amend->loan) || peer->conn.chan->error)
			break;
		if (!amend->applied && !ep->exiting)
			apply(amend);
		if (amend->applied) {
			worked |= put_results(peer->conn.chan, amend);
			if (amend->unsent)
				break;
		}
		if (!amend->prepulled)
			weft_note_done(ep, peer, amend->recv->offer.id,
				       amend->applied ? WEFT_TAKEN : WEFT_REFUSED_EXITING);
		finish(ep, amend, amend->applied ? 0 : -FI_ECANCELED);
		worked = true;
	}
	return worked;
}

void weft_amends_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->amends) {
		struct amend *amend = AMEND(node);

		if (amend->prepulled && !amend->applied && !ep->exiting)
			apply(amend);
		finish(ep, amend, amend->applied ? 0 : error);
	}
}
