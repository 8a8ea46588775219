/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tracks the network interface that has an endpoint's published address.
 *
 * Every change is logged. A change of the link's state is passed on to the transport and its
 * multicast groups. Loss of the address posts FI_EADDRNOTAVAIL to the endpoint's event queue, or
 * else to its domain's.
 *
 * Threads: the service thread, or a thread that has paused it.
 */
#ifndef WEFT_API_EP_NETDEV_STATE_H
#define WEFT_API_EP_NETDEV_STATE_H

#include "base/net/iface.h"

struct weft_api_ep;

/* The state of the interface at the last update. */
struct weft_netdev_state {
	struct weft_netdev dev; /* dev.index is 0 if there is no such interface */
	uint64_t addrs_hash; /* a hash of all the interface's addresses, to detect changes */
	bool addr_lost; /* the host no longer has the published address */
};

void weft_netdev_state_update(struct weft_api_ep *ep, const struct weft_ifaces *list);
void weft_netdev_state_set(struct weft_api_ep *ep, const struct weft_netdev_state *state);

#endif
