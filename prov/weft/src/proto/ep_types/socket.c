/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/socket.h"

#include <stdlib.h>

#include "base/iov.h"
#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/ep_types/dgram.h"
#include "proto/msg/send.h"
#include "proto/msg/unexpected.h"

#define PIECE_MAX (64 * WEFT_KIB)
static_assert(WEFT_DGRAM_MAX <= PIECE_MAX && PIECE_MAX <= WEFT_EAGER_LIMIT, "a piece is one MSG");
/* Credits set aside for a piece's own overhead and for the end-of-stream marker. */
#define RESERVE (2 * WEFT_MSG_OVERHEAD)

#define UNEXPECTED(node) weft_container(node, struct weft_unexpected, arrived.order)

void weft_socket_init(struct weft_socket *socket, struct weft_ep *ep)
{
	*socket = (struct weft_socket){ .ready_fd = WEFT_READY_FD_CLOSED };
	ep->socket = socket;
	ep->attr.auto_progress = true;
	/* Even a receive-only stream sends the end-of-stream marker. */
	ep->tx.has_msg_caps = true;
}

void weft_socket_fini(struct weft_socket *socket)
{
	weft_ready_fd_close(&socket->ready_fd);
	free(socket->pending.iov_base);
}

static bool is_stream(const struct weft_ep *ep)
{
	return ep->attr.kind == WEFT_EP_STREAM;
}

static bool has_ended(const struct weft_ep *ep)
{
	return ep->cm.state > WEFT_CM_CONNECTED;
}

static int check_side(const struct weft_ep *ep, uint64_t side)
{
	if (ep->exiting)
		return weft_ep_disabled_error(ep);
	if (!(side == FI_SEND ? ep->tx.enabled : ep->rx.enabled)) {
		weft_warn(EP_DATA, "the endpoint is not enabled\n");
		return -FI_EOPBADSTATE;
	}
	if (weft_ep_has_caps(ep, side))
		return 0;
	weft_warn(EP_DATA, "the endpoint lacks %s\n", side == FI_SEND ? "FI_SEND" : "FI_RECV");
	return -FI_EOPNOTSUPP;
}

static int inject(struct weft_ep *ep, struct weft_peer *peer, struct weft_op piece)
{
	piece.flags = FI_MSG | FI_INJECT | WEFT_OP_EAGER;
	return (int)(is_stream(ep) ? weft_send_to(ep, peer, &piece) :
				     weft_ep_dgram_send(ep, peer, &piece));
}

static int inject_or_buffer(struct weft_ep *ep, struct weft_peer *peer, struct weft_op piece)
{
	struct weft_socket *socket = ep->socket;
	const int ret = inject(ep, peer, piece);

	if (ret != -FI_EAGAIN)
		return ret;
	if (!socket->pending.iov_base && !(socket->pending.iov_base = malloc(PIECE_MAX)))
		return -FI_ENOMEM;
	weft_iov_gather(socket->pending.iov_base, piece.iov, piece.iov_count);
	socket->pending.iov_len = piece.len;
	socket->pending_addr = piece.addr;
	socket->has_pending = true;
	weft_poller_wake(&ep->group->poller);
	return 0;
}

static bool is_worth_retrying(int ret)
{
	return ret == -FI_EAGAIN || ret == -FI_ENOMEM;
}

static void flush(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;
	const struct weft_op piece = { &socket->pending, 1, socket->pending.iov_len,
				       .addr = socket->pending_addr };

	/* Look the peer up again: its address may have been removed, and the fi_addr_t reused. */
	if (socket->has_pending) {
		struct weft_peer *peer = weft_peer_map_lookup(ep, piece.addr);

		socket->has_pending = peer && is_worth_retrying(inject(ep, peer, piece));
	}
	if (socket->state == WEFT_STREAM_ENDING && !socket->has_pending &&
	    (!ep->connected_peer ||
	     !is_worth_retrying(inject(ep, ep->connected_peer, (struct weft_op){ 0 }))))
		socket->state = WEFT_STREAM_ENDED;
}

/* Returns how many bytes the next piece of a stream may carry. */
static size_t stream_room(const struct weft_ep *ep)
{
	const uint32_t credits = ep->connected_peer ? ep->connected_peer->eager.credits : 0;

	return ep->socket->has_pending || credits <= RESERVE ?
		       0 :
		       weft_min(credits - RESERVE, PIECE_MAX);
}

/* Whether a send on an enabled endpoint would return something other than -FI_EAGAIN. */
static bool is_writable(const struct weft_ep *ep)
{
	if (!is_stream(ep))
		return ep->tx.enabled && !ep->socket->has_pending;
	return has_ended(ep) || ep->socket->state != WEFT_STREAM_OPEN || stream_room(ep);
}

/* Returns a piece of up to @room bytes of @op, starting at @offset. The piece uses @iov. */
static struct weft_op next_piece(const struct weft_op *op, size_t offset, size_t room,
				 struct iovec *iov)
{
	struct weft_op piece = { .iov = iov };

	room = weft_min(room, op->len - offset);
	while (piece.len < room) {
		struct iovec part = weft_iov_at(op->iov, op->iov_count, offset + piece.len);

		part.iov_len = weft_min(part.iov_len, room - piece.len);
		iov[piece.iov_count++] = part;
		piece.len += part.iov_len;
	}
	return piece;
}

static ssize_t send_stream(struct weft_ep *ep, const struct weft_op *op)
{
	size_t done = 0;
	int ret = 0;

	if (!ep->connected_peer)
		return weft_ep_not_connected(ep);
	if (ep->socket->state != WEFT_STREAM_OPEN) {
		weft_warn(EP_DATA, "the stream is being shut down\n");
		return -FI_ENOTCONN;
	}
	while (done < op->len && !ret) {
		struct iovec iov[WEFT_IOV_MAX];
		const struct weft_op piece = next_piece(op, done, stream_room(ep), iov);

		ret = piece.len ? inject_or_buffer(ep, ep->connected_peer, piece) : -FI_EAGAIN;
		done += ret ? 0 : piece.len;
	}
	return done ? (ssize_t)done : ret;
}

static ssize_t send_datagram(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_peer *peer;
	/* Resolving an address now could map a new peer to the pending datagram's fi_addr_t. */
	int ret = ep->socket->has_pending ? -FI_EAGAIN : weft_peer_map_get(ep, op->addr, &peer);

	if (ret)
		return ret;
	/*
	 * Report a denied connection on this send: the datagram that caused it was reported as
	 * sent.
	 */
	if (peer->id.denied) {
		ret = -peer->id.denied;
		peer->id.denied = 0;
		weft_warn(EP_DATA, "the peer has another %s\n",
			  ret == -FI_EACCES ? "user, key or partition" : "release of weft");
		return ret;
	}
	ret = inject_or_buffer(ep, peer, *op);
	return ret ? ret : (ssize_t)op->len;
}

ssize_t weft_socket_send(struct weft_ep *ep, const struct weft_op *op)
{
	ssize_t ret = check_side(ep, FI_SEND);

	if (ret)
		return ret;
	if (!is_writable(ep)) {
		ep->upcalls->poll(ep);
		flush(ep);
	}
	ret = is_stream(ep) ? send_stream(ep, op) : send_datagram(ep, op);
	/*
	 * After a short send, an edge-triggered caller waits for the descriptor to become writable.
	 * Clear that state first, so that there is an edge even if room is available at once.
	 */
	if (ret > 0 && (size_t)ret < op->len && ep->socket->has_fd)
		weft_ready_fd_set(&ep->socket->ready_fd, ep->socket->ready_fd.readable, false);
	weft_socket_update(ep);
	return ret;
}

static struct weft_list *unexpected_list(struct weft_ep *ep)
{
	return &weft_ep_match(ep, false)->arrived;
}

/*
 * Returns the oldest fully arrived message, or NULL, and discards lost messages on the way. On a
 * stream, only the newest message can be incomplete.
 */
static struct weft_unexpected *next_message(struct weft_ep *ep)
{
	weft_list_each(node, unexpected_list(ep)) {
		if (weft_unexpected_is_whole(UNEXPECTED(node)))
			return UNEXPECTED(node);
		if (UNEXPECTED(node)->lost)
			weft_unexpected_discard(UNEXPECTED(node));
	}
	return NULL;
}

static bool is_readable(struct weft_ep *ep)
{
	return next_message(ep) || has_ended(ep);
}

/* Returns the result of a receive on a stream with no data and no end-of-stream marker to read. */
static int empty_stream_result(const struct weft_ep *ep)
{
	if (ep->cm.state == WEFT_CM_CONNECTED)
		return -FI_EAGAIN;
	if (ep->cm.state != WEFT_CM_ENDED)
		return weft_ep_not_connected(ep);
	if (ep->socket->state != WEFT_STREAM_OPEN)
		return 0;
	weft_warn(EP_DATA, "the connection was lost before the peer had ended its stream\n");
	return -FI_ECONNRESET;
}

/* The end-of-stream marker is never consumed, so every later call returns 0 too. */
static ssize_t recv_stream(struct weft_ep *ep, const struct weft_op *op)
{
	size_t done = 0;

	if (!next_message(ep))
		return empty_stream_result(ep);
	weft_list_each(node, unexpected_list(ep)) {
		struct weft_unexpected *unexp = UNEXPECTED(node);
		struct weft_body body;

		if (done == op->len || !weft_unexpected_is_whole(unexp) || !unexp->len)
			break;
		body = weft_unexpected_unread(unexp);
		body.len = weft_min(body.len, op->len - done);
		weft_iov_scatter(op->iov, op->iov_count, done, body.bytes, body.len);
		done += body.len;
		if (!(op->flags & FI_PEEK))
			weft_unexpected_read(unexp, body.len);
	}
	return (ssize_t)done;
}

static ssize_t recv_datagram(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_unexpected *unexp = next_message(ep);
	struct weft_body body;

	if (!unexp)
		return -FI_EAGAIN;
	body = weft_unexpected_unread(unexp);
	weft_iov_scatter(op->iov, op->iov_count, 0, body.bytes, body.len);
	ep->socket->source = unexp->peer->source->conn.addr;
	/*
	 * After FI_PEEK, move this datagram to the front, so that an older one that is still
	 * arriving cannot overtake it.
	 */
	if (!(op->flags & FI_PEEK))
		weft_unexpected_discard(unexp);
	else if (unexpected_list(ep)->next != &unexp->arrived.order)
		weft_list_move(unexpected_list(ep)->next, &unexp->arrived.order);
	if (body.len <= op->len)
		return (ssize_t)body.len;
	weft_warn(EP_DATA, "a datagram of %zu bytes does not fit %zu\n", body.len, op->len);
	return -FI_ETRUNC;
}

ssize_t weft_socket_recv(struct weft_ep *ep, const struct weft_op *op)
{
	ssize_t ret = check_side(ep, FI_RECV);

	if (ret)
		return ret;
	/* Always poll for FI_PEEK, whose caller may be waiting for more bytes than have arrived. */
	if (!is_readable(ep) || (op->flags & FI_PEEK))
		ep->upcalls->poll(ep);
	ret = is_stream(ep) ? recv_stream(ep, op) : recv_datagram(ep, op);
	weft_socket_update(ep);
	return ret;
}

void weft_socket_update(struct weft_ep *ep)
{
	if (!ep->socket)
		return;
	flush(ep);
	if (weft_socket_has_fd(ep))
		weft_ready_fd_set(&ep->socket->ready_fd, is_readable(ep), is_writable(ep));
}

bool weft_socket_finish(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;

	if (!socket)
		return true;
	if (ep->connected_peer && socket->state == WEFT_STREAM_OPEN)
		socket->state = WEFT_STREAM_ENDING;
	weft_socket_update(ep);
	return !weft_socket_has_unsent(ep);
}

int weft_socket_fd(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;
	int ret;

	if (socket->has_fd)
		return socket->ready_fd.fd;
	ret = weft_ready_fd_open(&socket->ready_fd);
	if (ret) {
		weft_warn(EP_CTRL, "cannot make the endpoint's descriptor: %s\n",
			  fi_strerror(-ret));
		return ret;
	}
	socket->has_fd = true;
	weft_socket_update(ep);
	/* Wake the service thread, which may have left progress to the application. */
	if (ep->running)
		weft_transport_set_timer(&ep->transport, 1);
	return socket->ready_fd.fd;
}
