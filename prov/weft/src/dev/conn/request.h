/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection requests that a listener holds until its user answers them.
 *
 * Over a Unix socket or TCP, a connected endpoint's handshake carries its private data, and stops
 * once the listener has authenticated it. The user either rejects the request, or moves its socket
 * to another transport, which finishes the handshake under the listener's address. So a connection
 * has one socket, at the listener's port, and does not depend on the listener afterwards.
 *
 * Threads: as for the transport. A struct weft_request belongs to no transport.
 */
#ifndef WEFT_DEV_CONN_REQUEST_H
#define WEFT_DEV_CONN_REQUEST_H

#include "dev/transport.h"

struct weft_aead;

/* A request on its way from the listener to the transport that accepts it. */
struct weft_request {
	struct weft_addr addr; /* the peer's */
	int socket; /* negative if the peer has left */
	const struct weft_net_ops *net; /* the socket's network device; NULL for a Unix socket */
	union weft_sockaddr name; /* on a network device: where the socket is connected to */
	struct weft_aead *aead; /* on a network device: the connection's keys, or NULL */
	/* For a Unix socket, these are as in struct weft_conn. */
	uint64_t nonce;
	pid_t pid;
	uint8_t device;
};

/* A network device's part of the functions below. */
struct weft_request_ops {
	void (*reject)(struct weft_chan *chan, struct iovec data);
	/* Moves the socket and the keys out of @chan, which is closed next. */
	void (*take)(struct weft_chan *chan, struct weft_request *request);
	/* Takes the socket and the keys, even on failure. Returns as connect() of a device does. */
	int (*accept)(struct weft_net *net, struct weft_conn *conn, struct weft_request *request);
};

/* Whether the handshake of an established connection has carried its request and the answer. */
static inline bool weft_conn_carried_request(const struct weft_conn *conn)
{
	return !conn->chan->device->net || conn->chan->device->net->request_ops;
}

/*
 * For a handshake: passes @conn, whose peer on @socket has been authenticated, to the listener's
 * user. Returns 0; or an error for the peer, with which the caller must fail @conn.
 */
int weft_request_hold(struct weft_conn *conn, int socket, struct iovec data);

/* These two end the listener's @conn, and may also be called after its peer has left. */
void weft_request_reject(struct weft_conn *conn, struct iovec data);
struct weft_request weft_request_take(struct weft_conn *conn);

/*
 * Connects the idle @conn by @request, and sends its transport's private data. The up() or down()
 * callback follows, perhaps before the return.
 */
void weft_request_accept(struct weft_conn *conn, struct weft_request *request);
/* Ends a request that is not going to be accepted. */
void weft_request_drop(struct weft_request *request);

#endif
