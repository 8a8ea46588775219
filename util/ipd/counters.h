/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The daemon's counters, which weftctl stat shows. weft-ipd(8) describes each.
 *
 * Threads: one thread at a time updates a set of counters, while weft's service thread may read it.
 */
#ifndef IPD_COUNTERS_H
#define IPD_COUNTERS_H

#include <rdma/fi_ext_weft.h>

/* clang-format off */
#define EP_COUNTERS(X) \
	X(sent) X(sent_bytes) X(sent_offloaded) \
	X(received) X(received_bytes) X(received_offloaded) X(coalesced) \
	X(malformed_out) X(malformed_in) X(oversized_out) X(oversized_in) \
	X(no_room) X(stuck) X(failed) X(refused)
#define NET_COUNTERS(X) \
	X(carrier) X(paths) X(groups) X(send_only_groups) \
	X(asks) X(unresolved) X(unjoined) X(conflicts) X(reopened)
/* clang-format on */

#define COUNTER_FIELD(name) uint64_t name;

struct ep_counters {
	EP_COUNTERS(COUNTER_FIELD)
};

struct net_counters {
	NET_COUNTERS(COUNTER_FIELD)
};

#define SET(counter, value) __atomic_store_n(&(counter), (value), __ATOMIC_RELAXED)
#define ADD(counter, more) SET(counter, (counter) + (more))

#endif
