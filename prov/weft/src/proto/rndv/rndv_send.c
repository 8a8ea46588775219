/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/rndv_send.h"

#include <errno.h>

#include "base/iov.h"
#include "proto/core/ctrl.h"
#include "proto/msg/send.h"

struct weft_send *weft_offer_take_send(const struct weft_ep *ep, const struct weft_peer *peer,
				       struct weft_pkt *pkt)
{
	struct weft_send *send;
	uint64_t id;

	if (!weft_pkt_take(pkt, &id))
		return NULL;
	send = weft_pool_find(&ep->sends, id);
	if (!send || (send->state != WEFT_SEND_OFFERED && send->state != WEFT_SEND_RECALLING &&
		      send->state != WEFT_SEND_HELPING))
		return NULL;
	return send->peer == peer ? send : NULL;
}

static bool take_wanted(struct weft_send *send, struct weft_pkt *pkt)
{
	uint64_t wanted;

	if (!weft_pkt_take(pkt, &wanted) || !wanted || wanted > send->len)
		return false;
	send->wanted = wanted;
	send->done = 0;
	return true;
}

static void become(struct weft_send *send, enum weft_send_state state, struct weft_list *list)
{
	send->state = state;
	weft_list_move(list, &send->turn.link);
}

int weft_offer_on_pull(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_send *send = weft_offer_take_send(ep, peer, pkt);

	if (!send || !take_wanted(send, pkt))
		return -EPROTO;
	become(send, WEFT_SEND_STREAMING, &peer->streaming);
	weft_peer_keep_busy(ep, peer);
	return 0;
}

int weft_offer_on_help(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	struct weft_send *send = weft_offer_take_send(ep, peer, pkt);

	if (!send || send->share || send->iov_count != 1 || !take_wanted(send, pkt) ||
	    !weft_pkt_take(pkt, &send->where) || !weft_pkt_take(pkt, &send->share) || !send->share)
		return -EPROTO;
	become(send, WEFT_SEND_HELPING, &peer->helping);
	weft_peer_keep_busy(ep, peer);
	return 0;
}

int weft_offer_on_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	static const int errors[WEFT_OUTCOMES] = {
		[WEFT_RECALLED] = -FI_ECANCELED, [WEFT_DECLINED] = -FI_ESHUTDOWN
	};
	struct weft_send *send = weft_offer_take_send(ep, peer, pkt);
	uint64_t outcome;

	if (!send || !weft_pkt_take(pkt, &outcome) ||
	    (outcome >= WEFT_OUTCOMES && !weft_is_refusal(outcome)))
		return -EPROTO;
	weft_send_complete(ep, send, outcome < WEFT_OUTCOMES ? errors[outcome] : -(int)outcome);
	return 0;
}

/* RECALL is never queued, so it cannot fall behind a new offer with the same id. */
static bool recall(const struct weft_ep *ep, struct weft_peer *peer)
{
	bool sent = false;

	weft_list_each(node, &peer->recalling) {
		struct weft_send *send = weft_send_of(node);
		const uint64_t id = weft_pool_number(&ep->sends, send);

		if (!weft_note_try(peer,
				   weft_kind_of(send->ticket.flags & FI_TAGGED, WEFT_PKT_RECALL),
				   &id, 1))
			break;
		become(send, WEFT_SEND_OFFERED, &peer->offered);
		sent = true;
	}
	return sent;
}

/* Returns how many of the bytes wanted are dealt with, or -FI_EAGAIN. */
static ssize_t put_chunk(struct weft_peer *peer, const struct weft_send *send)
{
	const struct iovec rest = weft_iov_at(send->iov, send->iov_count, send->done);
	const size_t left = send->wanted - send->done;

	if (!send->called_in)
		return weft_chan_put(peer->conn.chan, WEFT_PKT_CHUNK, NULL, 0, rest.iov_base,
				     weft_min(rest.iov_len, left));
	return weft_note_try(peer, WEFT_PKT_CHUNK | WEFT_PKT_VOID, NULL, 0) ? (ssize_t)left :
									      -FI_EAGAIN;
}

static bool stream(struct weft_peer *peer)
{
	size_t moved = 0;

	while (moved < WEFT_STREAM_BURST && !weft_list_empty(&peer->streaming)) {
		struct weft_send *send = weft_send_of(peer->streaming.next);
		const ssize_t taken = put_chunk(peer, send);

		if (taken < 0)
			break;
		moved += (size_t)taken;
		send->done += (size_t)taken;
		if (send->done == send->wanted)
			become(send, WEFT_SEND_OFFERED, &peer->offered);
	}
	return moved;
}

/* The receiver works from the front and we from the back, so we meet without naming pieces. */
static bool write_piece(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send)
{
	struct weft_chan *chan = peer->conn.chan;
	const size_t piece = weft_piece_len(send->wanted);
	const size_t offset = (weft_piece_count(send->wanted) - ++send->done) * piece;
	const int ret = chan->device->dma->write(chan, (const char *)send->iov[0].iov_base + offset,
						 send->where + offset,
						 weft_min(piece, send->wanted - offset));
	const uint64_t words[] = { weft_pool_number(&ep->sends, send), ret != 0 };

	weft_note_send(ep, peer, WEFT_PKT_HELPED, words, WEFT_COUNT(words));
	return !ret;
}

static bool help(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	weft_list_each(node, &peer->helping) {
		struct weft_send *send = weft_send_of(node);

		if (chan->dma && send->done < weft_piece_count(send->wanted) &&
		    chan->device->dma->claim(chan, send->share, false)) {
			/* The receiver counts on our pieces lying end to end. */
			if (!write_piece(ep, peer, send))
				become(send, WEFT_SEND_OFFERED, &peer->offered);
			return true;
		}
		become(send, WEFT_SEND_OFFERED, &peer->offered);
	}
	return false;
}

bool weft_offer_work(struct weft_ep *ep, struct weft_peer *peer)
{
	bool worked = recall(ep, peer);

	worked |= stream(peer);
	worked |= help(ep, peer);
	return worked;
}
