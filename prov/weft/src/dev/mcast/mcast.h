/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's multicast groups: packets that go at most once, in any order, to all who have joined.
 *
 * Guarding and the format are the same for every device. A device joins, sends and receives, on the
 * interface that has the port's address. A port with no group has none of this.
 *
 * Sleep:   the port's data_fd is readable while datagrams wait.
 * Threads: the caller serializes all calls on a port. None of them waits.
 */
#ifndef WEFT_DEV_MCAST_MCAST_H
#define WEFT_DEV_MCAST_MCAST_H

#include <sys/uio.h>

#include "dev/transport.h"

/* With any header and tag, it fits one UDP datagram. */
#define WEFT_MCAST_PACKET_MAX (63 * WEFT_KIB + WEFT_PKT_HDR_MAX)
#define WEFT_MCAST_DGRAM_MAX (64 * WEFT_KIB)

/* One port's part in one group. It starts a larger structure of the device's. */
struct weft_mcast_group {
	struct weft_addr addr;
	bool sends;
	bool receives;
	struct weft_mcast_aead *aead; /* NULL if no secret is in force */
	struct weft_list entry;
};

/* All of a port's. Likewise. */
struct weft_mcast_set {
	struct weft_transport *transport;
	struct weft_list groups;
	size_t rx_count; /* how many of them */
	uint64_t last_poll; /* when */
	int last_error; /* why the last datagram did not go, or 0 */
	uint8_t dgram[WEFT_MCAST_DGRAM_MAX]; /* that is being sent or received */
};

/* A datagram as the device found it. */
struct weft_mcast_rx {
	const struct weft_mcast_group *group;
	struct weft_addr source;
	uint8_t *bytes;
	size_t len;
};

/* Its bytes last until the next call on the port's groups. */
struct weft_mcast_packet {
	struct weft_addr from;
	uint8_t context;
	const uint8_t *bytes;
	size_t len;
};

/* Errors are negative errnos, and the caller logs them. */
struct weft_mcast_ops {
	/* These allocate, and fill in only what is the device's. */
	int (*open)(struct weft_transport *transport, struct weft_mcast_set **set);
	int (*join)(struct weft_mcast_set *set, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group);
	/* For a device whose joins end later, in weft_transport_control(); otherwise NULL. */
	int (*join_status)(const struct weft_mcast_group *group);
	void (*leave)(struct weft_mcast_set *set, struct weft_mcast_group *group);
	void (*close)(struct weft_mcast_set *set);
	/* The port's interface has gone down, come up or become another. */
	int (*rejoin)(struct weft_mcast_set *set, struct weft_mcast_group *group);
	/* Sends the first @len bytes of groups->gram. */
	int (*send)(struct weft_mcast_set *set, const struct weft_mcast_group *group, size_t len);
	/* Finds out which groups have datagrams. */
	void (*poll)(struct weft_mcast_set *set);
	/* Takes one of theirs into groups->gram. -EAGAIN if none is left; else it was dropped. */
	int (*receive)(struct weft_mcast_set *set, struct weft_mcast_rx *rx);
};

/* The port listens. @wanted has the first three fields. Logs why it fails. */
int weft_mcast_join(struct weft_transport *transport, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group);
void weft_mcast_leave(struct weft_transport *transport, struct weft_mcast_group *group);
/* Follows a change of port->ifindex or port->link_down. */
void weft_mcast_rejoin_all(struct weft_transport *transport);

/* Follows weft_mcast_join(). Returns 0, -FI_EINPROGRESS, or why the fabric has refused. */
static inline int weft_mcast_join_status(const struct weft_transport *transport,
					 const struct weft_mcast_group *group)
{
	const struct weft_mcast_ops *ops = transport->net_ops->mcast_ops(transport->net);

	return ops->join_status ? ops->join_status(group) : 0;
}

/* Returns 0, -FI_EAGAIN if there is no room now, or another error if the packet is lost. */
int weft_mcast_send(struct weft_transport *transport, const struct weft_mcast_group *group,
		    struct iovec head, const struct iovec *body, size_t count);

/* Starts a poll, and has the port fall due for the next. False if no group receives. */
bool weft_mcast_poll(struct weft_transport *transport);
/* Follows that. Returns 0, -FI_EAGAIN if none is left, or another error if one was dropped. */
int weft_mcast_receive(struct weft_transport *transport, struct weft_mcast_packet *packet);

#endif
