/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The interface that has an endpoint's published address, and what is done when it changes.
 *
 * Every change is logged. The port and its groups are told of the link. The loss of the address is
 * an FI_EADDRNOTAVAIL on the endpoint's event queue, or else on its domain's.
 *
 * Threads: the service thread, or a thread that has paused it.
 */
#ifndef WEFT_API_EP_NETDEV_STATE_H
#define WEFT_API_EP_NETDEV_STATE_H

#include "base/net/iface.h"

struct weft_api_ep;

/* As last seen. */
struct weft_netdev_state {
	struct weft_netdev dev; /* its index is 0 if there is none */
	uint64_t addrs_hash; /* a digest of all that it has */
	bool addr_lost; /* the published address is gone */
};

void weft_netdev_state_update(struct weft_api_ep *ep, const struct weft_ifaces *list);

#endif
