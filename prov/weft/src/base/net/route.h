/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the kernel knows of the way to another host.
 *
 * Threads: any, and an engine may be held. It makes several system calls, and sends nothing.
 */
#ifndef WEFT_BASE_NET_ROUTE_H
#define WEFT_BASE_NET_ROUTE_H

#include "base/net/addr.h"

/* The longest IP packet that the route and its interface carry. 0 if unknown, or with no route. */
uint32_t weft_route_mtu(const struct weft_addr *to);

#endif
