/* SPDX-License-Identifier: BSD-2-Clause */
/* The source and destination addresses of an fi_info, and the local interface that they select. */
#ifndef WEFT_API_INFO_ADDR_H
#define WEFT_API_INFO_ADDR_H

#include <rdma/fabric.h>

#include "base/net/iface.h"

struct weft_info_addrs {
	uint32_t format;
	struct weft_addr src;
	struct weft_addr dest; /* version is 0 if there is no destination */
	struct weft_ifaces ifaces;
	/* The interface whose address an endpoint would publish, or NULL. */
	const struct weft_iface *iface;
};

/*
 * Initializes @addrs from the arguments of fi_getinfo(). Returns NULL, or the name of an invalid
 * argument.
 */
const char *weft_info_addrs_parse(struct weft_info_addrs *addrs, const char *node,
				  const char *service, uint64_t flags, const struct fi_info *hints);
/*
 * Chooses the interface, and with it the address family if that is unspecified. Call
 * weft_info_addrs_fini() afterwards, even on failure.
 */
int weft_info_addrs_find_iface(struct weft_info_addrs *addrs);
void weft_info_addrs_fini(struct weft_info_addrs *addrs);
/* Replaces the addresses in @info, and sets info->nic if an interface was chosen. */
int weft_info_addrs_fill(struct fi_info *info, const struct weft_info_addrs *addrs);

/*
 * Returns whether the address family is left open, so that an endpoint at @src takes the best
 * interface's.
 */
bool weft_info_addrs_family_unspec(const struct weft_addr *src, uint32_t format, bool has_dest);

#endif
