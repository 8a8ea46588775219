/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queries of the kernel's route to another host.
 *
 * Threads: any, and an engine's lock may be held. A query makes several system calls, and sends no
 *          packet.
 */
#ifndef WEFT_BASE_NET_ROUTE_H
#define WEFT_BASE_NET_ROUTE_H

#include "base/net/addr.h"

/*
 * Returns the MTU, in bytes, of the route to @to and its interface; or 0 if unknown or there is no
 * route.
 */
uint32_t weft_route_mtu(const struct weft_addr *to);

#endif
