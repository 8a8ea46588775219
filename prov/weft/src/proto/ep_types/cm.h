/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection management for FI_EP_MSG and stream endpoints.
 *
 * On one host and over TCP, the handshake carries the request, and the listener passes the socket
 * to the endpoint that accepts it (dev/conn/request.h).
 *
 * A connection over udp cannot leave the listener's socket. The active side sends CONNECT on it,
 * and the listener's ACCEPT names the port of the accepting endpoint, to which the active side then
 * connects as to any peer. If it does not, the accepting endpoint connects to it instead, and so
 * detects an active side that has gone away.
 *
 * Threads: the caller holds the engine lock, which is also held during the callbacks.
 */
#ifndef WEFT_PROTO_EP_TYPES_CM_H
#define WEFT_PROTO_EP_TYPES_CM_H

#include "dev/conn/request.h"
#include "proto/core/peer.h"

struct weft_cm_callbacks {
	/*
	 * A request has arrived. Returns true if weft_cm_reply() or weft_cm_take() will follow, or
	 * false to reject it.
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
	return (struct weft_body){ cm->data.bytes, cm->data.len };
}

/* Returns the application's private data, truncated to WEFT_PRIVATE_DATA_MAX as fi_cm(3) allows. */
static inline struct weft_body weft_cm_data(const void *bytes, size_t len)
{
	return (struct weft_body){ bytes, weft_min(len, WEFT_PRIVATE_DATA_MAX) };
}

/*
 * Active side: starts to connect a running endpoint in WEFT_CM_IDLE to @listener. @data has at most
 * WEFT_PRIVATE_DATA_MAX bytes. Returns 0 or -FI_ENOMEM.
 */
int weft_cm_connect(struct weft_ep *ep, const struct weft_addr *listener, struct weft_body data);
/* Sends CONNECT, once a udp channel to the listener is up. */
void weft_cm_send_connect(const struct weft_ep *ep);
/*
 * Passive side, over udp: makes a running endpoint in WEFT_CM_IDLE wait for the connection from
 * @active. Returns 0 or -FI_ENOMEM.
 */
int weft_cm_expect(struct weft_ep *ep, const struct weft_addr *active);

/* Passive side: connects a running endpoint in WEFT_CM_IDLE by @request. Returns as above. */
int weft_cm_accept(struct weft_ep *ep, struct weft_request *request, struct weft_body data);

/* Listener: passes the request of @peer to the application. Returns false to reject it. */
bool weft_cm_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_body data);
/* Listener: gives up a request that the transport holds, for weft_cm_accept(). May free @peer. */
struct weft_request weft_cm_take(struct weft_peer *peer);
/*
 * Listener: rejects a request if @accepted is NULL, and otherwise sends an ACCEPT that names that
 * endpoint. May free @peer.
 */
void weft_cm_reply(struct weft_peer *peer, const struct weft_addr *accepted, struct weft_body data);
/* Handles a CONNECT, ACCEPT or REJECT packet. Returns 0 or -EPROTO. */
int weft_cm_on_packet(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

#endif
