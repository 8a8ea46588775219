/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A transport's multicast groups: packets that reach each member at most once, in any order.
 *
 * The datagram format and its protection (dgram.h) are the same for every device. A device joins,
 * sends and receives on the interface that has the transport's address. A transport that has joined
 * no group allocates none of this state.
 *
 *   Sleep:   the transport's data_fd is readable while datagrams are waiting.
 *   Threads: the caller serializes all calls on a transport. No call blocks.
 */
#ifndef WEFT_DEV_MCAST_MCAST_H
#define WEFT_DEV_MCAST_MCAST_H

#include <sys/uio.h>

#include "dev/transport.h"

/* The longest multicast packet. With the header and an AEAD tag it fits one UDP datagram. */
#define WEFT_MCAST_PACKET_MAX (63 * WEFT_KIB + WEFT_PKT_HDR_MAX)
#define WEFT_MCAST_DGRAM_MAX (64 * WEFT_KIB)

/* One transport's membership of one group. It is the first member of the device's structure. */
struct weft_mcast_group {
	struct weft_addr addr;
	bool sends;
	bool receives;
	struct weft_mcast_aead *aead; /* NULL if the transport has no PSK */
	struct weft_list entry;
};

/* All the groups of one transport. It is the first member of the device's structure. */
struct weft_mcast_set {
	struct weft_transport *transport;
	struct weft_list groups;
	size_t rx_count; /* number of groups that receive */
	uint64_t last_poll; /* time of the last weft_mcast_poll(), in ns */
	int last_error; /* error of the last send, or 0; keeps the log from repeating */
	uint8_t dgram[WEFT_MCAST_DGRAM_MAX]; /* the datagram that is being sent or received */
};

/* A received multicast datagram, not yet checked or decrypted. */
struct weft_mcast_rx {
	const struct weft_mcast_group *group;
	struct weft_addr source;
	uint8_t *bytes;
	size_t len;
};

/*
 * A checked multicast packet. The bytes are valid until the next multicast call on the transport.
 */
struct weft_mcast_packet {
	struct weft_addr from;
	uint8_t context;
	const uint8_t *bytes;
	size_t len;
};

/* A device's multicast operations. They return negative errnos, which the caller logs. */
struct weft_mcast_ops {
	/* open() and join() allocate the structure, and fill in only the device's part. */
	int (*open)(struct weft_transport *transport, struct weft_mcast_set **set);
	int (*join)(struct weft_mcast_set *set, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group);
	/*
	 * Returns the state of a join that completes later, in weft_poller_control(). NULL for a
	 * device whose joins are synchronous.
	 */
	int (*join_status)(const struct weft_mcast_group *group);
	void (*leave)(struct weft_mcast_set *set, struct weft_mcast_group *group);
	void (*close)(struct weft_mcast_set *set);
	/* Renews a membership after the transport's interface has gone down, come up or changed. */
	int (*rejoin)(struct weft_mcast_set *set, struct weft_mcast_group *group);
	/* Sends the first @len bytes of set->dgram to the group. */
	int (*send)(struct weft_mcast_set *set, const struct weft_mcast_group *group, size_t len);
	/* Finds out which groups have datagrams waiting. */
	void (*poll)(struct weft_mcast_set *set);
	/*
	 * Receives one datagram into set->dgram, from a group that poll() found. Returns 0; -EAGAIN
	 * if none is left; or another error if a datagram was dropped.
	 */
	int (*receive)(struct weft_mcast_set *set, struct weft_mcast_rx *rx);
};

/*
 * Joins the group that the addr, sends and receives fields of @attr describe. The transport must be
 * listening. Logs the reason for a failure.
 */
int weft_mcast_join(struct weft_transport *transport, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group);
void weft_mcast_leave(struct weft_transport *transport, struct weft_mcast_group *group);
/* Renews all memberships after a change of transport->ifindex or transport->link_down. */
void weft_mcast_rejoin_all(struct weft_transport *transport);

/* The multicast operations of a transport that has the udp device open. */
static inline const struct weft_mcast_ops *weft_mcast_ops_of(const struct weft_transport *transport)
{
	const struct weft_net *udp = transport->nets.by_kind[WEFT_NET_UDP];

	return udp->ops->mcast_ops(udp);
}

/* Returns the state of a join: 0, -FI_EINPROGRESS, or the error with which the fabric refused. */
static inline int weft_mcast_join_status(const struct weft_transport *transport,
					 const struct weft_mcast_group *group)
{
	const struct weft_mcast_ops *ops = weft_mcast_ops_of(transport);

	return ops->join_status ? ops->join_status(group) : 0;
}

/*
 * Sends one packet to a group. Returns 0, -FI_EAGAIN if there is no room now, or another error if
 * the packet is lost.
 */
int weft_mcast_send(struct weft_transport *transport, const struct weft_mcast_group *group,
		    struct iovec head, const struct iovec *body, size_t count);

/*
 * Polls the groups for datagrams, and schedules the transport's next progress call. Returns false
 * if no group receives.
 */
bool weft_mcast_poll(struct weft_transport *transport);
/*
 * Takes one packet, after weft_mcast_poll(). Returns 0, -FI_EAGAIN if none is left, or another
 * error if a datagram was dropped.
 */
int weft_mcast_receive(struct weft_transport *transport, struct weft_mcast_packet *packet);

#endif
