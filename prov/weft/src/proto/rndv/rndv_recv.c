/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/rndv_recv.h"

#include <errno.h>

#include "base/checker.h"
#include "base/os/oversubscribed.h"
#include "proto/core/ctrl.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rndv/xfer.h"

/* Transfers under way at once. More than one keeps the sender busy while we finish another. */
#define ACTIVE_MAX 4
/* On a crowded host, a second turn of the processor costs more than help with so much can save. */
#define CROWDED_WHOLE_MAX (512 * WEFT_KIB)

#define RECV(node) weft_container(node, struct weft_recv, posted.order)

static size_t wanted(const struct weft_recv *recv)
{
	return weft_min(recv->msg.len, recv->size);
}

static void end(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	struct weft_peer *peer = recv->msg.peer;
	struct weft_loan *loan = recv->loan;

	if (!loan) {
		weft_recv_complete(ep, recv, error);
		return;
	}
	weft_pool_put(&ep->borrowings, recv);
	loan->borrowed = NULL;
	loan->ended(ep, peer, loan, error);
}

static void finish(struct weft_ep *ep, struct weft_recv *recv)
{
	if (!recv->loan)
		weft_note_done(ep, recv->msg.peer, recv->offer.id, WEFT_TAKEN);
	end(ep, recv, 0);
}

static void pull(struct weft_ep *ep, struct weft_recv *recv)
{
	const uint64_t words[] = { recv->offer.id, wanted(recv) };

	recv->done = 0;
	weft_list_append(&recv->msg.peer->pulled, &recv->posted.order);
	weft_note_send(ep, recv->msg.peer, WEFT_PKT_PULL, words, WEFT_COUNT(words));
}

static uint32_t count_pieces(const struct weft_chan *chan, size_t len)
{
	return !chan->dma || (len <= CROWDED_WHOLE_MAX && weft_crowded()) ? 1 :
									    weft_piece_count(len);
}

void weft_fetch_start(struct weft_ep *ep, struct weft_recv *recv, const struct weft_offer *offer)
{
	struct weft_peer *peer = recv->msg.peer;
	struct weft_chan *chan = peer->conn.chan;

	recv->offer = *offer;
	recv->dma = (struct weft_fetch){ 0 };
	if (recv->msg.kind & WEFT_PKT_ATOMIC) {
		weft_amend_start(ep, recv, NULL);
	} else if (!wanted(recv)) {
		finish(ep, recv);
	} else if (offer->where && recv->iov_count == 1 &&
		   (chan->dma ? wanted(recv) >= chan->device->dma->min_len : chan->rdma != NULL)) {
		recv->dma.pieces = count_pieces(chan, wanted(recv));
		weft_list_append(&peer->fetching, &recv->posted.order);
		weft_peer_keep_busy(ep, peer);
	} else {
		pull(ep, recv);
	}
}

bool weft_fetch_read_lent(struct weft_chan *chan, void *local, uint64_t remote, size_t len)
{
	return chan->dma && !chan->device->dma->read(chan, local, remote, len);
}

void weft_fetch_lent(struct weft_ep *ep, struct weft_recv *recv, const struct weft_offer *offer)
{
	/* A sender with a processor of its own can copy half of it. */
	if (!weft_crowded()) {
		weft_fetch_start(ep, recv, offer);
		return;
	}
	for (size_t done = 0; done < wanted(recv);) {
		const struct iovec rest = weft_iov_at(recv->iov, recv->iov_count, done);
		const size_t len = weft_min(rest.iov_len, wanted(recv) - done);

		if (!weft_fetch_read_lent(recv->msg.peer->conn.chan, rest.iov_base,
					  offer->where + done, len)) {
			weft_fetch_start(ep, recv, offer);
			return;
		}
		done += len;
	}
	recv->offer = *offer;
	finish(ep, recv);
}

static size_t piece_len(const struct weft_recv *recv)
{
	return recv->dma.pieces > 1 ? weft_piece_len(wanted(recv)) : wanted(recv);
}

/*
 * Skips the pieces that DMA copied before it failed. They are visible in a region as they land, and
 * writing them again could undo what somebody has written since.
 */
static void place_in_loan(const struct weft_recv *recv, struct weft_body body)
{
	const struct weft_fetch *dma = &recv->dma;
	const size_t limit = dma->back ? (dma->pieces - dma->back) * piece_len(recv) : SIZE_MAX;
	const size_t from = weft_max(recv->done, dma->front * piece_len(recv));
	const size_t to = weft_min(recv->done + body.len, limit);

	if (from < to)
		recv->loan->place(recv->loan, from,
				  (struct weft_body){ body.bytes + (from - recv->done),
						      to - from });
}

int weft_fetch_on_chunk(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);
	struct weft_recv *recv;

	if (weft_list_empty(&peer->pulled))
		return -EPROTO;
	recv = RECV(peer->pulled.next);
	if (body.len > wanted(recv) - recv->done)
		return -EPROTO;
	if (pkt->kind & WEFT_PKT_VOID) {
		weft_list_remove(&recv->posted.order);
		end(ep, recv, -FI_ECONNRESET);
		return 0;
	}
	if (recv->loan) {
		place_in_loan(recv, body);
		recv->done += body.len;
	} else {
		weft_recv_place(recv, body);
	}
	if (recv->done == wanted(recv)) {
		weft_list_remove(&recv->posted.order);
		finish(ep, recv);
	}
	return 0;
}

static uint32_t pieces_left(const struct weft_fetch *dma)
{
	return dma->pieces - dma->ours - dma->theirs;
}

int weft_fetch_on_helped(struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t id, failed;
	int active = 0;

	if (!weft_pkt_take(pkt, &id) || !weft_pkt_take(pkt, &failed))
		return -EPROTO;
	weft_list_each(node, &peer->fetching) {
		struct weft_recv *recv = RECV(node);

		if (recv->offer.id == id && recv->dma.share && pieces_left(&recv->dma)) {
			recv->dma.back += !failed && recv->dma.back == recv->dma.theirs;
			recv->dma.theirs++;
			/*
			 * A memory checker has not seen the peer write, and the rest is to follow.
			 */
			weft_mark_written(recv->iov[0].iov_base,
					  recv->dma.theirs == 1 ? wanted(recv) : 0);
			recv->dma.failed |= failed != 0;
			return 0;
		}
		if (++active == ACTIVE_MAX)
			break;
	}
	return -EPROTO;
}

/* HELP is never queued, so it cannot be overtaken by the DONE that frees its id. */
static void ask_for_help(struct weft_peer *peer, struct weft_recv *recv)
{
	struct weft_chan *chan = peer->conn.chan;
	uint64_t words[] = { recv->offer.id, wanted(recv), (uintptr_t)recv->iov[0].iov_base, 0 };

	if (recv->dma.share || pieces_left(&recv->dma) < 2 || !chan->dma || recv->dma.failed)
		return;
	words[3] = chan->device->dma->share(chan, pieces_left(&recv->dma));
	if (!words[3])
		return;
	if (weft_note_try(peer, WEFT_PKT_HELP, words, WEFT_COUNT(words)))
		recv->dma.share = words[3];
	else
		chan->device->dma->unshare(chan, words[3]);
}

static bool claim(struct weft_chan *chan, const struct weft_fetch *dma)
{
	return pieces_left(dma) &&
	       (!dma->share || chan->device->dma->claim(chan, dma->share, true));
}

static bool read_piece(struct weft_chan *chan, struct weft_recv *recv)
{
	const size_t piece = piece_len(recv);
	const size_t offset = recv->dma.ours * piece;
	int ret;

	if (!claim(chan, &recv->dma))
		return false;
	recv->dma.ours++;
	/* After a failure the other pieces are only claimed, so that the sender cannot. */
	recv->dma.failed |= !chan->dma;
	if (recv->dma.failed)
		return true;
	ret = chan->device->dma->read(chan, (char *)recv->iov[0].iov_base + offset,
				      recv->offer.where + offset,
				      weft_min(piece, wanted(recv) - offset));
	recv->dma.front += !ret;
	recv->dma.failed = ret;
	/* The piece was copied, but the sender took its buffers back meanwhile. */
	recv->dma.uncertain = ret == -ECONNRESET;
	return true;
}

/* Returns whether its move has ended. */
static bool check_move(struct weft_recv *recv)
{
	const int ret = recv->dma.move ? recv->dma.move->ops->poll(recv->dma.move) : -FI_ECANCELED;

	if (ret == -FI_EINPROGRESS)
		return false;
	weft_hold_release(&recv->dma.move);
	recv->dma.failed |= ret != 0;
	recv->dma.uncertain = ret && ret != -FI_ECANCELED;
	recv->dma.ours = 1;
	return true;
}

static bool read_by_adapter(struct weft_rdma *rdma, struct weft_recv *recv)
{
	if (!pieces_left(&recv->dma))
		return false;
	if (!recv->dma.move && !recv->dma.failed)
		recv->dma.move =
			rdma->ops->move(rdma, (struct iovec){ recv->iov[0].iov_base, wanted(recv) },
					weft_offer_rdma_addr(&recv->offer), false);
	return check_move(recv);
}

/* Transfers end in the order they started. */
static bool retire(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;
	bool retired = false;

	weft_list_each(node, &peer->fetching) {
		struct weft_recv *recv = RECV(node);

		if (pieces_left(&recv->dma))
			break;
		if (recv->dma.share)
			chan->device->dma->unshare(chan, recv->dma.share);
		recv->dma.share = 0;
		weft_list_remove(node);
		if (recv->dma.uncertain && recv->loan && recv->loan->at_most_once)
			end(ep, recv, -WEFT_REFUSED_INTERRUPTED);
		else if (recv->dma.failed)
			pull(ep, recv);
		else
			finish(ep, recv);
		retired = true;
	}
	return retired;
}

bool weft_fetch_work(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_recv *active[ACTIVE_MAX];
	size_t count = 0;

	if (retire(ep, peer))
		return true;
	weft_list_each(node, &peer->fetching) {
		active[count++] = RECV(node);
		ask_for_help(peer, RECV(node));
		if (count == ACTIVE_MAX)
			break;
	}
	for (size_t i = 0; i < count; i++) {
		struct weft_chan *chan = peer->conn.chan;

		if (chan->rdma ? read_by_adapter(chan->rdma, active[i]) :
				 read_piece(chan, active[i])) {
			retire(ep, peer);
			return true;
		}
	}
	return false;
}

bool weft_fetch_leave_buffer(struct weft_recv *recv)
{
	weft_hold_release(&recv->dma.move);
	recv->dma.failed = true;
	return recv->dma.share;
}

void weft_fetch_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	/* The sender may have written its last piece and gone before we came to retire it. */
	weft_list_each(node, &peer->fetching) {
		struct weft_recv *recv = RECV(node);

		if (recv->dma.move)
			check_move(recv);
		weft_hold_release(&recv->dma.move);
		end(ep, recv, pieces_left(&recv->dma) || recv->dma.failed ? error : 0);
	}
	weft_list_init(&peer->fetching);
	weft_list_each(node, &peer->pulled)
		end(ep, RECV(node), error);
	weft_list_init(&peer->pulled);
}

static bool is_posted(const struct weft_list *node, const void *unused)
{
	return !RECV(node)->loan || RECV(node)->loan->fills_recv;
}

bool weft_fetch_has_recvs(const struct weft_peer *peer)
{
	return weft_list_search(&peer->fetching, is_posted, NULL) ||
	       weft_list_search(&peer->pulled, is_posted, NULL);
}
