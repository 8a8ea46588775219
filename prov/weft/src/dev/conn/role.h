/* SPDX-License-Identifier: BSD-2-Clause */
/* The part of a HELLO that describes the sender's endpoint, and the context that it connects to. */
#ifndef WEFT_DEV_CONN_ROLE_H
#define WEFT_DEV_CONN_ROLE_H

#include <stdint.h>

struct weft_role {
	uint8_t kind; /* endpoint type, set by the protocol layer; only equal kinds connect */
	/*
	 * Context indexes of the sender and the receiver. The contexts of a scalable endpoint have
	 * consecutive port numbers and one instance id. An ordinary endpoint has index 0.
	 */
	uint8_t context;
	uint8_t peer_context;
};

#endif
