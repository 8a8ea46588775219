/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading and configuring a network interface through libnl. A struct netif stays bound to the
 * network namespace that it was opened in.
 *
 * Errors: libnl error codes, which nl_geterror() describes.
 */
#ifndef IPD_KERNEL_NETIF_H
#define IPD_KERNEL_NETIF_H

#include <netlink/errno.h>

#include "ipd/address.h"
#include "ipd/kernel/memberships.h"

struct netif {
	struct nl_sock *requests;
	struct nl_sock *routes; /* separate, so that route lookups need not wait for a state read */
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

/*
 * Returns a netlink socket that becomes readable when any link or address in the namespace changes,
 * or NULL on failure.
 */
struct nl_sock *monitor_open(void);
int monitor_fd(const struct nl_sock *monitor);
void monitor_drain(const struct nl_sock *monitor);
void monitor_close(struct nl_sock *monitor);

int netif_open(struct netif *netif, const char *name);
void netif_close(struct netif *netif);

/*
 * netif_bring_up() and netif_add_address() need CAP_NET_ADMIN. @packet_max limits the size of GSO
 * packets, in bytes.
 */
int netif_bring_up(const struct netif *netif, size_t mtu, size_t packet_max);
int netif_add_address(const struct netif *netif, const struct prefix *prefix);

/*
 * Reads the flags, MTU and addresses. Returns -NLE_NODEV or -NLE_OBJ_NOTFOUND if the interface is
 * gone.
 */
int netif_read_state(const struct netif *netif, struct netif_state *state);
void netif_memberships(const struct netif *netif, membership_fn *each, void *context);
/*
 * Asks the kernel for the next hop towards @to, because TUN does not report which gateway a packet
 * was routed to. Returns HOP_BROADCAST for a subnet broadcast address.
 */
enum hop netif_next_hop(const struct netif *netif, const struct ipaddr *to,
			struct ipaddr *neighbour);

#endif
