/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The local host's id, and a cached list of its IP addresses.
 *
 * Threads: any. The address list has its own lock, under which only those of the descriptor table
 * and the large stacks are taken.
 */
#ifndef WEFT_BASE_NET_HOST_H
#define WEFT_BASE_NET_HOST_H

#include "base/net/iface.h"

struct weft_host {
	uint64_t id; /* equal for processes that share a kernel and a network namespace */
	struct weft_host_ips *ips; /* local IP addresses; if NULL, only loopback counts as local */
};

int weft_host_init(struct weft_host *host);
void weft_host_fini(struct weft_host *host);

/*
 * Replaces the cached IP addresses with those in @list. Returns 0, or -FI_ENOMEM and keeps the old
 * ones.
 */
int weft_host_set_ips(const struct weft_host *host, const struct weft_ifaces *list);

/* Sets @addr's host id to the local host's, if @addr has none and its IP address is local. */
void weft_host_mark_local(const struct weft_host *host, struct weft_addr *addr);

/* One of the host's interfaces, as a way to reach a peer without a router. */
struct weft_link {
	struct weft_addr source; /* the interface's address */
	int ifindex;
	uint32_t preference; /* as in struct weft_iface */
	uint32_t speed;
};

/*
 * Stores up to @max interfaces that are up and on the network of @to, which for a link-local IPv6
 * address is any with one of its own. Returns how many.
 */
size_t weft_host_links(const struct weft_host *host, const struct weft_addr *to,
		       struct weft_link *links, size_t max);
/* Whether the host has an address of @family that a router would forward. */
bool weft_host_is_routable(const struct weft_host *host, uint8_t family);
bool weft_host_has_ip(const struct weft_host *host, const struct weft_addr *addr);

#endif
