/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the kernel's tables say of one interface, and of the ways that leave by it.
 *
 * weft resolves no neighbour itself. Whatever it cannot send goes through the kernel, which does.
 * No call waits, but for the kernel's own locks.
 */
#ifndef WEFT_DEV_XDP_NEIGH_H
#define WEFT_DEV_XDP_NEIGH_H

#include <linux/if_ether.h>
#include <linux/netlink.h>

#include "base/net/addr.h"

/* The kernel sends each answer, and each piece of news, by itself. */
union weft_netlink_message {
	struct nlmsghdr header;
	uint8_t space[8192];
};

struct weft_neigh {
	int ifindex;
	int request_fd; /* for questions */
	int event_fd; /* readable when something has changed */
	uint32_t sequence;

	/* Of the interface. */
	uint8_t mac[ETH_ALEN];
	uint32_t mtu;
	bool up; /* and has a carrier */
	bool has_program;

	union weft_netlink_message message; /* the last received; too large for the stack */
};

struct weft_next_hop {
	struct weft_addr source; /* that the kernel would send from */
	struct weft_addr
		next; /* the gateway, or the peer itself; zeros if there is no route here */
	uint8_t mac[ETH_ALEN];
	bool stale; /* the kernel checks that when it next sends there */
};

/* @atlas is zeroed. Whatever it returns, weft_neigh_close() follows. */
int weft_neigh_open(struct weft_neigh *neigh, int ifindex);
void weft_neigh_close(struct weft_neigh *neigh);

/* Whether datagrams from a socket at @from leave by our interface, to a neighbour that is known. */
bool weft_neigh_lookup(struct weft_neigh *neigh, const struct weft_addr *from,
		       const struct weft_addr *to, struct weft_next_hop *hop);
/* Reads the news. It names each @neighbour that has changed, or NULL if anything may have. */
void weft_neigh_read_events(struct weft_neigh *neigh,
			    void (*changed)(struct weft_neigh *neigh,
					    const struct weft_addr *neighbour));

#endif
