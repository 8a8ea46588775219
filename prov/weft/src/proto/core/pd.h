/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A protection domain: the memory regions that peers can access, and the endpoints that serve
 * those accesses. ep/pd_ops.h has the operations that change it.
 */
#ifndef WEFT_PROTO_CORE_PD_H
#define WEFT_PROTO_CORE_PD_H

#include "mem/mr/key_table.h"
#include "proto/core/cntr.h"

struct weft_pd {
	struct weft_key_table keys;
	struct weft_engines engines;
	struct weft_list targets; /* enabled endpoints that serve peers' accesses */
	struct weft_list cntrs;
	struct weft_key_ids key_ids;
	uint32_t tclass; /* of endpoints that name none */
};

#endif
