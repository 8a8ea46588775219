/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/socket.h"

#include <stdlib.h>

#include "base/iov.h"
#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/dgram.h"
#include "proto/msg/send.h"
#include "proto/msg/unexpected.h"

#define PIECE_MAX (64 * WEFT_KIB)
static_assert(WEFT_DGRAM_MAX <= PIECE_MAX && PIECE_MAX <= WEFT_EAGER_LIMIT, "a piece is one MSG");
/* Credit for a piece's own overhead, and for the mark of the end. */
#define RESERVE (2 * WEFT_MSG_OVERHEAD)

#define WAITING(node) weft_container(node, struct weft_unexpected, arrived.order)

void weft_socket_init(struct weft_socket *socket, struct weft_ep *ep)
{
	*socket = (struct weft_socket){ .lamp = WEFT_LAMP_CLOSED };
	ep->socket = socket;
	ep->attr.automatic = true;
	/* Even a stream that only receives sends the mark. */
	ep->tx.allowed = true;
}

void weft_socket_fini(struct weft_socket *socket)
{
	weft_lamp_close(&socket->lamp);
	free(socket->held.iov_base);
}

static bool is_stream(const struct weft_ep *ep)
{
	return ep->attr.kind == WEFT_EP_STREAM;
}

static bool is_over(const struct weft_ep *ep)
{
	return ep->cm.state > WEFT_CM_CONNECTED;
}

static int refusal(const struct weft_ep *ep, uint64_t side)
{
	if (ep->exiting)
		return weft_ep_disabled_error(ep);
	if (!(side == FI_SEND ? ep->tx.enabled : ep->rx.enabled)) {
		weft_warn(EP_DATA, "the endpoint is not enabled\n");
		return -FI_EOPBADSTATE;
	}
	if (weft_ep_can(ep, side))
		return 0;
	weft_warn(EP_DATA, "the endpoint lacks %s\n", side == FI_SEND ? "FI_SEND" : "FI_RECV");
	return -FI_EOPNOTSUPP;
}

static int inject(struct weft_ep *ep, struct weft_peer *peer, struct weft_op piece)
{
	piece.flags = FI_MSG | FI_INJECT | WEFT_OP_EAGER;
	return (int)(is_stream(ep) ? weft_send_to(ep, peer, &piece) :
				     weft_datagram_send(ep, peer, &piece));
}

static int inject_or_hold(struct weft_ep *ep, struct weft_peer *peer, struct weft_op piece)
{
	struct weft_socket *socket = ep->socket;
	const int ret = inject(ep, peer, piece);

	if (ret != -FI_EAGAIN)
		return ret;
	if (!socket->held.iov_base && !(socket->held.iov_base = malloc(PIECE_MAX)))
		return -FI_ENOMEM;
	weft_iov_gather(socket->held.iov_base, piece.iov, piece.iov_count);
	socket->held.iov_len = piece.len;
	socket->held_for = piece.addr;
	socket->holding = true;
	weft_port_nudge(&ep->port);
	return 0;
}

static bool is_worth_retrying(int ret)
{
	return ret == -FI_EAGAIN || ret == -FI_ENOMEM;
}

static void flush(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;
	const struct weft_op piece = { &socket->held, 1, socket->held.iov_len,
				       .addr = socket->held_for };

	/* Its address may have left the address vector, and been given to another. */
	if (socket->holding) {
		struct weft_peer *peer = weft_book_in_use(ep, piece.addr);

		socket->holding = peer && is_worth_retrying(inject(ep, peer, piece));
	}
	if (socket->state == WEFT_STREAM_ENDING && !socket->holding &&
	    (!ep->partner || !is_worth_retrying(inject(ep, ep->partner, (struct weft_op){ 0 }))))
		socket->state = WEFT_STREAM_ENDED;
}

/* How much the next piece of a connected stream may carry. */
static size_t stream_room(const struct weft_ep *ep)
{
	const uint32_t credit = ep->partner ? ep->partner->credit : 0;

	return ep->socket->holding || credit <= RESERVE ? 0 : weft_min(credit - RESERVE, PIECE_MAX);
}

/* Whether a send would give something other than -FI_EAGAIN, on an endpoint that is ready. */
static bool is_writable(const struct weft_ep *ep)
{
	if (!is_stream(ep))
		return ep->tx.enabled && !ep->socket->holding;
	return is_over(ep) || ep->socket->state != WEFT_STREAM_OPEN || stream_room(ep);
}

/* Up to @room bytes of @op, from @offset. */
static struct weft_op cut(const struct weft_op *op, size_t offset, size_t room, struct iovec *iov)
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

	if (!ep->partner)
		return weft_cm_refusal(ep);
	if (ep->socket->state != WEFT_STREAM_OPEN) {
		weft_warn(EP_DATA, "the stream is being shut down\n");
		return -FI_ENOTCONN;
	}
	while (done < op->len && !ret) {
		struct iovec iov[WEFT_IOV_MAX];
		const struct weft_op piece = cut(op, done, stream_room(ep), iov);

		ret = piece.len ? inject_or_hold(ep, ep->partner, piece) : -FI_EAGAIN;
		done += ret ? 0 : piece.len;
	}
	return done ? (ssize_t)done : ret;
}

static ssize_t send_datagram(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_peer *peer;
	/* A look-up could put a new peer at the address that the held datagram is for. */
	int ret = ep->socket->holding ? -FI_EAGAIN : weft_book_get(ep, op->addr, &peer);

	if (ret)
		return ret;
	/* The datagram that met the refusal has long been counted as sent. */
	if (peer->denied) {
		ret = -peer->denied;
		peer->denied = 0;
		weft_warn(EP_DATA, "the peer has another %s\n",
			  ret == -FI_EACCES ? "user, key or partition" : "release of weft");
		return ret;
	}
	ret = inject_or_hold(ep, peer, *op);
	return ret ? ret : (ssize_t)op->len;
}

ssize_t weft_socket_send(struct weft_ep *ep, const struct weft_op *op)
{
	ssize_t ret = refusal(ep, FI_SEND);

	if (ret)
		return ret;
	if (!is_writable(ep)) {
		weft_ep_poll(ep);
		flush(ep);
	}
	ret = is_stream(ep) ? send_stream(ep, op) : send_datagram(ep, op);
	/* Room may come at once, and after a short count the caller may wait for an edge. */
	if (ret > 0 && (size_t)ret < op->len && ep->socket->watched)
		weft_lamp_show(&ep->socket->lamp, ep->socket->lamp.readable, false);
	weft_socket_review(ep);
	return ret;
}

static struct weft_list *arrivals(struct weft_ep *ep)
{
	return &weft_ep_match(ep, false)->arrived;
}

/* The oldest whole message, or NULL. A stream has no whole one behind one that is not. */
static struct weft_unexpected *next_message(struct weft_ep *ep)
{
	weft_list_each(node, arrivals(ep)) {
		if (weft_unexpected_is_whole(WAITING(node)))
			return WAITING(node);
		if (WAITING(node)->lost)
			weft_unexpected_discard(WAITING(node));
	}
	return NULL;
}

static bool is_readable(struct weft_ep *ep)
{
	return next_message(ep) || is_over(ep);
}

/* For a stream that has nothing to read, not even the mark. */
static int why_nothing(const struct weft_ep *ep)
{
	if (ep->cm.state == WEFT_CM_CONNECTED)
		return -FI_EAGAIN;
	if (ep->cm.state != WEFT_CM_ENDED)
		return weft_cm_refusal(ep);
	if (ep->socket->state != WEFT_STREAM_OPEN)
		return 0;
	weft_warn(EP_DATA, "the connection was lost before the peer had ended its stream\n");
	return -FI_ECONNRESET;
}

/* The mark is never taken, so every later call finds it again. */
static ssize_t recv_stream(struct weft_ep *ep, const struct weft_op *op)
{
	size_t done = 0;

	if (!next_message(ep))
		return why_nothing(ep);
	weft_list_each(node, arrivals(ep)) {
		struct weft_unexpected *waiting = WAITING(node);
		struct weft_body body;

		if (done == op->len || !weft_unexpected_is_whole(waiting) || !waiting->len)
			break;
		body = weft_unexpected_unread(waiting);
		body.len = weft_min(body.len, op->len - done);
		weft_iov_scatter(op->iov, op->iov_count, done, body.bytes, body.len);
		done += body.len;
		if (!(op->flags & FI_PEEK))
			weft_unexpected_read(waiting, body.len);
	}
	return (ssize_t)done;
}

static ssize_t recv_datagram(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_unexpected *waiting = next_message(ep);
	struct weft_body body;

	if (!waiting)
		return -FI_EAGAIN;
	body = weft_unexpected_unread(waiting);
	weft_iov_scatter(op->iov, op->iov_count, 0, body.bytes, body.len);
	ep->socket->source = waiting->peer->source->conn.addr;
	/* One that began to arrive sooner must not get ahead of one that has been seen. */
	if (!(op->flags & FI_PEEK))
		weft_unexpected_discard(waiting);
	else if (arrivals(ep)->next != &waiting->arrived.order)
		weft_list_move(arrivals(ep)->next, &waiting->arrived.order);
	if (body.len <= op->len)
		return (ssize_t)body.len;
	weft_warn(EP_DATA, "a datagram of %zu bytes does not fit %zu\n", body.len, op->len);
	return -FI_ETRUNC;
}

ssize_t weft_socket_recv(struct weft_ep *ep, const struct weft_op *op)
{
	ssize_t ret = refusal(ep, FI_RECV);

	if (ret)
		return ret;
	/* A caller that peeks may be waiting for more than is here. */
	if (!is_readable(ep) || (op->flags & FI_PEEK))
		weft_ep_poll(ep);
	ret = is_stream(ep) ? recv_stream(ep, op) : recv_datagram(ep, op);
	weft_socket_review(ep);
	return ret;
}

void weft_socket_review(struct weft_ep *ep)
{
	if (!ep->socket)
		return;
	flush(ep);
	if (weft_socket_is_watched(ep))
		weft_lamp_show(&ep->socket->lamp, is_readable(ep), is_writable(ep));
}

bool weft_socket_finish(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;

	if (!socket)
		return true;
	if (ep->partner && socket->state == WEFT_STREAM_OPEN)
		socket->state = WEFT_STREAM_ENDING;
	weft_socket_review(ep);
	return !weft_socket_has_unsent(ep);
}

int weft_socket_fd(struct weft_ep *ep)
{
	struct weft_socket *socket = ep->socket;
	int ret;

	if (socket->watched)
		return socket->lamp.fd;
	ret = weft_lamp_open(&socket->lamp);
	if (ret) {
		weft_warn(EP_CTRL, "cannot make the endpoint's descriptor: %s\n",
			  fi_strerror(-ret));
		return ret;
	}
	socket->watched = true;
	weft_socket_review(ep);
	/* The service thread may be standing back. */
	if (ep->running)
		weft_port_wake_within(&ep->port, 1);
	return socket->lamp.fd;
}
