/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A protection domain: the memory regions that peers can access, and the endpoints that serve
 * those accesses. ep/pd_ops.h has the operations that change it.
 */
#ifndef WEFT_PROTO_CORE_PD_H
#define WEFT_PROTO_CORE_PD_H

#include "dev/transport.h"
#include "mem/mr/key_table.h"
#include "proto/core/cntr.h"

struct weft_pd {
	struct weft_key_table keys; /* the registered regions, by key */
	struct weft_engines engines;
	struct weft_list targets; /* running endpoints that are targets of RMA or atomics */
	struct weft_list target_groups; /* the groups that have had such an endpoint */
	struct weft_list cntrs; /* all counters of the domain */
	struct weft_key_ids key_ids; /* short ids for the authorization keys in use */
	struct weft_host_findings findings;
	uint32_t tclass; /* the traffic class for endpoints that specify none */
};

#endif
