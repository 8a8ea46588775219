/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The socket addresses at which to try a peer, best first.
 *
 * They come only from the peer's address. Those on a network of our own come first, by
 * FI_WEFT_IFACE and then by the speed of our link; then those behind a router, in the peer's order;
 * and last a link-local IPv6 address, once for each of our links.
 *
 * Threads: as for the transport.
 */
#ifndef WEFT_DEV_CONN_ROUTES_H
#define WEFT_DEV_CONN_ROUTES_H

#include "dev/transport.h"

#define WEFT_ROUTES_MAX 8

/* Stores the routes to @peer. Returns how many, which is at least 1; or a negative errno. */
int weft_routes_find(const struct weft_transport *transport, const struct weft_addr *peer,
		     struct weft_route routes[WEFT_ROUTES_MAX]);

#endif
