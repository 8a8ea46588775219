/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Network devices: those that reach other hosts. A transport may have several open at once, and
 * each connection uses one. They share the handshake (conn/handshake.h) and its checks
 * (conn/net_conn.h).
 *
 * Threads: as for the transport.
 */
#ifndef WEFT_DEV_NET_H
#define WEFT_DEV_NET_H

#include "dev/chan.h"

struct weft_mcast_ops;
struct weft_request_ops;

enum weft_net_kind { WEFT_NET_UDP, WEFT_NET_TCP, WEFT_NETS };

/* One way to try a peer. */
struct weft_route {
	union weft_sockaddr to;
	union weft_sockaddr
		from; /* the IP address to send from; or AF_UNSPEC for the kernel's choice */
};

/* A transport's state in one network device. It is a member of the device's own structure. */
struct weft_net {
	const struct weft_net_ops *ops;
	struct weft_transport *transport;
	const struct weft_device
		*carrier; /* this device, or its alternate-path device if one is open */
};

/* A transport's network devices. */
struct weft_nets {
	/* NULL for a device that is not open. A connection's udp device may be closed for now. */
	struct weft_net *by_kind[WEFT_NETS];
	const struct weft_net_ops *usable[WEFT_NETS]; /* best first */
	uint32_t count;
};

/*
 * Operations of a network device: one that reaches other hosts. Such a device has a struct weft_net
 * for each transport.
 */
struct weft_net_ops {
	enum weft_net_kind kind;
	const char *protocol; /* "TCP" or "UDP", for messages */
	/* Nanoseconds for which an attempt waits for the first answer, if another device is open.
	 */
	uint64_t answer_timeout;

	/* Opens the device, without any use of the transport's poller. */
	int (*open)(struct weft_transport *transport, struct weft_net **net);
	/* Adds the device to the transport's poller. On failure it must still be closed. */
	int (*start)(struct weft_net *net);
	void (*close)(struct weft_net *net);
	/*
	 * Starts to connect. If it returns 0, weft_conn_established() or weft_conn_fail() follows.
	 */
	int (*connect)(struct weft_net *net, struct weft_conn *conn,
		       const struct weft_route *route);
	/* Returns true if the peers have acknowledged everything that was committed. */
	bool (*drained)(struct weft_net *net);
	/* Adds the device's counts to @stat. */
	void (*stat)(const struct weft_net *net, struct weft_transport_stat *stat);
	/* NULL if the device carries no multicast. */
	const struct weft_mcast_ops *(*mcast_ops)(const struct weft_net *net);
	/* NULL if the device cannot pass a connection from a listener to another transport. */
	const struct weft_request_ops *request_ops;
};

#endif
