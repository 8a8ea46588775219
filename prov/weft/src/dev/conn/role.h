/* SPDX-License-Identifier: BSD-2-Clause */
/* What a caller says of itself and of the port that it wants, in either handshake. */
#ifndef WEFT_DEV_CONN_ROLE_H
#define WEFT_DEV_CONN_ROLE_H

#include <stdint.h>

struct weft_role {
	uint8_t kind; /* the protocol's. Only ports of one kind connect */
	/* Places in a row of consecutive ports that share an incarnation. A lone port has 0. */
	uint8_t context;
	uint8_t peer_context;
};

#endif
