/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/rndv_recv.h"

#include <errno.h>

#include "base/checker.h"
#include "base/os/oversubscribed.h"
#include "proto/core/ctrl.h"
#include "proto/rndv/xfer.h"

/*
 * The most CMA or RDMA transfers from one peer that are active at once. With more than one, the
 * sender has pieces to copy while the receiver finishes an earlier transfer.
 */
#define ACTIVE_MAX 4
/*
 * On oversubscribed CPUs, a payload up to this size is not copied cooperatively: waiting for the
 * sender to be scheduled costs more than its help saves.
 */
#define OVERSUBSCRIBED_COOP_MIN (512 * WEFT_KIB)

#define RECV(node) weft_container(node, struct weft_recv, rndv_entry)

static size_t recv_len(const struct weft_recv *recv)
{
	return weft_min(recv->msg.len, recv->size);
}

/* Completes @recv, which is on no list, or ends the internal transfer that it serves. */
static void end(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	struct weft_peer *peer = recv->msg.peer;
	struct weft_rndv_xfer *xfer = recv->xfer;

	if (!xfer) {
		weft_recv_complete(ep, recv, error);
		return;
	}
	weft_pool_put(&ep->xfer_recvs, recv);
	xfer->recv = NULL;
	xfer->done(ep, peer, xfer, error);
}

/* Ends a successful transfer. The user of an internal transfer sends its own FIN or response. */
static void finish(struct weft_ep *ep, struct weft_recv *recv)
{
	if (!recv->xfer)
		weft_ctrl_send_fin(ep, recv->msg.peer, recv->desc.id, WEFT_FIN_RECEIVED);
	end(ep, recv, 0);
}

/* Fails a receive that has sent a CTS. The payload of an internal transfer is always copied. */
static void end_partial(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	if (!recv->xfer)
		weft_recv_erase(recv);
	end(ep, recv, error);
}

void weft_rndv_recv_finish(struct weft_ep *ep, struct weft_recv *recv)
{
	/* The payload of an inject is always copied too. */
	if (!recv->msg.peer->conn.chan->refs_revoked || recv->xfer ||
	    (recv->msg.kind & WEFT_PKT_INJECTED))
		finish(ep, recv);
	else
		end_partial(ep, recv, -FI_ECONNRESET);
}

static void send_cts(struct weft_ep *ep, struct weft_recv *recv)
{
	const uint64_t words[] = { recv->desc.id, recv_len(recv) };

	recv->done = 0;
	weft_list_append(&recv->msg.peer->rndv.cts_sent, &recv->rndv_entry);
	weft_ctrl_send(ep, recv->msg.peer, WEFT_PKT_CTS, words, WEFT_COUNT(words));
}

static uint32_t count_pieces(const struct weft_chan *chan, size_t len)
{
	return !chan->cma || (len <= OVERSUBSCRIBED_COOP_MIN && weft_oversubscribed()) ?
		       1 :
		       weft_piece_count(len);
}

void weft_rndv_recv_start(struct weft_ep *ep, struct weft_recv *recv,
			  const struct weft_rndv_desc *desc)
{
	struct weft_peer *peer = recv->msg.peer;
	struct weft_chan *chan = peer->conn.chan;

	recv->desc = *desc;
	recv->copy = (struct weft_rndv_copy){ 0 };
	if (!recv_len(recv)) {
		finish(ep, recv);
	} else if (desc->addr && recv->iov_count == 1 &&
		   (chan->cma ? recv_len(recv) >= chan->device->cma->min_len :
				chan->rdma != NULL)) {
		recv->copy.pieces = count_pieces(chan, recv_len(recv));
		weft_list_append(&peer->rndv.copying, &recv->rndv_entry);
		weft_peer_schedule(ep, peer);
	} else {
		send_cts(ep, recv);
	}
}

bool weft_rndv_cma_read(struct weft_chan *chan, void *local, uint64_t remote, size_t len)
{
	return chan->cma && !chan->device->cma->read(chan, local, remote, len);
}

void weft_rndv_recv_single_copy(struct weft_ep *ep, struct weft_recv *recv,
				const struct weft_rndv_desc *desc)
{
	/* A sender that has a CPU of its own can copy half of the payload. */
	if (!weft_oversubscribed()) {
		weft_rndv_recv_start(ep, recv, desc);
		return;
	}
	for (size_t done = 0; done < recv_len(recv);) {
		const struct iovec rest = weft_iov_at(recv->iov, recv->iov_count, done);
		const size_t len = weft_min(rest.iov_len, recv_len(recv) - done);

		if (!weft_rndv_cma_read(recv->msg.peer->conn.chan, rest.iov_base, desc->addr + done,
					len)) {
			weft_rndv_recv_start(ep, recv, desc);
			return;
		}
		done += len;
	}
	recv->desc = *desc;
	finish(ep, recv);
}

static size_t piece_len(const struct weft_recv *recv)
{
	return recv->copy.pieces > 1 ? weft_piece_len(recv_len(recv)) : recv_len(recv);
}

/*
 * Passes the body of an RNDV_DATA packet to an internal transfer, except for the pieces that CMA
 * copied before it failed. Those pieces were visible in the memory region at once, and writing them
 * again could undo a later write by someone else.
 */
static void copy_into_xfer(const struct weft_recv *recv, struct weft_body body)
{
	const struct weft_rndv_copy *copy = &recv->copy;
	const size_t limit = copy->copied_back ?
				     (copy->pieces - copy->copied_back) * piece_len(recv) :
				     SIZE_MAX;
	const size_t from = weft_max(recv->done, copy->copied_front * piece_len(recv));
	const size_t to = weft_min(recv->done + body.len, limit);

	if (from < to)
		recv->xfer->copy_in(recv->xfer, from,
				    (struct weft_body){ body.bytes + (from - recv->done),
							to - from });
}

struct iovec weft_rndv_data_dest(const struct weft_peer *peer)
{
	const struct weft_recv *recv = RECV(peer->rndv.cts_sent.next);

	if (weft_list_empty(&peer->rndv.cts_sent) || recv->xfer)
		return (struct iovec){ 0 };
	return weft_iov_prefix(weft_iov_at(recv->iov, recv->iov_count, recv->done),
			       recv_len(recv) - recv->done);
}

int weft_rndv_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_body body = weft_pkt_body(pkt);
	struct weft_recv *recv;

	if (weft_list_empty(&peer->rndv.cts_sent))
		return -EPROTO;
	recv = RECV(peer->rndv.cts_sent.next);
	if (body.len > recv_len(recv) - recv->done)
		return -EPROTO;
	if (pkt->kind & WEFT_PKT_ABORT) {
		weft_list_remove(&recv->rndv_entry);
		end_partial(ep, recv, -FI_ECONNRESET);
		return 0;
	}
	if (recv->xfer) {
		copy_into_xfer(recv, body);
		recv->done += body.len;
	} else {
		weft_recv_copy_in(recv, body);
	}
	if (recv->done == recv_len(recv)) {
		weft_list_remove(&recv->rndv_entry);
		weft_rndv_recv_finish(ep, recv);
	}
	return 0;
}

/* The pieces that the receiver has not claimed and the sender has not reported. */
static uint32_t pieces_left(const struct weft_rndv_copy *copy)
{
	return copy->pieces - copy->claimed_front - copy->reported_back;
}

int weft_rndv_on_coop_done(struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t id, failed;
	int active = 0;

	if (!weft_pkt_take(pkt, &id) || !weft_pkt_take(pkt, &failed))
		return -EPROTO;
	weft_list_each(node, &peer->rndv.copying) {
		struct weft_recv *recv = RECV(node);

		if (recv->desc.id == id && recv->copy.coop && pieces_left(&recv->copy)) {
			recv->copy.copied_back += !failed && recv->copy.copied_back ==
								     recv->copy.reported_back;
			recv->copy.reported_back++;
			/*
			 * A memory checker does not see the peer's writes. The other pieces will
			 * follow, so mark the whole buffer as defined at the first report.
			 */
			weft_mark_defined(recv->iov[0].iov_base,
					  recv->copy.reported_back == 1 ? recv_len(recv) : 0);
			recv->copy.failed |= failed != 0;
			return 0;
		}
		if (++active == ACTIVE_MAX)
			break;
	}
	return -EPROTO;
}

/*
 * Asks the sender to copy pieces too. COOP_REQ is sent at once or not at all, never queued, so the
 * FIN that frees the transfer's id cannot overtake it.
 */
static void request_coop(struct weft_peer *peer, struct weft_recv *recv)
{
	struct weft_chan *chan = peer->conn.chan;
	uint64_t words[] = { recv->desc.id, recv_len(recv), (uintptr_t)recv->iov[0].iov_base, 0 };

	if (recv->copy.coop || pieces_left(&recv->copy) < 2 || !chan->cma || recv->copy.failed)
		return;
	words[3] = chan->device->cma->coop_open(chan, pieces_left(&recv->copy));
	if (!words[3])
		return;
	if (weft_ctrl_try_send(peer, WEFT_PKT_COOP_REQ, words, WEFT_COUNT(words)))
		recv->copy.coop = words[3];
	else
		chan->device->cma->coop_close(chan, words[3]);
}

static bool claim(struct weft_chan *chan, const struct weft_rndv_copy *copy)
{
	return pieces_left(copy) &&
	       (!copy->coop || chan->device->cma->coop_claim(chan, copy->coop, true));
}

/* Claims the next piece from the front and reads it by CMA. Returns false if none is unclaimed. */
static bool read_piece(struct weft_chan *chan, struct weft_recv *recv)
{
	const size_t piece = piece_len(recv);
	const size_t offset = recv->copy.claimed_front * piece;
	int ret;

	if (!claim(chan, &recv->copy))
		return false;
	recv->copy.claimed_front++;
	/* After a failure, claim the other pieces without reading, so that the sender cannot. */
	recv->copy.failed |= !chan->cma;
	if (recv->copy.failed)
		return true;
	ret = chan->device->cma->read(chan, (char *)recv->iov[0].iov_base + offset,
				      recv->desc.addr + offset,
				      weft_min(piece, recv_len(recv) - offset));
	recv->copy.copied_front += !ret;
	recv->copy.failed = ret;
	/* -ECONNRESET: the piece was copied, but the sender revoked CMA access meanwhile. */
	recv->copy.partly_written = ret == -ECONNRESET;
	return true;
}

/* Polls the receive's RDMA READ. Returns whether it has ended, or could not be started. */
static bool poll_rdma_read(struct weft_recv *recv)
{
	const int ret = recv->copy.rdma_read ?
				recv->copy.rdma_read->ops->poll(recv->copy.rdma_read) :
				-FI_ECANCELED;

	if (ret == -FI_EINPROGRESS)
		return false;
	weft_rdma_handle_release(&recv->copy.rdma_read);
	recv->copy.failed |= ret != 0;
	recv->copy.partly_written = ret && ret != -FI_ECANCELED;
	recv->copy.claimed_front = 1;
	return true;
}

static bool read_by_rdma(struct weft_rdma *rdma, struct weft_recv *recv)
{
	if (!pieces_left(&recv->copy))
		return false;
	if (!recv->copy.rdma_read && !recv->copy.failed)
		recv->copy.rdma_read = rdma->ops->start_rw(
			rdma, (struct iovec){ recv->iov[0].iov_base, recv_len(recv) },
			weft_rndv_desc_rdma_addr(&recv->desc), false);
	return poll_rdma_read(recv);
}

/*
 * Ends the transfers that have no piece left, in the order in which they started. One whose copy
 * failed falls back to a CTS. Returns whether any transfer left the copying list.
 */
static bool retire(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;
	bool retired = false;

	weft_list_each(node, &peer->rndv.copying) {
		struct weft_recv *recv = RECV(node);

		if (pieces_left(&recv->copy))
			break;
		if (recv->copy.coop)
			chan->device->cma->coop_close(chan, recv->copy.coop);
		recv->copy.coop = 0;
		weft_list_remove(node);
		if (recv->copy.partly_written && recv->xfer && recv->xfer->at_most_once)
			end(ep, recv, -WEFT_NAK_INTERRUPTED);
		else if (recv->copy.failed)
			send_cts(ep, recv);
		else
			finish(ep, recv);
		retired = true;
	}
	return retired;
}

bool weft_rndv_recv_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_recv *active[ACTIVE_MAX];
	size_t count = 0;

	if (retire(ep, peer))
		return true;
	weft_list_each(node, &peer->rndv.copying) {
		active[count++] = RECV(node);
		request_coop(peer, RECV(node));
		if (count == ACTIVE_MAX)
			break;
	}
	for (size_t i = 0; i < count; i++) {
		struct weft_chan *chan = peer->conn.chan;

		if (chan->rdma ? read_by_rdma(chan->rdma, active[i]) :
				 read_piece(chan, active[i])) {
			retire(ep, peer);
			return true;
		}
	}
	return false;
}

bool weft_rndv_recv_detach_buffer(struct weft_recv *recv)
{
	weft_rdma_handle_release(&recv->copy.rdma_read);
	recv->copy.failed = true;
	return recv->copy.coop;
}

void weft_rndv_recv_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	/* The sender may have written its last piece and closed before retire() ran. */
	weft_list_each(node, &peer->rndv.copying) {
		struct weft_recv *recv = RECV(node);

		if (recv->copy.rdma_read)
			poll_rdma_read(recv);
		weft_rdma_handle_release(&recv->copy.rdma_read);
		end(ep, recv, pieces_left(&recv->copy) || recv->copy.failed ? error : 0);
	}
	weft_list_init(&peer->rndv.copying);
	weft_list_each(node, &peer->rndv.cts_sent)
		end_partial(ep, RECV(node), error);
	weft_list_init(&peer->rndv.cts_sent);
}

static bool is_app_recv(const struct weft_list *node, const void *unused)
{
	return !RECV(node)->xfer || RECV(node)->xfer->fills_recv;
}

bool weft_rndv_has_app_recvs(const struct weft_peer *peer)
{
	return weft_list_search(&peer->rndv.copying, is_app_recv, NULL) ||
	       weft_list_search(&peer->rndv.cts_sent, is_app_recv, NULL);
}
