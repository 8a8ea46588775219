/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel's memberships of IP multicast groups. A process has one for each group and interface,
 * however many endpoints have joined. Each is held by a socket that receives nothing, so the
 * kernel's limit on a socket's memberships does not apply.
 *
 * Threads: any. A child of fork() starts with none.
 */
#ifndef WEFT_DEV_UDP_MCAST_MEMBERSHIP_H
#define WEFT_DEV_UDP_MCAST_MEMBERSHIP_H

#include "dev/transport.h"

struct weft_ip_membership;

/* On the port's interface. Only the IP address of @group counts. Returns 0 or a negative errno. */
int weft_ip_membership_get(const struct weft_transport *transport, const struct weft_addr *group,
			   struct weft_ip_membership **ref);
/* Lets go of *@held unless it is NULL, and makes it so. */
void weft_ip_membership_put(struct weft_ip_membership **ref);

#endif
