/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast groups over IP multicast.
 *
 * All groups use one UDP port, whatever ports their addresses and their members have. A receiving
 * member has a socket bound to its group's IP address, and the kernel copies a datagram to each
 * such socket, so endpoints share nothing but the kernel's membership. A transport sends to all its
 * groups from one more socket.
 */
#ifndef WEFT_DEV_UDP_MCAST_H
#define WEFT_DEV_UDP_MCAST_H

#include "dev/mcast/mcast.h"

extern const struct weft_mcast_ops weft_udp_mcast_ops;

#endif
