/* SPDX-License-Identifier: BSD-2-Clause */
/* The addresses in an fi_info, and the interface that they lead to. */
#ifndef WEFT_API_INFO_ADDR_H
#define WEFT_API_INFO_ADDR_H

#include <rdma/fabric.h>

#include "base/net/iface.h"

struct weft_info_addrs {
	uint32_t format;
	struct weft_addr src;
	struct weft_addr dest; /* version 0 if there is none */
	struct weft_ifaces ifaces;
	const struct weft_iface *iface; /* that an endpoint would publish, or NULL */
};

/* Takes the arguments of fi_getinfo(). Returns NULL, or the name of one that makes no sense. */
const char *weft_info_addrs_parse(struct weft_info_addrs *addrs, const char *node,
				  const char *service, uint64_t flags, const struct fi_info *hints);
/* Finds the interface, and so the family if that is still open. Even a failure needs the next. */
int weft_info_addrs_find_iface(struct weft_info_addrs *addrs);
void weft_info_addrs_fini(struct weft_info_addrs *addrs);
/* Replaces the addresses of @info, and gives it the interface if there is one. */
int weft_info_addrs_fill(struct fi_info *info, const struct weft_info_addrs *addrs);

/* Whether an endpoint at @src takes its family, too, from the best interface. */
bool weft_info_addrs_family_unspec(const struct weft_addr *src, uint32_t format, bool has_dest);

#endif
