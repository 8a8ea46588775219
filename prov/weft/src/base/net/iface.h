/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The host's network interfaces and their addresses, as they are when asked for.
 *
 * netlink.c reads them with libnl. A build without it has ifaddrs.c, which learns less: it knows
 * no routes, and no kinds but loopback and link-local.
 *
 * Threads: any, and an engine may be held. A read waits only for the kernel.
 */
#ifndef WEFT_BASE_NET_IFACE_H
#define WEFT_BASE_NET_IFACE_H

#include "base/net/addr.h"

#define WEFT_IFACE_NAME_MAX 16
#define WEFT_IFACE_ALTNAME_MAX 128
#define WEFT_HW_ADDR_MAX 32

/* Best first. */
enum weft_iface_kind {
	WEFT_IFACE_NETWORK,
	WEFT_IFACE_LINK_LOCAL, /* an address that no router forwards */
	WEFT_IFACE_TUNNEL,
	WEFT_IFACE_HOST_ONLY, /* a bridge for containers, or a dummy */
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
	bool up; /* and has a carrier */
	bool default_route;
};

/* One address of an interface. An interface that has none is listed once, with a version of 0. */
struct weft_iface {
	struct weft_netdev dev;
	struct weft_addr addr;
	char label[WEFT_IFACE_NAME_MAX]; /* of an IPv4 address, such as eth0:1; or "" */
	uint8_t prefix;
	bool tentative;
	bool deprecated;
	bool secondary; /* or temporary */
	size_t position; /* in the kernel's order */

	/* weft_ifaces_sort() fills these in. */
	const char *unusable; /* why it cannot be published, or NULL */
	const char *reason; /* for its place */
	uint32_t preference; /* its place in FI_WEFT_IFACE */
	uint32_t speed; /* Mbit/s, or 0 if unknown */
	bool far; /* from the caller's processors, while an equal is near them */
};

struct weft_ifaces {
	struct weft_iface *entries;
	size_t count;
};

/*
 * Without @routes it is quicker, but default_route is false and a bridge's kind may be too low.
 * Returns 0, or a negative errno and an empty list.
 */
int weft_ifaces_read(struct weft_ifaces *list, bool routes);
/* The same, but a kernel that will not tell is taken to have no interface. */
int weft_ifaces_read_or_none(struct weft_ifaces *list, bool routes);
void weft_ifaces_free(struct weft_ifaces *list);

/* The entry with the IP address of @addr, one that is up if there are several; or NULL. */
const struct weft_iface *weft_ifaces_find(const struct weft_ifaces *list,
					  const struct weft_addr *addr);
const struct weft_netdev *weft_ifaces_find_dev(const struct weft_ifaces *list, int index);

/* The interface that has this name or alternative name, or 0. */
int weft_netdev_index(const char *name);

/* "10.0.0.1/24", or "" for no address. Returns @out. */
const char *weft_iface_cidr(const struct weft_iface *iface, char out[WEFT_ADDR_MAX]);

/* For the readers. The list has room, and @addr may be NULL. */
struct weft_iface *weft_ifaces_add(struct weft_ifaces *list, const struct weft_netdev *dev,
				   const struct weft_addr *addr, uint8_t prefix);
/* From IFF_* flags. */
bool weft_netdev_flags_up(unsigned int flags);

#endif
