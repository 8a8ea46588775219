/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing the network device and the route for a connection, where a firewall may pass only one
 * protocol, and only some of the peer's addresses may be reachable.
 *
 * An attempt starts on the best device and the best route (routes.h), and goes through the routes
 * before it changes the device. A pair that is refused is dropped at once. Silent ones take turns,
 * with growing timeouts. Once two connections in a row have needed the second device, or a later
 * route, attempts start there.
 *
 * Threads: as for the transport.
 */
#ifndef WEFT_DEV_CONN_NET_CHOICE_H
#define WEFT_DEV_CONN_NET_CHOICE_H

#include "dev/transport.h"

/* Starts the attempt whose turn it is. Returns as connect() of weft_net_ops does. */
int weft_net_choice_connect(struct weft_transport *transport, struct weft_conn *conn);

/*
 * Handles the failure of an attempt. Returns -FI_EINPROGRESS if the caller is to make another at
 * once; otherwise the error for the connection, which has been logged if nothing got through.
 */
int weft_net_choice_failed(struct weft_transport *transport, struct weft_conn *conn, int error);

/* Records which device and route a connection has come up on. */
void weft_net_choice_established(struct weft_transport *transport, struct weft_conn *conn);
/* Forgets the attempts so far. */
void weft_net_choice_end(struct weft_conn *conn);

/* Fails, with -FI_ETIMEDOUT, the attempts that have had no answer in time. */
void weft_net_choice_expire(struct weft_transport *transport);

#endif
