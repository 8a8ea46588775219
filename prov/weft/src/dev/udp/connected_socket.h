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

struct weft_udp_sockets {
	struct weft_udp_socket unconnected;
	struct weft_udp_socket connected; /* its fd is -1 while there is none */
	union weft_sockaddr peer; /* of the express lane */
	union weft_sockaddr last_dest; /* to which the last datagrams went */
	uint32_t dest_streak; /* how many in a row */
	uint32_t poll_count;
	uint8_t tos; /* the traffic class byte of both sockets */
	const uint64_t *now;
	uint64_t unanswered_since; /* since when the express lane has sent and not received; or 0 */
	uint64_t reconnect_after; /* until when the express lane stays as it is */
	bool drained; /* the last look found both empty */
	bool connected_failed; /* the express lane has */
};

/* As those of socket.h. */
int weft_udp_sockets_init(struct weft_udp_sockets *sockets, int fd, uint8_t family, uint8_t tos,
			  const uint64_t *now);
void weft_udp_sockets_fini(struct weft_udp_sockets *sockets);
int weft_udp_sockets_send(struct weft_udp_sockets *sockets, const union weft_sockaddr *to,
			  const uint8_t *bytes, size_t len, size_t stride);
/* Unless @thorough, a lane that has long been empty is passed over most times. */
bool weft_udp_sockets_receive(struct weft_udp_sockets *sockets, struct weft_rx_batch *batch,
			      bool poll_both);

/* Follows a look, and gives the express lane to whoever has earned it. None is in an epoll set. */
void weft_udp_sockets_reconnect(struct weft_udp_sockets *sockets);

#endif
