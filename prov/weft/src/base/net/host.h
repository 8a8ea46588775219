/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * This host's identity, and the IP addresses that it was last seen to have.
 *
 * Threads: any. The addresses have a lock of their own, under which no other is taken.
 */
#ifndef WEFT_BASE_NET_HOST_H
#define WEFT_BASE_NET_HOST_H

#include "base/net/iface.h"

struct weft_host {
	uint64_t id; /* equal for processes that share a kernel and a network namespace */
	struct weft_host_ips *ips; /* NULL leaves it none but loopback */
};

int weft_host_init(struct weft_host *host);
void weft_host_fini(struct weft_host *host);

/* Takes the host's addresses to be those of @list. Short of memory, it keeps the old. */
int weft_host_set_ips(const struct weft_host *host, const struct weft_ifaces *list);

/* Gives an address that has no host id this host's, if its IP address is one of ours. */
void weft_host_mark_local(const struct weft_host *host, struct weft_addr *addr);

#endif
