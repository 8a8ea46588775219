/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An interface as the kernel's networking sees it, through libnl. It stays with the network
 * namespace that it was opened in.
 *
 * Errors: those of libnl, which nl_geterror() puts into words.
 */
#ifndef IPD_KERNEL_NETIF_H
#define IPD_KERNEL_NETIF_H

#include <netlink/errno.h>

#include "ipd/address.h"
#include "ipd/kernel/memberships.h"

struct netif {
	struct nl_sock *requests;
	struct nl_sock *routes; /* so that a survey need not hold a look-up up */
	struct nl_sock *monitor;
	FILE *igmp;
	FILE *igmp6; /* NULL without IPv6 */
	int index;
};

struct netif_state {
	struct ipaddr addresses[ADDRESSES_MAX];
	size_t count;
	size_t mtu;
	bool up;
};

enum hop { HOP_NEIGHBOUR, HOP_BROADCAST };

/* A socket that becomes readable when any link or address of the namespace changes; or NULL. */
struct nl_sock *monitor_open(void);
int monitor_fd(const struct nl_sock *monitor);
void monitor_drain(const struct nl_sock *monitor);
void monitor_close(struct nl_sock *monitor);

int netif_open(struct netif *netif, const char *name);
void netif_close(struct netif *netif);

/* These two need CAP_NET_ADMIN. An offloaded packet will have no more than @packet_max bytes. */
int netif_bring_up(const struct netif *netif, size_t mtu, size_t packet_max);
int netif_add_address(const struct netif *netif, const struct prefix *prefix);

/* -NLE_NODEV or -NLE_OBJ_NOTFOUND if it is gone. */
int netif_read_state(const struct netif *netif, struct netif_state *state);
void netif_memberships(const struct netif *netif, membership_fn *each, void *context);
/* TUN does not tell which gateway a packet was routed to, so this asks. */
enum hop netif_next_hop(const struct netif *netif, const struct ipaddr *to,
			struct ipaddr *neighbour);

#endif
