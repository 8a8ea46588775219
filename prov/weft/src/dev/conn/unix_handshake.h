/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections to peers on the same host, which are set up over Unix sockets. */
#ifndef WEFT_DEV_CONN_UNIX_HANDSHAKE_H
#define WEFT_DEV_CONN_UNIX_HANDSHAKE_H

#include "dev/transport.h"

/*
 * Starts to connect. If it returns 0, weft_conn_established() or weft_conn_fail() is called,
 * perhaps before the return.
 */
int weft_unix_handshake_connect(struct weft_transport *transport, struct weft_conn *conn);
/*
 * Checks, with the kernel's peer credentials, who owns the endpoint at @conn's port number on this
 * host. Returns 0 if that user is allowed as a peer.
 */
int weft_unix_handshake_check_peer(struct weft_transport *transport, const struct weft_conn *conn);
/*
 * After an attempt has failed with *@error: returns true if the next should use the name that has
 * the peer's IP address. Otherwise it may change *@error to the one for the user.
 */
bool weft_unix_handshake_tries_ip_name(struct weft_conn *conn, int *error);
/* Accepts one connection. Called when the listening socket is readable. */
void weft_unix_handshake_accept(struct weft_event *event);
/* Advances the handshake or reports a disconnect, when a socket is readable or hung up. */
void weft_unix_handshake_handle_event(struct weft_event *event);
void weft_unix_handshake_drop_accepted(struct weft_transport *transport);

/*
 * Fails our connection attempts to other users' endpoints that have not authenticated within
 * FI_WEFT_TIMEOUT_MS, and sends the unsent messages again.
 */
void weft_unix_handshake_expire(struct weft_transport *transport);

/* The Unix socket's part of weft_request_reject(), weft_request_accept() and weft_request_drop().
 */
void weft_unix_handshake_reject_request(const struct weft_conn *conn, struct iovec data);
int weft_unix_handshake_accept_request(struct weft_conn *conn, uint32_t device);
void weft_unix_handshake_abort_request(int socket);

#endif
