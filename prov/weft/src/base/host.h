/* SPDX-License-Identifier: BSD-2-Clause */
/* This host's identity and IP addresses, as they were when a fabric was opened. */
#ifndef WEFT_BASE_HOST_H
#define WEFT_BASE_HOST_H

#include "base/addr.h"

struct weft_host {
	uint64_t id; /* equal for processes that share a kernel and a network namespace */
	struct weft_addr *addrs;
	size_t count;
};

int weft_host_init(struct weft_host *host);
void weft_host_fini(struct weft_host *host);

/* Gives an address that has no host id this host's, if its IP address is one of ours. */
void weft_host_claim(const struct weft_host *host, struct weft_addr *addr);

/* Replaces a wildcard IP address by the one to publish, which is loopback for want of another. */
void weft_host_choose_ip(const struct weft_host *host, struct weft_addr *addr);

#endif
