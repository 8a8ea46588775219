/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Route, neighbour and link lookups for one interface, through rtnetlink.
 *
 * weft does no ARP or neighbour discovery itself. A datagram whose next hop is unresolved goes
 * through the kernel's socket, and the kernel resolves it. No call blocks, except on the kernel's
 * own locks.
 */
#ifndef WEFT_DEV_XDP_NEIGH_H
#define WEFT_DEV_XDP_NEIGH_H

#include <linux/if_ether.h>
#include <linux/netlink.h>

#include "base/net/addr.h"

/* Buffer for one netlink message. The kernel sends each reply and event in its own datagram. */
union weft_netlink_message {
	struct nlmsghdr header;
	uint8_t space[8192];
};

struct weft_neigh {
	int ifindex;
	int request_fd; /* netlink socket for requests */
	int event_fd; /* netlink socket that receives link, address, route and neighbour events */
	uint32_t sequence;

	/* The interface's state, as last read. */
	uint8_t mac[ETH_ALEN];
	uint32_t mtu;
	bool up; /* administratively up, and has a carrier */
	bool has_program;

	union weft_netlink_message message; /* receive buffer; too large for the stack */
};

struct weft_next_hop {
	struct weft_addr source; /* the source address that the kernel would use */
	struct weft_addr next; /* gateway or peer; zeros if no route uses this interface */
	uint8_t mac[ETH_ALEN];
	bool stale; /* NUD_STALE: the kernel verifies the entry when it next sends to it */
};

/* @neigh must be zeroed. Returns 0 or a negative errno; call weft_neigh_close() either way. */
int weft_neigh_open(struct weft_neigh *neigh, int ifindex);
void weft_neigh_close(struct weft_neigh *neigh);

/*
 * Looks up the route from a socket bound to @from to @to. Returns true if the route uses our
 * interface and the next hop's MAC address is known.
 */
bool weft_neigh_lookup(struct weft_neigh *neigh, const struct weft_addr *from,
		       const struct weft_addr *to, struct weft_next_hop *hop);
/*
 * Reads pending netlink events. Calls @changed for each neighbour that has changed, and with a NULL
 * @neighbour after any other event, which may affect every route.
 */
void weft_neigh_read_events(struct weft_neigh *neigh,
			    void (*changed)(struct weft_neigh *neigh,
					    const struct weft_addr *neighbour));

#endif
