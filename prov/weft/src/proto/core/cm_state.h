/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connection management state of an FI_EP_MSG or stream endpoint. ep_types/cm.h describes the
 * protocol.
 */
#ifndef WEFT_PROTO_CORE_CM_STATE_H
#define WEFT_PROTO_CORE_CM_STATE_H

#include "dev/transport.h"
#include "proto/core/engine.h"

struct weft_cm_callbacks;
struct weft_peer;

enum weft_cm_state {
	WEFT_CM_IDLE,
	WEFT_CM_LISTENING,
	WEFT_CM_REQ_SENT, /* active side: waiting for the listener's answer */
	WEFT_CM_REP_RECEIVED, /* active side, over udp: has the answer, and is leaving the listener
			       */
	WEFT_CM_CONNECTING, /* accepted, and waiting for the connection to come up */
	WEFT_CM_CONNECTED,
	WEFT_CM_ENDED, /* shut down by either side, or broken after it was established */
	WEFT_CM_FAILED, /* the connection attempt failed */
};

struct weft_cm {
	_Atomic enum weft_cm_state state;
	const struct weft_cm_callbacks *callbacks;
	size_t backlog; /* the most connections that a listener holds; 0 for other endpoints */
	struct weft_peer *peer; /* the other endpoint, or its listener */
	struct weft_deferred_cb cancel_recvs; /* cancels posted receives after a disconnect */
	struct weft_addr accepted_addr; /* the endpoint named by ACCEPT; port 0 after REJECT */
	bool passive; /* the endpoint has accepted a request */
	bool awaits_answer; /* the endpoint counts in group->connecting */
	struct weft_private_data data; /* of our request, later of the answer */
};

#endif
