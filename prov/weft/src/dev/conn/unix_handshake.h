/* SPDX-License-Identifier: BSD-2-Clause */
/* The port's dealings with peers on its own host, over Unix sockets. */
#ifndef WEFT_DEV_CONN_UNIX_HANDSHAKE_H
#define WEFT_DEV_CONN_UNIX_HANDSHAKE_H

#include "dev/transport.h"

/* Unless it fails, it ends in weft_conn_established() or weft_conn_fail(), perhaps at once. */
int weft_local_connect(struct weft_transport *transport, struct weft_conn *conn);
/* Asks the kernel whose endpoint is at @conn's port of this host. Returns 0 if it may be a peer. */
int weft_local_check_peer(struct weft_transport *transport, const struct weft_conn *conn);
/* The listener is readable. */
void weft_local_accept(struct weft_transport *transport);
/* The connection's socket is readable, or has hung up. */
void weft_local_handle_event(struct weft_transport *transport, struct weft_conn *conn);
void weft_local_drop_accepted(struct weft_transport *transport);

/* Fails the calls that other users have left unanswered for the time-out. */
void weft_local_expire(struct weft_transport *transport);

#endif
