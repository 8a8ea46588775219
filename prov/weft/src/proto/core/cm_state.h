/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connection management state of an FI_EP_MSG or stream endpoint. ep_types/cm.h describes the
 * protocol.
 */
#ifndef WEFT_PROTO_CORE_CM_STATE_H
#define WEFT_PROTO_CORE_CM_STATE_H

#include "dev/transport.h"
#include "proto/core/engine.h"

#define WEFT_CM_DATA_MAX 256

struct weft_cm_callbacks;
struct weft_peer;

enum weft_cm_state {
	WEFT_CM_IDLE,
	WEFT_CM_LISTENING,
	WEFT_CM_REQ_SENT, /* its peer is the listener */
	WEFT_CM_REP_RECEIVED, /* and is about to hang up on that */
	WEFT_CM_CONNECTING, /* its peer is the other end */
	WEFT_CM_CONNECTED,
	WEFT_CM_ENDED,
	WEFT_CM_FAILED,
};

struct weft_cm {
	_Atomic enum weft_cm_state state;
	const struct weft_cm_callbacks *callbacks;
	size_t backlog; /* nonzero for a listener, from the start */
	struct weft_peer *peer;
	struct weft_deferred_cb cancel_recvs; /* of its receives, once the peer has gone */
	struct weft_addr accepted_addr; /* that the listener has named */
	size_t data_len; /* of what we ask with, and then of the answer */
	uint8_t data[WEFT_CM_DATA_MAX];
};

#endif
