/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's UDP sockets: an unconnected one, and at most one more that is connected to the
 * busiest peer.
 *
 * A connected socket saves the kernel a route lookup at each end, which is a seventh of a short
 * message's latency. Both sockets have the same UDP port, so the peer sees no difference.
 */
#ifndef WEFT_DEV_UDP_CONNECTED_SOCKET_H
#define WEFT_DEV_UDP_CONNECTED_SOCKET_H

#include "dev/udp_socket.h"

struct weft_udp_sockets {
	struct weft_udp_socket unconnected;
	struct weft_udp_socket connected; /* fd is -1 while no socket is connected */
	union weft_sockaddr peer; /* address of the connected socket's peer */
	union weft_sockaddr last_dest; /* destination of the last unconnected send */
	uint32_t dest_streak; /* consecutive unconnected sends to last_dest */
	uint32_t poll_count;
	uint8_t tos; /* IP traffic class byte of both sockets */
	const uint64_t *now;
	/* Time of the connected socket's first send since it last received, or 0. */
	uint64_t unanswered_since;
	uint64_t reconnect_after; /* earliest time to replace the connected socket */
	bool drained; /* the last receive call found both sockets empty */
	bool connected_failed; /* the connected socket lost its route, or gets no replies */
};

/*
 * Init, fini and send work as the weft_udp_socket functions of socket.h do. @fd becomes the
 * unconnected socket, and @now points to the caller's cached clock.
 */
int weft_udp_sockets_init(struct weft_udp_sockets *sockets, int fd, uint8_t family, uint8_t tos,
			  const uint64_t *now);
void weft_udp_sockets_fini(struct weft_udp_sockets *sockets);
int weft_udp_sockets_send(struct weft_udp_sockets *sockets, const union weft_sockaddr *to,
			  const uint8_t *bytes, size_t len, size_t stride);
/*
 * Receives from either socket, and returns false if nothing was read. Unless @poll_both is set,
 * most calls skip a socket that has been idle for long.
 */
bool weft_udp_sockets_receive(struct weft_udp_sockets *sockets, struct weft_rx_batch *batch,
			      bool poll_both);

/*
 * Replaces the connected socket if another peer has become the busiest, or closes it if it has
 * failed. Call this after a receive, and only while neither socket is in an epoll set.
 */
void weft_udp_sockets_reconnect(struct weft_udp_sockets *sockets);

#endif
