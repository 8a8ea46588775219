/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections, for the kinds of endpoint that have one peer.
 *
 * The caller asks a listener with a CONNECT. An ACCEPT names the endpoint that was opened for it,
 * and the caller then calls that like any peer. So a connection owes nothing to its listener once
 * it stands, and its data takes the same path as any other. If the caller does not come, the
 * accepting endpoint calls it, and so learns what has become of it.
 *
 * Threads: every call needs the engine held, as have the user's callbacks.
 */
#ifndef WEFT_PROTO_EP_TYPES_CM_H
#define WEFT_PROTO_EP_TYPES_CM_H

#include "proto/core/peer.h"

struct weft_cm_callbacks {
	/* True means that weft_cm_reply() will follow. */
	bool (*requested)(struct weft_ep *listener, struct weft_peer *peer, struct weft_body data);
	/* An attempt ends in one of these, unless it is given up. A refusal may have @data. */
	void (*connected)(struct weft_ep *ep, struct weft_body data);
	void (*failed)(struct weft_ep *ep, int error, const struct weft_body *data);
	/* Follows connected(), whichever side ends it. */
	void (*ended)(struct weft_ep *ep);
};

/* The private data of our connection request, or of the listener's reply once that has come. */
static inline struct weft_body weft_cm_kept_data(const struct weft_cm *cm)
{
	return (struct weft_body){ cm->data, cm->data_len };
}

/* fi_cm(3) has private data that is too long cut short. */
static inline struct weft_body weft_cm_data(const void *bytes, size_t len)
{
	return (struct weft_body){ bytes, weft_min(len, WEFT_CM_DATA_MAX) };
}

/* Data is at most WEFT_CM_DATA_MAX bytes. These two need a running endpoint that is idle. */
int weft_cm_connect(struct weft_ep *ep, const struct weft_addr *listener, struct weft_body data);
int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *active);
/* Sends CONNECT, once the channel to the listener is up. */
void weft_cm_send_connect(const struct weft_ep *ep);

/* Sends the peer to @accepted, or with NULL rejects it. */
void weft_cm_reply(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data);
int weft_cm_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

#endif
