/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reference-counted kernel memberships of IP multicast groups. A process has one membership for
 * each group and interface, however many endpoints have joined. Each membership has its own socket,
 * which receives nothing, so the kernel's limit on memberships per socket does not apply.
 *
 * Threads: any. A child of fork() starts with no memberships.
 */
#ifndef WEFT_DEV_UDP_MCAST_MEMBERSHIP_H
#define WEFT_DEV_UDP_MCAST_MEMBERSHIP_H

#include "dev/transport.h"

struct weft_ip_membership;

/*
 * Takes a reference to the membership of @group on the transport's interface, and joins if there is
 * none. The UDP port of @group is ignored. Returns 0 or a negative errno.
 */
int weft_ip_membership_get(const struct weft_transport *transport, const struct weft_addr *group,
			   struct weft_ip_membership **ref);
/* Drops the reference in *@ref, if any, and sets it to NULL. The last one leaves the group. */
void weft_ip_membership_put(struct weft_ip_membership **ref);

#endif
