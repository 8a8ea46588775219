/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection events: updating a peer and its operations when its connection comes up or goes down.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_CONN_EVENTS_H
#define WEFT_PROTO_EP_CONN_EVENTS_H

#include "proto/core/peer.h"

/* The transport callbacks of RDM and datagram endpoints, which any peer may connect to. */
extern const struct weft_transport_callbacks weft_rdm_conn_events;

/*
 * Closes the peer's connection, and completes the operations that depend on it with @error. With
 * @orderly, the peer sees a shutdown rather than a failure.
 */
void weft_peer_disconnect(struct weft_ep *ep, struct weft_peer *peer, int error, bool orderly);
/*
 * Disconnects every peer with -FI_ECANCELED. The close is orderly unless the process is exiting or
 * injects to that peer are dropped.
 */
void weft_peers_disconnect(struct weft_ep *ep);

/* Implements awaits_peer() of struct weft_transport_callbacks. */
enum weft_peer_wait weft_conn_awaits_peer(const struct weft_conn *conn);

#endif
