/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/response.h"

#include <errno.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/msg/send.h"
#include "proto/rndv/rndv_send.h"

WEFT_INLINE struct weft_request *oldest(const struct weft_peer *peer)
{
	return weft_list_empty(&peer->asked) ? NULL : weft_request_of(peer->asked.next);
}

WEFT_INLINE size_t results_missing(const struct weft_request *request)
{
	return request->rma.ticket.flags & FI_READ ? request->rma.len - request->done : 0;
}

/* The target has no more use for its payload, and holds no other request up for it. */
WEFT_INLINE void pass(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request)
{
	if (weft_unlikely(request->lends)) {
		weft_hold_release(&request->loan.hold);
		if (request->loan.lent)
			weft_send_complete(ep, request->loan.lent, 0);
	}
	peer->lasting -= request->lasting;
}

WEFT_INLINE void end(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
		     int error)
{
	weft_list_remove(&request->turn.link);
	peer->request_credit += request->cost;
	if (weft_unlikely(request->terms & WEFT_TERM_COMMIT))
		peer->committing--;
	weft_request_complete(ep, peer, request, error);
}

WEFT_INLINE void settle(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
			int error)
{
	pass(ep, peer, request);
	end(ep, peer, request, error);
}

static int error_of(uint64_t refusal)
{
	return weft_is_refusal(refusal) ? -(int)refusal : -FI_EOTHER;
}

static bool is_borrowing(const struct weft_request *request)
{
	return request->lends && request->loan.borrowed;
}

/* Whether the target may have written all its results through the adapter. */
static bool is_granted(const struct weft_request *request)
{
	return request->lends && request->loan.hold && !request->done;
}

WEFT_INLINE bool take_results(struct weft_request *request, struct weft_body body)
{
	const struct weft_rma *rma = &request->rma;

	if (weft_unlikely(body.len > results_missing(request) || is_borrowing(request)))
		return false;
	if (weft_likely(rma->result_count == 1))
		weft_copy((char *)rma->results[0].iov_base + request->done, body.bytes, body.len);
	else
		weft_iov_scatter(rma->results, rma->result_count, request->done, body.bytes,
				 body.len);
	request->done += body.len;
	return true;
}

static void place_borrowed(struct weft_loan *loan, size_t offset, struct weft_body body)
{
	const struct weft_rma *rma = &weft_container(loan, struct weft_request, loan)->rma;

	weft_iov_scatter(rma->results, rma->result_count, offset, body.bytes, body.len);
}

/* Only the target knows whether its region stayed open, so the request still needs its answer. */
static void borrowed(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan, int error)
{
	struct weft_request *request = weft_container(loan, struct weft_request, loan);

	if (!error)
		request->done = request->rma.len;
	if (weft_peer_up(peer))
		weft_note_done(ep, peer, request->rma.data, WEFT_TAKEN);
}

static int on_lend(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
		   struct weft_pkt *pkt)
{
	struct weft_offer offer;

	if (!weft_pkt_take_offer(pkt, &offer) || !request->lends || request->loan.hold ||
	    request->done || !results_missing(request) || is_borrowing(request))
		return -EPROTO;
	/* A read has no CQ data, so the field is free to keep the id. */
	request->rma.data = offer.id;
	request->loan = (struct weft_loan){ .place = place_borrowed, .ended = borrowed };
	if (!weft_loan_borrow(ep, peer, &request->loan, &offer, request->rma.len,
			      request->rma.results[0].iov_base))
		weft_chan_break(peer->conn.chan, -FI_ENOMEM);
	return 0;
}

static int on_refusal(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
		      struct weft_pkt *pkt)
{
	uint64_t refusal;

	if (!weft_pkt_take(pkt, &refusal) || is_borrowing(request))
		return -EPROTO;
	settle(ep, peer, request, error_of(refusal));
	return 0;
}

static int on_parked(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request)
{
	if (!(request->terms & WEFT_TERM_COMMIT) || (request->rma.ticket.flags & FI_READ))
		return -EPROTO;
	pass(ep, peer, request);
	weft_list_move(&peer->awaited, &request->turn.link);
	return 0;
}

/* False if none is parked. */
static bool end_awaited(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	if (weft_list_empty(&peer->awaited))
		return false;
	end(ep, peer, weft_request_of(peer->awaited.next), error);
	return true;
}

int weft_answer_on_synced(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t count, refusal;

	if (!weft_pkt_take(pkt, &count) || !weft_pkt_take(pkt, &refusal))
		return -EPROTO;
	while (count && end_awaited(ep, peer, 0))
		count--;
	return count || (refusal && !end_awaited(ep, peer, error_of(refusal))) ? -EPROTO : 0;
}

int weft_answer_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const uint16_t type = pkt->kind & WEFT_PKT_TYPE;
	struct weft_request *request;
	uint64_t served;

	if (weft_unlikely(!weft_pkt_take(pkt, &served)))
		return -EPROTO;
	for (; served; served--) {
		request = oldest(peer);
		if (weft_unlikely(!request || (results_missing(request) && !is_granted(request) &&
					       !ep->exiting)))
			return -EPROTO;
		settle(ep, peer, request, 0);
	}
	if (type == WEFT_PKT_ANSWER && !weft_pkt_body(pkt).len)
		return 0;

	request = oldest(peer);
	if (weft_unlikely(!request))
		return -EPROTO;
	if (weft_unlikely(type == WEFT_PKT_PARKED))
		return on_parked(ep, peer, request);
	if (weft_unlikely(type != WEFT_PKT_ANSWER))
		return (type == WEFT_PKT_LEND ? on_lend : on_refusal)(ep, peer, request, pkt);
	if (weft_unlikely(!take_results(request, weft_pkt_body(pkt))))
		return -EPROTO;
	if (weft_likely(!results_missing(request)))
		settle(ep, peer, request, 0);
	return 0;
}

int weft_answer_on_result(struct weft_ep *ep, const struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_send *send = weft_offer_take_send(ep, peer, pkt);

	if (!send || !(send->ticket.flags & FI_ATOMIC) || !weft_pkt_body(pkt).len ||
	    !take_results(weft_container(send->loan, struct weft_request, loan),
			  weft_pkt_body(pkt)))
		return -EPROTO;
	return 0;
}

void weft_answer_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	while (end_awaited(ep, peer, error))
		continue;
	while (oldest(peer))
		settle(ep, peer, oldest(peer), error);
}
