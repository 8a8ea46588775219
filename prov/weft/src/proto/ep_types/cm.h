/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection management for FI_EP_MSG and stream endpoints.
 *
 * The active side sends CONNECT to a listener. The listener's ACCEPT names the endpoint that was
 * opened for the request, and the active side then connects to that endpoint as to any peer. So an
 * established connection does not depend on its listener, and uses the ordinary data path. If the
 * active side does not connect, the accepting endpoint connects to it instead, and so detects an
 * active side that has gone away.
 *
 * Threads: the caller holds the engine lock, which is also held during the callbacks.
 */
#ifndef WEFT_PROTO_EP_TYPES_CM_H
#define WEFT_PROTO_EP_TYPES_CM_H

#include "proto/core/peer.h"

struct weft_cm_callbacks {
	/*
	 * A CONNECT has arrived. Returns true if weft_cm_reply() will follow, or false to reject
	 * it.
	 */
	bool (*requested)(struct weft_ep *listener, struct weft_peer *peer, struct weft_body data);
	/* The connection is established. */
	void (*connected)(struct weft_ep *ep, struct weft_body data);
	/* The connection attempt has failed. @data is the private data of a REJECT, or NULL. */
	void (*failed)(struct weft_ep *ep, int error, const struct weft_body *data);
	/* An established connection has ended, by either side's action or by failure. */
	void (*ended)(struct weft_ep *ep);
};

/* The private data of our connection request, or of the listener's reply once that has come. */
static inline struct weft_body weft_cm_kept_data(const struct weft_cm *cm)
{
	return (struct weft_body){ cm->data, cm->data_len };
}

/* Returns the application's private data, truncated to WEFT_CM_DATA_MAX as fi_cm(3) allows. */
static inline struct weft_body weft_cm_data(const void *bytes, size_t len)
{
	return (struct weft_body){ bytes, weft_min(len, WEFT_CM_DATA_MAX) };
}

/*
 * Active side: starts to connect a running endpoint in WEFT_CM_IDLE to @listener. @data has at most
 * WEFT_CM_DATA_MAX bytes. Returns 0 or -FI_ENOMEM.
 */
int weft_cm_connect(struct weft_ep *ep, const struct weft_addr *listener, struct weft_body data);
/* Sends CONNECT, once the channel to the listener is up. */
void weft_cm_send_connect(const struct weft_ep *ep);
/*
 * Passive side: makes a running endpoint in WEFT_CM_IDLE wait for the connection from @active.
 * Returns 0 or -FI_ENOMEM.
 */
int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *active);

/* Listener: sends an ACCEPT that names @accepted, or a REJECT if that is NULL. May free @peer. */
void weft_cm_reply(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data);
/* Handles a CONNECT, ACCEPT or REJECT packet. Returns 0 or -EPROTO. */
int weft_cm_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

#endif
