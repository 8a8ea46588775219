/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's sockets: the common one, and at most one more that is connected to its busiest
 * peer.
 *
 * A connected socket spares the kernel a route lookup at each end, which is a seventh of a short
 * message's latency. It has the same port, so the peer cannot tell.
 */
#ifndef WEFT_DEV_UDP_CONNECTED_SOCKET_H
#define WEFT_DEV_UDP_CONNECTED_SOCKET_H

#include "dev/udp/socket.h"

struct weft_lanes {
	struct weft_udp_socket common;
	struct weft_udp_socket express; /* its fd is -1 while there is none */
	union weft_sockaddr peer; /* of the express lane */
	union weft_sockaddr last; /* to which the last datagrams went */
	uint32_t streak; /* how many in a row */
	uint32_t looks;
	uint8_t tos; /* the traffic class byte of both sockets */
	const uint64_t *now;
	uint64_t unanswered; /* since when the express lane has sent and not received; or 0 */
	uint64_t settled; /* until when the express lane stays as it is */
	bool dry; /* the last look found both empty */
	bool failed; /* the express lane has */
};

/* As those of socket.h. */
int weft_lanes_init(struct weft_lanes *lanes, int fd, uint8_t family, uint8_t tos,
		    const uint64_t *now);
void weft_lanes_fini(struct weft_lanes *lanes);
int weft_lanes_send(struct weft_lanes *lanes, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride);
/* Unless @thorough, a lane that has long been empty is passed over most times. */
bool weft_lanes_receive(struct weft_lanes *lanes, struct weft_delivery *delivery, bool thorough);

/* Follows a look, and gives the express lane to whoever has earned it. None is in an epoll set. */
void weft_lanes_review(struct weft_lanes *lanes);

#endif
