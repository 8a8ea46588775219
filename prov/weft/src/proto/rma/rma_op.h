/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's side of reads, writes and atomics.
 *
 * A request waits in the peer's queue, leaves, and then waits for its answer. Answers come in the
 * order of the requests, so they name none. Every request completes only when it is answered.
 *
 * A request "lasts" if the target may not finish it as it arrives: it has results to send, or a
 * payload to borrow, or a word to hold back. Only behind such a one does the target keep a write's
 * body, so only then does the body count against the window; and a body too long for the window
 * waits until none is left.
 *
 * One that waits for a sync is answered twice: in its turn, that it is parked, and then in the
 * order of those that are.
 *
 * Threads: every call needs the engine held.
 * Errors:  -FI_EAGAIN means that nothing was sent, and that progress will make room.
 */
#ifndef WEFT_PROTO_RMA_RMA_OP_H
#define WEFT_PROTO_RMA_RMA_OP_H

#include "proto/core/complete.h"
#include "proto/core/txq.h"
#include "proto/rndv/xfer.h"

/* A one-sided call's arguments. */
struct weft_rma {
	/* FI_RMA or FI_ATOMIC; FI_READ if it has results, or else FI_WRITE; perhaps FI_TAGGED. */
	struct weft_ticket ticket;
	size_t len; /* at the target */
	struct weft_atomic atomic;
	uint8_t terms; /* with one of WEFT_TERMS_BARE, len is 0 whatever the target's */
	uint8_t result_count;
	uint8_t source_count;
	uint8_t target_count;
	struct iovec results[WEFT_IOV_MAX];
	struct iovec sources[2 * WEFT_IOV_MAX]; /* operands, and then values to compare */
	struct weft_target targets[WEFT_TARGETS_MAX];
	fi_addr_t addr;
	uint64_t data;
};

struct weft_request {
	_Alignas(WEFT_CACHE_LINE) struct weft_turn turn; /* later on peer->asked */
	size_t done; /* bytes of its body that have left, and then of its results that have come */
	uint32_t cost;
	bool lasting;
	bool lends; /* its payload travels as a loan */
	uint8_t terms;
	bool started;
	struct weft_rma rma;

	/* Not set by weft_request_short(). */
	struct weft_loan loan;
	void *copy; /* of its sources */
	struct weft_place_ticket placing; /* under a lease */
	bool more; /* it is leaving from a call with FI_MORE */
	bool forgives;
};

/* The arguments of a call with one piece of each kind. */
struct weft_brief {
	fi_addr_t addr;
	void *context;
	uint64_t flags;
	uint64_t key;
	uint64_t at;
	size_t len;
	uint64_t data;
	struct weft_atomic atomic;
	const void *source;
	const void *compare; /* NULL unless the operation compares */
	void *result;
};

ssize_t weft_request_post(struct weft_ep *ep, const struct weft_rma *rma);
enum weft_advance weft_request_advance(struct weft_ep *ep, struct weft_peer *peer,
				       struct weft_request *request);
/* Queues what goes ahead of a fenced commit. False if memory is short. */
bool weft_request_add_barrier(struct weft_ep *ep, struct weft_peer *peer);
/* Reports a request that is on no list, and frees it. */
void weft_request_complete(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
			   int error);
/* One that waited for a trigger will never be posted, and counts as failed. */
void weft_request_note_unposted(struct weft_ep *ep, const struct weft_rma *rma);
/* The request is still in the queue. */
void weft_request_abandon(struct weft_ep *ep, struct weft_peer *peer, struct weft_request *request,
			  int error);

/* Copies only the entries that are in use. */
void weft_rma_copy(struct weft_rma *to, const struct weft_rma *from);

WEFT_INLINE struct weft_request *weft_request_of(const struct weft_list *link)
{
	return weft_container(link, struct weft_request, turn.link);
}

WEFT_INLINE uint16_t weft_request_kind(uint64_t flags)
{
	return (uint16_t)(WEFT_PKT_REQUEST | (flags & FI_ATOMIC ? WEFT_PKT_ATOMIC : 0) |
			  (flags & FI_READ ? WEFT_PKT_FETCH : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_DATA : 0));
}

/* Writes the head of a REQUEST that is not LONG, and returns its length. */
WEFT_INLINE size_t weft_put_brief(uint8_t *head, const struct weft_brief *brief)
{
	weft_put_word(head, 0, weft_pack_how(brief->atomic, brief->len));
	weft_put_word(head, 1, brief->key);
	weft_put_word(head, 2, brief->at);
	if (!(brief->flags & FI_REMOTE_CQ_DATA))
		return WEFT_BRIEF_HEAD;
	weft_put_word(head, 3, brief->data);
	return WEFT_BRIEF_HEAD + WEFT_WORD;
}

/* The request has left whole, and its cost has been taken. */
WEFT_INLINE void weft_request_await(const struct weft_ep *ep, struct weft_peer *peer,
				    struct weft_request *request)
{
	request->done = 0;
	weft_list_append(&peer->asked, &request->turn.link);
	if (!request->lasting)
		return;
	peer->lasting++;
	if (ep->attr.sends_follow)
		peer->direct = NULL;
}

/*
 * The common case: a request of one packet to a peer that is ready for it. Returns false, having
 * done nothing, for any other. The caller has checked the arguments.
 */
WEFT_INLINE bool weft_request_short(struct weft_ep *ep, const struct weft_brief *brief)
{
	const uint64_t flags = brief->flags;
	const uint16_t kind = weft_request_kind(flags);
	const size_t len = brief->len;
	const size_t body_len = weft_body_len(kind, brief->atomic, len);
	const size_t cost = weft_request_cost(kind, len, body_len);
	const size_t packet_len = WEFT_BRIEF_HEAD + (kind & WEFT_PKT_DATA ? WEFT_WORD : 0) +
				  body_len;
	struct weft_peer *peer = weft_ep_peer(ep, brief->addr);
	struct weft_request *request;
	struct weft_chan *chan;
	uint8_t *bytes;

	if (weft_unlikely(!peer || !peer->brisk || weft_max(len, body_len) > WEFT_PIO_BODY_MAX ||
			  (flags & (FI_FENCE | FI_TRIGGER | FI_TAGGED | FI_COMMIT_COMPLETE)) ||
			  !weft_ep_can(ep, flags & (WEFT_ONE_SIDED | FI_READ | FI_WRITE)) ||
			  cost > peer->request_credit || ep->tx_count >= WEFT_OPS_MAX ||
			  !weft_ep_cq_has_room(ep)))
		return false;
	chan = peer->brisk;
	bytes = weft_chan_reserve(chan, packet_len);
	request = weft_likely(bytes) ? weft_pool_reuse(&ep->requests) : NULL;
	if (weft_unlikely(!request))
		return false;

	bytes += weft_put_brief(bytes, brief);
	if (body_len)
		weft_copy(bytes, brief->source, len);
	if (brief->compare)
		weft_copy(bytes + len, brief->compare, len);
	weft_chan_commit(chan, kind, packet_len);
	weft_chan_notify_unless(chan, flags & FI_MORE);

	ep->tx_count++;
	peer->request_credit -= (uint32_t)cost;
	request->cost = (uint32_t)cost;
	request->lasting = flags & FI_READ;
	request->lends = false;
	request->terms = 0;
	request->rma.ticket.context = brief->context;
	request->rma.ticket.flags = flags;
	request->rma.len = len;
	if (flags & FI_READ) {
		request->rma.result_count = 1;
		request->rma.results[0] = (struct iovec){ brief->result, len };
	}
	weft_request_await(ep, peer, request);
	return true;
}

#endif
