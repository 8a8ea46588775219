/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/rx_dispatch.h"

#include <errno.h>

#include "proto/msg/rx_msg.h"
#include "proto/msg/send.h"
#include "proto/msg/unexpected.h"
#include "proto/rma/response.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rx_request.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

static int handle(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt, bool may_keep)
{
	switch (pkt->kind & WEFT_PKT_TYPE) {
	case WEFT_PKT_MSG:
	case WEFT_PKT_OFFER:
		return weft_arrive(ep, peer, pkt, may_keep);
	case WEFT_PKT_MORE:
		return weft_arrive_more(ep, peer, pkt);
	case WEFT_PKT_CHUNK:
		return weft_fetch_on_chunk(ep, peer, pkt);
	case WEFT_PKT_HELPED:
		return weft_fetch_on_helped(peer, pkt);
	case WEFT_PKT_PULL:
		return weft_offer_on_pull(ep, peer, pkt);
	case WEFT_PKT_HELP:
		return weft_offer_on_help(ep, peer, pkt);
	case WEFT_PKT_RECALL:
		return weft_unexpected_on_recall(ep, peer, pkt);
	case WEFT_PKT_CLOSING:
		weft_unexpected_pull_injects(ep, peer);
		return 0;
	case WEFT_PKT_DONE:
		return weft_offer_on_done(ep, peer, pkt);
	case WEFT_PKT_STATUS:
		return weft_send_on_status(ep, peer, pkt);
	case WEFT_PKT_REQUEST:
	case WEFT_PKT_TERMS:
		return weft_serve_request(ep, peer, pkt);
	case WEFT_PKT_BODY:
		return weft_serve_body(ep, peer, pkt);
	case WEFT_PKT_ANSWER:
	case WEFT_PKT_REFUSAL:
	case WEFT_PKT_LEND:
	case WEFT_PKT_PARKED:
		return weft_answer_on_packet(ep, peer, pkt);
	case WEFT_PKT_SYNCED:
		return weft_answer_on_synced(ep, peer, pkt);
	case WEFT_PKT_LEASE:
		return weft_lease_on_packet(ep, peer, pkt);
	case WEFT_PKT_UNLEASE:
		return weft_lease_on_unlease(ep, peer);
	case WEFT_PKT_UNLEASED:
		return weft_lease_on_unleased(ep, peer);
	case WEFT_PKT_RESULT:
		return weft_answer_on_result(ep, peer, pkt);
	case WEFT_PKT_CONNECT:
	case WEFT_PKT_ACCEPT:
	case WEFT_PKT_REJECT:
		return weft_cm_on_packet(ep, peer, pkt);
	default:
		return -EPROTO;
	}
}

/* Returns whether a packet was consumed. */
static WEFT_NOINLINE bool take_packet(struct weft_ep *ep, struct weft_chan *chan, bool may_keep)
{
	struct weft_pkt pkt;
	int ret;

	if (weft_unlikely(chan->error) || !weft_chan_peek(chan, &pkt))
		return false;
	ret = handle(ep, weft_peer_of(chan->conn), &pkt, may_keep);
	if (weft_likely(!ret))
		weft_chan_consume(chan, &pkt);
	else if (ret == -EPROTO)
		weft_chan_break(chan, ret);
	return !ret;
}

enum {
	MSG = WEFT_PKT_MSG,
	MSG_DATA = MSG | WEFT_PKT_DATA,
	TAGGED = MSG | WEFT_PKT_TAGGED,
	TAGGED_DATA = TAGGED | WEFT_PKT_DATA,
};

WEFT_INLINE bool take_plain(struct weft_ep *ep, struct weft_chan *chan, struct weft_peer *peer,
			    struct weft_cq *cq)
{
	struct weft_pkt pkt;
	bool taken;

	if (weft_chan_peek_for(chan, TAGGED, &pkt))
		taken = weft_arrive_plain(ep, peer, cq, &pkt, TAGGED);
	else if (weft_chan_peek_for(chan, TAGGED_DATA, &pkt))
		taken = weft_arrive_plain(ep, peer, cq, &pkt, TAGGED_DATA);
	else if (weft_chan_peek_for(chan, MSG, &pkt))
		taken = weft_arrive_plain(ep, peer, cq, &pkt, MSG);
	else if (weft_chan_peek_for(chan, MSG_DATA, &pkt))
		taken = weft_arrive_plain(ep, peer, cq, &pkt, MSG_DATA);
	else
		taken = false;
	if (weft_likely(taken))
		weft_chan_consume_whole(chan, &pkt);
	return taken;
}

/* The same for a channel that has no ring, and for a batch. Returns how many it took. */
static WEFT_NOINLINE uint32_t take_plain_records(struct weft_ep *ep, struct weft_chan *chan,
						 struct weft_peer *peer, struct weft_cq *cq)
{
	struct weft_pkt pkt;
	uint32_t taken = 0;

	while (taken < WEFT_INTAKE_BATCH && cq->room && weft_chan_peek(chan, &pkt) &&
	       (pkt.kind | WEFT_PKT_TAGGED | WEFT_PKT_DATA) == TAGGED_DATA &&
	       pkt.len >= weft_envelope_len(weft_recv_flags(pkt.kind)) &&
	       weft_arrive_plain(ep, peer, cq, &pkt, pkt.kind)) {
		weft_chan_consume(chan, &pkt);
		taken++;
	}
	return taken;
}

WEFT_INLINE bool take_plain_request(struct weft_ep *ep, struct weft_chan *chan,
				    struct weft_peer *peer)
{
	enum {
		WRITE = WEFT_PKT_REQUEST,
		READ = WRITE | WEFT_PKT_FETCH,
		ATOMIC = WRITE | WEFT_PKT_ATOMIC,
		FETCH = ATOMIC | WEFT_PKT_FETCH,
	};
	struct weft_pkt pkt;
	bool taken;

	if (weft_chan_peek_for(chan, WRITE, &pkt))
		taken = weft_serve_plain(ep, peer, &pkt, WRITE);
	else if (weft_chan_peek_for(chan, READ, &pkt))
		taken = weft_serve_plain(ep, peer, &pkt, READ);
	else if (weft_chan_peek_for(chan, ATOMIC, &pkt))
		taken = weft_serve_plain(ep, peer, &pkt, ATOMIC);
	else if (weft_chan_peek_for(chan, FETCH, &pkt))
		taken = weft_serve_plain(ep, peer, &pkt, FETCH);
	else
		taken = false;
	if (weft_likely(taken))
		weft_chan_consume_whole(chan, &pkt);
	return taken;
}

/*
 * Once the batch has given a reader something, it stops at a full array or a message that nobody
 * wants yet. The reader is likely to post that receive next, which saves keeping a copy.
 */
static WEFT_NOINLINE void take_any(struct weft_ep *ep, struct weft_chan *chan, bool given,
				   bool in_turns)
{
	static const struct weft_cq unread;
	const struct weft_cq *cq = ep->rx.cq ? ep->rx.cq : &unread;
	const struct weft_keys *keys = &ep->pd->keys;
	struct weft_peer *peer = weft_peer_of(chan->conn);

	/* The end of our own offer is likely to come together with the peer's next message. */
	in_turns &= weft_list_empty(&peer->offered);
	for (int i = 0; i < WEFT_INTAKE_BATCH && (cq->room || !given); i++) {
		const size_t room = cq->room;

		if (!take_plain_request(ep, chan, peer) && !take_packet(ep, chan, !given))
			break;
		given |= cq->room != room;
		if ((given && in_turns) || !weft_chan_pending(chan))
			break;
		weft_chan_look_ahead(chan);
		if (weft_unlikely((ep->attr.caps & WEFT_REMOTE) && weft_keys_are_vast(keys)))
			weft_keys_foresee(keys, weft_get_word(weft_chan_guess(chan, 3), 1));
	}
	if (peer->served && !weft_reply_served(peer))
		weft_peer_keep_busy(ep, peer);
}

static WEFT_NOINLINE void foresee(struct weft_ep *ep, const struct weft_chan *chan)
{
	weft_match_foresee(weft_ep_match(ep, true), weft_peer_of(chan->conn)->source,
			   weft_get_word(weft_chan_guess(chan, 1), 0),
			   weft_get_word(weft_chan_guess(chan, 3), 0));
}

/*
 * While the two ends take turns a second packet is unlikely, and the cache miss of looking for one
 * would hold up the answer to the first.
 */
void weft_intake(struct weft_ep *ep, struct weft_chan *chan)
{
	struct weft_peer *peer = weft_peer_of(chan->conn);
	struct weft_cq *cq = ep->rx.cq;
	const uint32_t answered =
		weft_chan_hear(chan, atomic_load_explicit(&ep->polls, memory_order_relaxed));
	const bool in_turns = answered && answered <= weft_ring_lines(WEFT_PIO_MAX);
	uint32_t taken = 0;

	if (weft_unlikely(chan->error))
		return;
	if (weft_likely(cq && cq->room && weft_arrive_is_plain(ep, peer))) {
		while (take_plain(ep, chan, peer, cq)) {
			if (answered == 1)
				weft_chan_expect_answer(chan, true);
			if (in_turns || ++taken == WEFT_INTAKE_BATCH || !cq->room ||
			    !weft_chan_pending(chan))
				goto release;
			weft_chan_look_ahead(chan);
			if (weft_unlikely(weft_match_is_vast(weft_ep_match(ep, true))))
				foresee(ep, chan);
		}
		if (chan->ringless)
			taken = take_plain_records(ep, chan, peer, cq);
	}
	if (answered == 1)
		weft_chan_expect_answer(chan, false);
	take_any(ep, chan, taken, in_turns);
release:
	weft_chan_release(chan);
	if (weft_unlikely(weft_status_due(peer)))
		weft_status_send(ep, peer);
}

void weft_intake_drain(struct weft_ep *ep, struct weft_peer *peer)
{
	for (uint32_t i = 0; i < WEFT_RING_LINES && take_packet(ep, peer->conn.chan, true); i++)
		continue;
}
