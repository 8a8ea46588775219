/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A UDP socket as a carrier.
 *
 * Bursts go by GSO and come by GRO where the kernel has them. Datagrams are never fragmented, and
 * the kernel's idea of a path's MTU is ignored, since the link finds that out for itself.
 */
#ifndef WEFT_DEV_UDP_SOCKET_H
#define WEFT_DEV_UDP_SOCKET_H

#include "dev/rel/rel.h"

struct weft_udp_socket {
	int fd;
	bool gso;
	bool gro;
	bool errqueue_pending; /* the error queue may have something */
	uint32_t empty_polls; /* looks since it last had something, for its user to count */
	size_t rcvbuf_size; /* what the kernel gave for receiving, in its own accounting */
	uint8_t *rx_buf;
	const union weft_sockaddr *peer;
	/* The same, once nothing can be left of what came before it was connected. */
	const union weft_sockaddr *known_source;
};

/* @fd is bound, and stays the caller's. */
int weft_udp_socket_init(struct weft_udp_socket *udp, int fd, uint8_t family);
void weft_udp_socket_fini(const struct weft_udp_socket *udp);
/*
 * Opens another on the same port, connected to @peer, or leaves its fd -1. It borrows @peer and the
 * space, and needs only to have its fd closed.
 */
void weft_udp_socket_open_connected(struct weft_udp_socket *sock, const struct weft_udp_socket *udp,
				    const union weft_sockaddr *peer);

/* As in struct weft_dgram_ops. A twin takes no @to. Any lack of a way is -EHOSTUNREACH. */
int weft_udp_send(struct weft_udp_socket *udp, const union weft_sockaddr *to, const uint8_t *bytes,
		  size_t len, size_t stride);
bool weft_udp_congested(const struct weft_udp_socket *udp);
bool weft_udp_receive(struct weft_udp_socket *udp, struct weft_rx_batch *batch);

#endif
