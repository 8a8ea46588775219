/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Socket endpoints: synchronous calls over the messages of a connection, or over datagrams.
 *
 * Sending:   every piece is injected. One that finds no room is held here, and no more is taken
 *            until it has gone. So "writable" can promise that the next send takes something.
 * Receiving: no receive is ever posted. Calls copy out of the unexpected messages.
 * Streams:   credit goes back only for what has been read, and no byte is taken without credit. So
 *            all that was taken can be delivered although nobody reads. An empty message marks
 *            the end, and a connection that ends without one has been cut short.
 * Polling:   once there is a descriptor, the service thread sleeps on the port for the owner.
 *            Whoever has driven the endpoint calls weft_socket_update() before leaving it.
 * Threads:   unless it says otherwise, a call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_TYPES_SOCKET_H
#define WEFT_PROTO_EP_TYPES_SOCKET_H

#include "base/os/ready_fd.h"
#include "proto/core/ep.h"

enum weft_stream_state {
	WEFT_STREAM_OPEN,
	WEFT_STREAM_ENDING, /* the mark has yet to go */
	WEFT_STREAM_ENDED,
};

struct weft_socket {
	struct weft_ready_fd ready_fd;
	atomic_bool has_fd; /* the lamp is open; the service thread reads this with no lock */
	enum weft_stream_state state; /* of what we send */
	bool has_pending;
	struct iovec pending; /* its buffer is made on first need, and kept */
	fi_addr_t pending_addr;
	struct weft_addr source; /* of the latest datagram that was read; version 0 before that */
};

/* These two need no engine: the endpoint has not run yet, or has stopped. */
void weft_socket_init(struct weft_socket *socket, struct weft_ep *ep);
void weft_socket_fini(struct weft_socket *socket);

/* Each returns a count of bytes, or an error. A receive takes FI_PEEK. */
ssize_t weft_socket_send(struct weft_ep *ep, const struct weft_op *op);
ssize_t weft_socket_recv(struct weft_ep *ep, const struct weft_op *op);

/* Returns the descriptor or a negative errno. It needs the control mutex too. */
int weft_socket_fd(struct weft_ep *ep);

/* The rest take an endpoint of any type. */

/* Sends what is held, and brings the descriptor up to date. */
void weft_socket_update(struct weft_ep *ep);
/* Ends a stream. Returns whether nothing is held any more, and is repeated until then. */
bool weft_socket_finish(struct weft_ep *ep);

/* Needs no engine. */
/* Whether bytes that it has accepted, or the mark of the end, have yet to be sent. */
static inline bool weft_socket_has_unsent(const struct weft_ep *ep)
{
	return ep->socket && (ep->socket->has_pending || ep->socket->state == WEFT_STREAM_ENDING);
}

static inline bool weft_socket_has_fd(const struct weft_ep *ep)
{
	return ep->socket && ep->socket->has_fd;
}

#endif
