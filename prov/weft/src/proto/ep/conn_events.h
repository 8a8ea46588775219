/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What becomes of a peer and its operations as its connection comes and goes.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_CONN_EVENTS_H
#define WEFT_PROTO_EP_CONN_EVENTS_H

#include "proto/core/peer.h"

/* For an endpoint that any peer may call. */
extern const struct weft_transport_callbacks weft_rdm_conn_events;

/* Closes the connection, and completes all that needed it with @error. */
void weft_peer_disconnect(struct weft_ep *ep, struct weft_peer *peer, int error, bool orderly);
/* The same for every peer: in order, unless the process is exiting or injects are dropped. */
void weft_peers_disconnect(struct weft_ep *ep);

static inline struct weft_ep *weft_ep_of_transport(const struct weft_transport *transport)
{
	return weft_container(transport, struct weft_ep, transport);
}

#endif
