/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rma_op.h"

#include <errno.h>
#include <stdlib.h>

#include "base/iov.h"
#include "proto/core/peer_map.h"
#include "proto/ep/progress.h"
#include "proto/msg/send.h"
#include "proto/persist/error_latch.h"
#include "proto/rma/rkey_cache.h"

/* With room for terms. */
#define LONG_HEAD(targets) \
	((1 + WEFT_LONG_WORDS + WEFT_TARGET_WORDS * (size_t)(targets)) * WEFT_WORD)
/* A longer body follows its request in pieces. */
#define INLINE_MAX (WEFT_PIO_MAX - LONG_HEAD(WEFT_TARGETS_MAX))

void weft_rma_copy(struct weft_rma *to, const struct weft_rma *from)
{
	memcpy(to, from, offsetof(struct weft_rma, results));
	memcpy(to->results, from->results, from->result_count * sizeof(*to->results));
	memcpy(to->sources, from->sources, from->source_count * sizeof(*to->sources));
	memcpy(to->targets, from->targets, from->target_count * sizeof(*to->targets));
	to->addr = from->addr;
	to->data = from->data;
}

static size_t body_len(const struct weft_rma *rma)
{
	return weft_body_len(weft_request_kind(rma->ticket.flags), rma->atomic, rma->len);
}

static void release(struct weft_ep *ep, struct weft_request *request)
{
	weft_pool_put(&ep->requests, request);
	ep->tx_count--;
}

/* A barrier or a resumption, of which the application hears nothing. */
static bool is_silent(const struct weft_request *request)
{
	return (request->terms & WEFT_TERMS_BARE) && !request->rma.target_count;
}

void weft_request_complete(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
			   int error)
{
	if (weft_unlikely(error))
		weft_commit_note_request(peer, request->rma.ticket.flags, request->terms);
	if (weft_likely(!is_silent(request)))
		weft_report_tx(ep, &request->rma.ticket, error);
	else if (error && (request->terms & WEFT_TERM_FLUSH))
		peer->fence_error = error;
	release(ep, request);
}

void weft_request_note_unposted(struct weft_ep *ep, const struct weft_rma *rma)
{
	struct weft_peer *peer;

	if (weft_book_get(ep, rma->addr, &peer))
		return;
	weft_commit_void_resumptions(peer, &peer->queued);
	weft_commit_note_request(peer, rma->ticket.flags, rma->terms);
}

void weft_request_abandon(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
			  int error)
{
	weft_commit_void_resumptions(peer, &request->turn.link);
	weft_queue_remove(peer, &request->turn);
	weft_spare_put(&ep->copies, &request->copy);
	weft_request_complete(ep, peer, request, error);
}

/* The sources may already be the copy. */
static void copy_sources(struct weft_request *request)
{
	struct weft_rma *rma = &request->rma;

	if (!request->copy || rma->sources[0].iov_base == request->copy)
		return;
	weft_iov_gather(request->copy, rma->sources, rma->source_count);
	rma->sources[0] = (struct iovec){ request->copy, body_len(rma) };
	rma->source_count = 1;
}

static void tagged_ended(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
			 int error)
{
	struct weft_request *request = weft_container(loan, struct weft_request, loan);

	if (!error && (request->rma.ticket.flags & FI_READ) && request->done != request->rma.len)
		error = -EPROTO;
	peer->open_messages--;
	weft_spare_put(&ep->copies, &request->copy);
	weft_request_complete(ep, peer, request, error);
}

/* It may wait any time for its receive, so it travels as an offer, and holds no request up. */
static enum weft_advance offer_tagged(struct weft_ep *ep, struct weft_peer *peer,
				      struct weft_request *request)
{
	const struct weft_rma *rma = &request->rma;
	const uint64_t flags = rma->ticket.flags;
	const uint16_t kind = (weft_request_kind(flags) & ~WEFT_PKT_TYPE) |
			      weft_offer_kind_of(flags);
	struct weft_chan *chan = peer->conn.chan;
	struct weft_offer offer;
	uint8_t *head;
	size_t words;

	head = weft_chan_reserve(chan, WEFT_HEAD_MAX);
	if (!head)
		return WEFT_STUCK;
	request->loan.ended = tagged_ended;
	if (!weft_loan_lend(ep, peer, &request->loan,
			    (struct iovec){ request->copy, body_len(rma) }, false, &offer)) {
		weft_request_abandon(ep, peer, request, -FI_ENOMEM);
		return WEFT_GONE;
	}
	/* That lets fi_cancel() and a RESULT find it. */
	request->loan.lent->ticket = (struct weft_ticket){ rma->ticket.context, flags, NULL };
	copy_sources(request);

	words = weft_put_envelope(head, flags, rma->targets[0].key, rma->data);
	weft_put_word(head, words++, rma->len);
	weft_put_word(head, words++, offer.id);
	weft_put_word(head, words++, weft_pack_how(rma->atomic, rma->targets[0].addr));
	weft_chan_commit(chan, kind, words * WEFT_WORD);
	weft_chan_notify(chan);
	weft_queue_remove(peer, &request->turn);
	peer->open_messages++;
	return WEFT_GONE;
}

/* For a read it is the target that knows whether a loan pays. */
static bool may_lend(const struct weft_rma *rma, struct weft_chan *chan)
{
	if ((rma->ticket.flags & (FI_ATOMIC | FI_INJECT)) || rma->target_count != 1 ||
	    rma->source_count + rma->result_count != 1)
		return false;
	if (weft_chan_moves(chan, rma->len))
		return true;
	if (rma->ticket.flags & FI_READ)
		return chan->dma && rma->len >= chan->device->dma->min_len;
	return weft_loan_pays(chan, rma->len) && weft_loan_can_guard(chan);
}

static size_t put_long_head(uint8_t *head, const struct weft_rma *rma,
			    const struct weft_offer *offer)
{
	size_t words = 0;

	weft_put_word(head, words++, weft_pack_how(rma->atomic, rma->target_count));
	weft_put_word(head, words++, rma->data);
	weft_put_word(head, words++, weft_offer_id_word(*offer));
	weft_put_word(head, words++, offer->where);
	for (size_t i = 0; i < rma->target_count; i++) {
		weft_put_word(head, words++, rma->targets[i].key);
		weft_put_word(head, words++, rma->targets[i].secret);
		weft_put_word(head, words++, rma->targets[i].addr);
		weft_put_word(head, words++, rma->targets[i].len);
	}
	return words * WEFT_WORD;
}

/* The answer completes the request, whatever becomes of its loan. */
static void payload_returned(struct weft_ep *ep, struct weft_peer *peer, struct weft_loan *loan,
			     int error)
{
}

static size_t inline_len(const struct weft_request *request)
{
	return request->lends || body_len(&request->rma) > INLINE_MAX ? 0 : body_len(&request->rma);
}

static void put_request(struct weft_chan *chan, uint8_t *head, struct weft_request *request,
			const struct weft_offer *offer)
{
	const struct weft_rma *rma = &request->rma;
	uint16_t kind = weft_request_kind(rma->ticket.flags);
	size_t head_len = 0;

	if (request->terms) {
		kind = (kind & ~WEFT_PKT_TYPE) | WEFT_PKT_TERMS;
		weft_put_word(head, 0, request->terms);
		head_len = WEFT_WORD;
	}
	if (rma->target_count == 1 && !rma->targets[0].secret && !request->lends && !head_len) {
		head_len = weft_put_brief(head, &(struct weft_brief){ .flags = rma->ticket.flags,
								      .key = rma->targets[0].key,
								      .at = rma->targets[0].addr,
								      .len = rma->len,
								      .data = rma->data,
								      .atomic = rma->atomic });
	} else {
		kind |= WEFT_PKT_LONG | (request->lends ? WEFT_PKT_LENT : 0);
		head_len += put_long_head(head + head_len, rma, offer);
	}
	if (inline_len(request))
		weft_iov_gather(head + head_len, rma->sources, rma->source_count);
	weft_chan_commit(chan, kind, head_len + inline_len(request));
	weft_chan_notify_unless(chan, request->more);
	request->done = request->lends ? body_len(rma) : inline_len(request);
}

static bool start(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request)
{
	const struct weft_rma *rma = &request->rma;
	const uint64_t flags = rma->ticket.flags;
	struct weft_chan *chan = peer->conn.chan;
	struct weft_offer offer = { 0 };
	size_t cost, kept;
	uint8_t *head;

	if (peer->request_credit < WEFT_JOB_OVERHEAD)
		return false;
	request->lends = may_lend(rma, chan);
	head = weft_chan_reserve(chan, LONG_HEAD(rma->target_count) + inline_len(request));
	if (!head)
		return false;
	if (request->lends && (flags & FI_WRITE)) {
		request->loan.ended = payload_returned;
		request->lends = weft_loan_lend(ep, peer, &request->loan, rma->sources[0], true,
						&offer);
	} else if (request->lends && chan->rdma) {
		request->loan.hold = chan->rdma->ops->grant(chan->rdma, rma->results[0],
							    WEFT_GRANT_WRITE);
		if (request->loan.hold)
			offer = weft_offer_of_grant(0, request->loan.hold);
	}
	kept = !request->lends && (peer->lasting || (flags & FI_ATOMIC)) ? body_len(rma) : 0;
	cost = weft_request_cost(weft_request_kind(flags), rma->len, kept);
	if (cost > peer->request_credit)
		return false;

	peer->request_credit -= (uint32_t)cost;
	request->cost = (uint32_t)cost;
	request->lasting = request->lends || (flags & FI_READ) || (rma->terms & WEFT_TERM_WORD);
	request->started = true;
	put_request(chan, head, request, &offer);
	if (request->forgives) {
		peer->our_bans = 0;
		peer->fence_error = 0;
	}
	return true;
}

static bool has_its_turn(const struct weft_ep *ep, const struct weft_peer *peer,
			 const struct weft_rma *rma)
{
	if (rma->ticket.flags & FI_TAGGED)
		return !peer->lasting && weft_queue_lets_message_go(ep, peer, rma->ticket.flags);
	/* It forgives exactly the requests before it, so their failures must all have come. */
	if (rma->terms & WEFT_TERM_RESUME)
		return !weft_peer_is_asked(peer);
	return weft_queue_lets_request_go(peer, rma->ticket.flags);
}

/* The error that it must fail with in place of leaving, or 0. */
static int verdict(struct weft_peer *peer, const struct weft_request *request)
{
	const int error = weft_commit_verdict(peer, request->rma.ticket.flags);

	if (!error && (request->terms & peer->our_bans) && !is_silent(request))
		return -WEFT_REFUSED_SUPPRESSED;
	return error;
}

enum weft_advance weft_request_advance(struct weft_ep *ep, struct weft_peer *peer,
				       struct weft_request *request)
{
	const struct weft_rma *rma = &request->rma;
	const size_t len = body_len(rma);
	const bool starting = !request->started;
	enum weft_lease_use use;
	size_t moved = 0;
	int error;

	if (starting && !has_its_turn(ep, peer, rma))
		return WEFT_STUCK;
	error = starting ? verdict(peer, request) : 0;
	if (error) {
		weft_request_abandon(ep, peer, request, error);
		return WEFT_GONE;
	}
	use = starting && weft_unlikely(peer->leases) ? weft_lease_use(ep, peer, request) :
							WEFT_LEASE_UNUSED;
	if (use != WEFT_LEASE_UNUSED)
		return use == WEFT_LEASE_USED ? WEFT_GONE : WEFT_STUCK;
	if (rma->ticket.flags & FI_TAGGED)
		return offer_tagged(ep, peer, request);
	if (starting && !start(ep, peer, request))
		return WEFT_STUCK;
	if (starting)
		peer->followed = weft_peer_spent(peer);
	while (request->done < len && moved < WEFT_STREAM_BURST) {
		const struct iovec rest = weft_iov_at(rma->sources, rma->source_count,
						      request->done);
		const ssize_t taken = weft_chan_put(peer->conn.chan, WEFT_PKT_BODY, NULL, 0,
						    rest.iov_base, rest.iov_len);

		if (taken < 0)
			break;
		request->done += (size_t)taken;
		moved += (size_t)taken;
	}
	if (request->done < len)
		return starting || moved ? WEFT_PARTLY_GONE : WEFT_STUCK;
	weft_spare_put(&ep->copies, &request->copy);
	weft_queue_remove(peer, &request->turn);
	weft_request_await(ep, peer, request);
	peer->committing += request->terms & WEFT_TERM_COMMIT;
	return WEFT_GONE;
}

static uint8_t terms_of(const struct weft_rma *rma)
{
	const uint64_t flags = rma->ticket.flags;
	const bool writes = weft_rights_for(weft_request_kind(flags), rma->atomic) &
			    FI_REMOTE_WRITE;

	if ((flags & FI_COMMIT_COMPLETE) && writes && !(flags & FI_TAGGED))
		return rma->terms | WEFT_TERM_COMMIT;
	return rma->terms;
}

/* It is in no queue yet. */
static struct weft_request *create(struct weft_ep *ep, const struct weft_peer *peer,
				   const struct weft_rma *rma)
{
	const bool may_wait = body_len(rma) > INLINE_MAX || !weft_peer_up(peer) ||
			      weft_is_fenced_commit(rma->ticket.flags);
	struct weft_request *request = weft_pool_get(&ep->requests);

	if (!request)
		return NULL;
	ep->tx_count++;
	/* Made now, though it may not be needed: once a part has gone there is no way back. */
	request->copy = NULL;
	if (body_len(rma) && (rma->ticket.flags & (FI_TAGGED | (may_wait ? FI_INJECT : 0))) &&
	    !(request->copy = weft_spare_get(&ep->copies, body_len(rma)))) {
		release(ep, request);
		return NULL;
	}
	request->done = 0;
	request->lends = false;
	request->started = false;
	request->more = false;
	request->forgives = rma->terms & WEFT_TERM_RESUME;
	request->terms = terms_of(rma);
	request->loan = (struct weft_loan){ 0 };
	weft_rma_copy(&request->rma, rma);
	return request;
}

bool weft_request_add_barrier(struct weft_ep *ep, struct weft_peer *peer)
{
	/* No call of fi_cancel() has that context. */
	const struct weft_rma barrier = { .ticket = { peer, FI_RMA | FI_WRITE | FI_COMMIT_COMPLETE,
						      NULL },
					  .terms = WEFT_TERM_FLUSH };
	struct weft_request *request = create(ep, peer, &barrier);

	if (request)
		weft_queue_add(peer, &request->turn, true);
	return request;
}

static int post_fenced_commit(struct weft_ep *ep, struct weft_peer *peer,
			      struct weft_request *request)
{
	if (!weft_request_add_barrier(ep, peer)) {
		weft_spare_put(&ep->copies, &request->copy);
		release(ep, request);
		return -FI_ENOMEM;
	}
	weft_queue_add(peer, &request->turn, true);
	copy_sources(request);
	if (weft_peer_up(peer))
		weft_queue_flush(ep, peer);
	weft_queue_wait(ep, peer);
	return 0;
}

ssize_t weft_request_post(struct weft_ep *ep, const struct weft_rma *rma)
{
	const uint64_t flags = rma->ticket.flags;
	struct weft_request *request;
	struct weft_peer *peer;
	int ret = weft_ep_refusal_for(ep, flags);

	if (!ret)
		ret = weft_book_get(ep, rma->addr, &peer);
	if (ret)
		return ret;
	/* A caller that only posts has not read the answers that give its credit back. */
	if (weft_peer_up(peer) && (peer->request_credit < WEFT_WINDOW / 2 || (flags & FI_FENCE)))
		weft_ep_poll(ep);
	if (weft_peer_up(peer) && !peer->clear)
		weft_queue_flush(ep, peer);
	if (!weft_queue_has_room(ep, peer, flags))
		return -FI_EAGAIN;
	request = create(ep, peer, rma);
	if (!request)
		return -FI_ENOMEM;
	if (weft_is_fenced_commit(flags))
		return post_fenced_commit(ep, peer, request);
	weft_queue_add(peer, &request->turn, true);
	request->more = (flags & (FI_MORE | WEFT_OP_FIRED)) == FI_MORE;
	if (peer->clear && weft_request_advance(ep, peer, request) == WEFT_GONE)
		return 0;
	request->more = false;

	/* Nothing obliges the caller of an inject to poll for it, so it is not left to wait. */
	if ((flags & FI_INJECT) && !request->started && weft_peer_up(peer)) {
		weft_queue_remove(peer, &request->turn);
		weft_spare_put(&ep->copies, &request->copy);
		release(ep, request);
		return -FI_EAGAIN;
	}
	if (flags & FI_INJECT)
		copy_sources(request);
	weft_queue_wait(ep, peer);
	return 0;
}
