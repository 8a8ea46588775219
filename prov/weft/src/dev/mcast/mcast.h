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
#define WEFT_GROUP_PACKET_MAX (63 * WEFT_KIB + WEFT_HEAD_MAX)
#define WEFT_GROUP_GRAM_MAX (64 * WEFT_KIB)

/* One port's part in one group. It starts a larger structure of the device's. */
struct weft_group {
	struct weft_addr addr;
	bool sends;
	bool receives;
	struct weft_group_seal *seal; /* NULL if no secret is in force */
	struct weft_list link;
};

/* All of a port's. Likewise. */
struct weft_groups {
	struct weft_port *port;
	struct weft_list all;
	size_t receiving; /* how many of them */
	uint64_t looked; /* when */
	int trouble; /* why the last datagram did not go, or 0 */
	uint8_t gram[WEFT_GROUP_GRAM_MAX]; /* that is being sent or received */
};

/* A datagram as the device found it. */
struct weft_group_arrival {
	const struct weft_group *group;
	struct weft_addr source;
	uint8_t *bytes;
	size_t len;
};

/* Its bytes last until the next call on the port's groups. */
struct weft_group_packet {
	struct weft_addr from;
	uint8_t context;
	const uint8_t *bytes;
	size_t len;
};

/* Errors are negative errnos, and the caller logs them. */
struct weft_group_ops {
	/* These allocate, and fill in only what is the device's. */
	int (*open)(struct weft_port *port, struct weft_groups **groups);
	int (*join)(struct weft_groups *groups, const struct weft_group *wanted,
		    struct weft_group **group);
	/* For a device whose joins end later, in weft_port_control(); otherwise NULL. */
	int (*join_status)(const struct weft_group *group);
	void (*leave)(struct weft_groups *groups, struct weft_group *group);
	void (*close)(struct weft_groups *groups);
	/* The port's interface has gone down, come up or become another. */
	int (*relink)(struct weft_groups *groups, struct weft_group *group);
	/* Sends the first @len bytes of groups->gram. */
	int (*send)(struct weft_groups *groups, const struct weft_group *group, size_t len);
	/* Finds out which groups have datagrams. */
	void (*look)(struct weft_groups *groups);
	/* Takes one of theirs into groups->gram. -EAGAIN if none is left; else it was dropped. */
	int (*receive)(struct weft_groups *groups, struct weft_group_arrival *arrival);
};

/* The port listens. @wanted has the first three fields. Logs why it fails. */
int weft_group_join(struct weft_port *port, const struct weft_group *wanted,
		    struct weft_group **group);
void weft_group_leave(struct weft_port *port, struct weft_group *group);
/* Follows a change of port->ifindex or port->link_down. */
void weft_groups_relink(struct weft_port *port);

/* Follows weft_group_join(). Returns 0, -FI_EINPROGRESS, or why the fabric has refused. */
static inline int weft_group_join_status(const struct weft_port *port,
					 const struct weft_group *group)
{
	const struct weft_group_ops *ops = port->net_ops->groups(port->net);

	return ops->join_status ? ops->join_status(group) : 0;
}

/* Returns 0, -FI_EAGAIN if there is no room now, or another error if the packet is lost. */
int weft_group_put(struct weft_port *port, const struct weft_group *group, struct iovec head,
		   const struct iovec *body, size_t count);

/* Starts a poll, and has the port fall due for the next. False if no group receives. */
bool weft_groups_look(struct weft_port *port);
/* Follows that. Returns 0, -FI_EAGAIN if none is left, or another error if one was dropped. */
int weft_groups_take(struct weft_port *port, struct weft_group_packet *packet);

#endif
