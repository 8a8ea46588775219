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
	struct weft_key_table keys; /* the registered regions, by key */
	struct weft_engines engines;
	struct weft_list targets; /* running endpoints that are targets of RMA or atomics */
	struct weft_list cntrs; /* all counters of the domain */
	struct weft_key_ids key_ids; /* short ids for the authorization keys in use */
	uint32_t tclass; /* the traffic class for endpoints that specify none */
};

#endif
