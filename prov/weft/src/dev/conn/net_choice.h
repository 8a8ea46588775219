/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing the network device for a connection, where a firewall may pass only one protocol.
 *
 * An attempt starts on the best device. If the peer's host refuses that device, the attempt moves
 * to the other at once. If the host is silent, the attempt alternates between them, with growing
 * timeouts. Once two connections in a row have needed the second device, attempts start there.
 *
 * Threads: as for the transport.
 */
#ifndef WEFT_DEV_CONN_NET_CHOICE_H
#define WEFT_DEV_CONN_NET_CHOICE_H

#include "dev/transport.h"

/* Starts an attempt on the device whose turn it is. Returns as connect() of weft_net_ops does. */
int weft_net_choice_connect(struct weft_transport *transport, struct weft_conn *conn);

/*
 * Handles the failure of an attempt. Returns -FI_EINPROGRESS if the caller is to make another at
 * once; otherwise the error for the connection, which has been logged if no device got through.
 */
int weft_net_choice_failed(struct weft_transport *transport, struct weft_conn *conn, int error);

/* Records which device a connection has come up on. */
void weft_net_choice_established(struct weft_transport *transport, struct weft_conn *conn);

/* Fails, with -FI_ETIMEDOUT, the attempts that have had no answer in time. */
void weft_net_choice_expire(struct weft_transport *transport);

#endif
