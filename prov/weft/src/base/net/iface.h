/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A snapshot of the host's network interfaces and their addresses.
 *
 * iface_netlink.c reads them with libnl. A build without libnl uses iface_getifaddrs.c, which
 * reports no routes, and no interface kinds besides network, loopback and link-local.
 *
 * Threads: any, and an engine's lock may be held. A read waits only for the kernel.
 */
#ifndef WEFT_BASE_NET_IFACE_H
#define WEFT_BASE_NET_IFACE_H

#include "base/net/addr.h"

#define WEFT_IFACE_NAME_MAX 16
#define WEFT_IFACE_ALTNAME_MAX 128
#define WEFT_HW_ADDR_MAX 32

/* Kinds of interface, from most to least likely to reach other hosts. */
enum weft_iface_kind {
	WEFT_IFACE_NETWORK,
	WEFT_IFACE_LINK_LOCAL, /* an address that no router forwards */
	WEFT_IFACE_TUNNEL,
	WEFT_IFACE_HOST_ONLY, /* a bridge for containers, or a dummy */
	WEFT_IFACE_LINK_LOCAL6, /* an IPv6 address that only a peer's own link can name */
	WEFT_IFACE_LOOPBACK,
};

struct weft_netdev {
	char name[WEFT_IFACE_NAME_MAX];
	int index;
	enum weft_iface_kind kind;
	uint32_t mtu;
	uint16_t hw_type; /* ARPHRD_* */
	uint8_t hw_len;
	uint8_t hw_addr[WEFT_HW_ADDR_MAX];
	bool up; /* administratively up, and has a carrier */
	bool default_route;
};

/* One address of an interface. An interface with no address is listed once, with addr.version 0. */
struct weft_iface {
	struct weft_netdev dev;
	struct weft_addr addr;
	char label[WEFT_IFACE_NAME_MAX]; /* label of an IPv4 address, such as eth0:1; or "" */
	uint8_t prefix;
	bool tentative;
	bool deprecated;
	bool secondary; /* a secondary IPv4 or temporary IPv6 address */
	size_t position; /* index in the order that the kernel lists addresses */

	/* weft_ifaces_sort() sets the fields below. */
	const char *unusable; /* why an endpoint cannot use the address, or NULL */
	const char *reason; /* why the address sorts where it does */
	uint32_t preference; /* index of the first matching item of FI_WEFT_IFACE */
	uint32_t speed; /* link speed in Mbit/s; 0 if unknown */
	bool far; /* NUMA-remote from the caller, while an equally good interface is local */
};

struct weft_ifaces {
	struct weft_iface *entries;
	size_t count;
};

/*
 * Reads the interface list. Without @routes the call is faster, but default_route is false and a
 * bridge may be misclassified as host-only. Returns 0, or a negative errno and an empty list.
 */
int weft_ifaces_read(struct weft_ifaces *list, bool routes);
/*
 * Like weft_ifaces_read(), but fails only if out of descriptors or memory. Any other error is
 * logged and yields an empty list.
 */
int weft_ifaces_read_or_none(struct weft_ifaces *list, bool routes);
void weft_ifaces_free(struct weft_ifaces *list);

/* Returns the entry that has @addr's IP address, preferring one that is up; or NULL. */
const struct weft_iface *weft_ifaces_find(const struct weft_ifaces *list,
					  const struct weft_addr *addr);
const struct weft_netdev *weft_ifaces_find_dev(const struct weft_ifaces *list, int index);

/* Returns the index of the interface with this name or alternative name, or 0. */
int weft_netdev_index(const char *name);

/* Formats the address as "10.0.0.1/24", or as "" if there is none. Returns @out. */
const char *weft_iface_cidr(const struct weft_iface *iface, char out[WEFT_ADDR_MAX]);

/*
 * Appends an entry to @list, which must have room, and returns it. @addr may be NULL. For
 * implementations of weft_ifaces_read().
 */
struct weft_iface *weft_ifaces_add(struct weft_ifaces *list, const struct weft_netdev *dev,
				   const struct weft_addr *addr, uint8_t prefix);
/* Returns whether IFF_* @flags show an interface that is up and has a carrier. */
bool weft_netdev_flags_up(unsigned int flags);

#endif
