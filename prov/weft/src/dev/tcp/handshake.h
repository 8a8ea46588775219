/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of a TCP connection until it is established, and the calls that act on it. */
#ifndef WEFT_DEV_TCP_HANDSHAKE_H
#define WEFT_DEV_TCP_HANDSHAKE_H

#include "dev/conn/handshake.h"
#include "dev/tcp/net.h"

struct weft_tcp_handshake {
	struct weft_tcp_chan *tcp;
	struct weft_event event;
	uint8_t expected; /* the type of the next message, or 0 if the peer must send none */
	bool answered; /* a well-formed message has come */
	uint64_t id; /* of the HELLO */
	uint64_t cookie;
	uint64_t peer_instance;
	const struct weft_psk *psk;
	struct weft_handshake_auth *auth;

	struct weft_list entry; /* in ep->incoming until a HELLO has been accepted */
	uint64_t started_at;

	size_t received; /* bytes of the next message */
	uint8_t bytes[WEFT_HANDSHAKE_MAX];
};

/* connect.c */

/* Sets the options of a new socket. Returns false if its traffic class is refused. */
bool weft_tcp_configure(const struct weft_transport *transport, int fd, uint8_t family);
/*
 * Creates a channel whose handshake waits for a message of the type @expected, unless that is 0.
 * Takes ownership of @fd. Returns NULL if memory is short.
 */
struct weft_tcp_chan *weft_tcp_chan_create(struct weft_tcp_ep *ep, int fd,
					   const union weft_sockaddr *peer, uint8_t expected);
void weft_tcp_end_handshake(struct weft_tcp_chan *tcp);
/* Whether @fd should be left to the application, since udp can carry a peer without one. */
bool weft_tcp_is_too_many(const struct weft_tcp_ep *ep, int fd);
/*
 * Handshakes need more descriptors than connections do, above all when both sides connect at once.
 * So a shortage is transient while any handshake but @own, which is 0 or 1, is under way. So it is
 * while a peer on this host is checking our user, through the Unix socket. Returns -FI_EAGAIN for
 * such an @error, and any other as it is.
 */
int weft_tcp_unless_transient(const struct weft_tcp_ep *ep, int error, uint32_t own);
/* Returns the error that an attempt reports for a socket's @error. */
int weft_tcp_attempt_error(const struct weft_transport *transport, int error);

/* handshake.c */

/* Sends @len bytes of handshake messages, with the @flags of send(). Returns 0 or an error. */
int weft_tcp_send_handshake(int fd, const uint8_t *bytes, size_t len, int flags);
/* Sends @msg, with the latest flight of @auth unless that is NULL. */
int weft_tcp_send_msg(int fd, struct weft_handshake_msg msg,
		      const struct weft_handshake_auth *auth);
/* Handles an event on a socket that is in its handshake. It may free the channel. */
void weft_tcp_handshake_step(struct weft_event *event);
/* Moves the socket to poll_fd, and reports the connection. */
int weft_tcp_establish(struct weft_tcp_chan *tcp);

/* listen.c */

/* Takes the channel off ep->incoming, if it is there. */
void weft_tcp_end_incoming(struct weft_tcp_chan *tcp);

/* request.c */

/* Active side: sends the transport's private data, after the AUTH. */
int weft_tcp_send_request(struct weft_tcp_chan *tcp);
/* Handles a REQUEST, an ACCEPT or a DECLINE, with its @tail. */
int weft_tcp_on_private_data(struct weft_tcp_chan *tcp, uint8_t type, struct iovec tail);

#endif
