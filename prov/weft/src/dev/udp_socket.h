/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending and receiving datagrams on a UDP socket.
 *
 * Bursts use GSO and GRO where the kernel has them. Datagrams are never fragmented, and the
 * kernel's path MTU is ignored, because the callers probe the path themselves.
 */
#ifndef WEFT_DEV_UDP_SOCKET_H
#define WEFT_DEV_UDP_SOCKET_H

#include "dev/rel/rel.h"

#define WEFT_UDP_RX_BUF (64 * WEFT_KIB)

struct weft_udp_socket {
	int fd;
	bool gso;
	bool gro;
	bool errqueue_pending; /* the socket's error queue may be non-empty */
	uint32_t empty_polls; /* consecutive empty polls, counted by connected_socket.c */
	size_t rcvbuf_size; /* SO_RCVBUF as the kernel reports it, including overhead */
	uint8_t *rx_buf;
	const union weft_sockaddr *peer;
	/*
	 * Set to @peer once the socket has been found empty. Datagrams that were queued before
	 * connect() may have any source; after that, receives need not ask for the source address.
	 */
	const union weft_sockaddr *known_source;
};

/*
 * Sets the options of @fd, and fills in @udp but for rx_buf, which needs WEFT_UDP_RX_BUF bytes.
 * Returns false on failure, with errno set.
 */
bool weft_udp_socket_configure(struct weft_udp_socket *udp, int fd, uint8_t family);
/* Configures @fd, which is already bound and stays the caller's. Returns 0 or a negative errno. */
int weft_udp_socket_init(struct weft_udp_socket *udp, int fd, uint8_t family);
void weft_udp_socket_fini(const struct weft_udp_socket *udp);
/*
 * Opens @sock on the same UDP port as @udp, and connects it to @peer. On failure sock->fd is -1.
 * @sock borrows @peer and the receive buffer of @udp, so closing its fd is the only cleanup.
 */
void weft_udp_socket_open_connected(struct weft_udp_socket *sock, const struct weft_udp_socket *udp,
				    const union weft_sockaddr *peer);

/*
 * Implements send() of struct weft_dgram_ops. @to is NULL for a connected socket. All routing and
 * addressing errors are returned as -EHOSTUNREACH.
 */
int weft_udp_send(struct weft_udp_socket *udp, const union weft_sockaddr *to, const uint8_t *bytes,
		  size_t len, size_t stride);
bool weft_udp_congested(const struct weft_udp_socket *udp);
bool weft_udp_receive(struct weft_udp_socket *udp, struct weft_rx_batch *batch);

#endif
