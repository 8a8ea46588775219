/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Socket endpoints: synchronous send and receive calls, on top of a connection's messages or
 * datagrams.
 *
 * A send is cut into pieces, and each piece is injected. A piece that finds no room is kept as
 * pending, and no more bytes are accepted until it has been sent. So "writable" guarantees that the
 * next send accepts some bytes.
 *
 * No receive is ever posted: receive calls copy from the unexpected messages.
 *
 * On a stream, credits are returned only for bytes that have been read, and no byte is accepted
 * without credits. So all accepted bytes can be delivered even if the receiver never reads. An
 * empty message is the end-of-stream marker; a connection that ends without it was cut short.
 *
 * Once the application has the pollable descriptor, the service thread waits on the transport on
 * its behalf. Any thread that progresses the endpoint calls weft_socket_update() before unlocking.
 *
 * Threads: the caller holds the engine lock, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_EP_TYPES_SOCKET_H
#define WEFT_PROTO_EP_TYPES_SOCKET_H

#include "base/os/ready_fd.h"
#include "proto/core/ep.h"

enum weft_stream_state {
	WEFT_STREAM_OPEN,
	WEFT_STREAM_ENDING, /* the end-of-stream marker has yet to be sent */
	WEFT_STREAM_ENDED,
};

struct weft_socket {
	struct weft_ready_fd ready_fd; /* the descriptor that the application polls */
	atomic_bool has_fd; /* ready_fd is open; the service thread reads this without a lock */
	enum weft_stream_state state; /* the state of the outgoing stream */
	bool has_pending; /* pending holds a piece that has yet to be sent */
	struct iovec pending; /* the buffer is allocated on first use, and kept */
	fi_addr_t pending_addr; /* the destination of a pending datagram */
	struct weft_addr source; /* the sender of the last datagram read; version 0 if none */
};

/* Makes @ep, which is not running yet, a socket endpoint. Needs no lock. */
void weft_socket_init(struct weft_socket *socket, struct weft_ep *ep);
/* Frees the socket's resources after its endpoint has stopped. Needs no lock. */
void weft_socket_fini(struct weft_socket *socket);

/* Returns the number of bytes accepted, which on a stream may be fewer than asked, or an error. */
ssize_t weft_socket_send(struct weft_ep *ep, const struct weft_op *op);
/* Returns the number of bytes received, 0 at the end of a stream, or an error. Supports FI_PEEK. */
ssize_t weft_socket_recv(struct weft_ep *ep, const struct weft_op *op);

/*
 * Returns the pollable descriptor, which the first call opens, or a negative errno. Also needs the
 * control mutex.
 */
int weft_socket_fd(struct weft_ep *ep);

/* The functions below accept any endpoint, including one that is not a socket. */

/*
 * Tries to send the pending piece and end-of-stream marker, and updates the descriptor's readiness.
 */
void weft_socket_update(struct weft_ep *ep);
/* Ends the outgoing stream. Returns whether everything has been sent; call again until it has. */
bool weft_socket_finish(struct weft_ep *ep);

/* Whether accepted bytes, or the end-of-stream marker, have yet to be sent. */
static inline bool weft_socket_has_unsent(const struct weft_ep *ep)
{
	return ep->socket && (ep->socket->has_pending || ep->socket->state == WEFT_STREAM_ENDING);
}

/* Whether the application has asked for the pollable descriptor. Needs no lock. */
static inline bool weft_socket_has_fd(const struct weft_ep *ep)
{
	return ep->socket && ep->socket->has_fd;
}

#endif
