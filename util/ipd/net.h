/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The management path of one partition: who has which address, and who listens to which group. It
 * is the same whatever the data path.
 *
 * Threads: all is under the site's lock, but for the workers' lanes and the TUN device. Only the
 *          manager changes @state and @link_up. Opening and closing need the workers stopped.
 */
#ifndef IPD_NET_H
#define IPD_NET_H

#include <pthread.h>

#include "ipd/fabric/mcast_groups.h"
#include "ipd/fabric/path_cache.h"
#include "ipd/kernel/tun_writer.h"

/* What the partitions share. */
struct shared {
	struct queue control;
	struct queue queues[QUEUES_MAX];
	size_t queue_count;
	bool legacy;
	pthread_mutex_t lock;
	int wake_fd; /* an eventfd that wakes the manager */
	bool asleep; /* the manager is, and nobody has rung */
};

struct net {
	struct endpoint endpoints[QUEUES_MAX];
	struct endpoint control;
	struct shared *shared;
	const struct config *config;
	struct interface interface;
	struct netif_state state;
	struct peer_addr local_addr;
	struct paths paths;
	struct groups groups; /* not with static peers */
	struct net_counters counters;
	/* An answer of net_route() holds until this changes, which it does at least each tick. */
	atomic_uint route_gen;
	uint16_t pkey;
	unsigned int announcements; /* that are still to be made */
	bool link_up; /* that of the fabric */
	bool memberships_stale;
	bool conflict_logged; /* in this tick */
};

void net_init(struct net *net, struct shared *shared, const struct config *config, uint16_t pkey);
/* Returns 0, or a negative error of libfabric and in @step what has failed. */
int net_open(struct net *net, const struct ipaddr *own, const char **step);
void net_close(struct net *net);

static inline bool net_is_open(const struct net *net)
{
	return net->control.ep;
}

/*
 * Gives the place to which the worker of @queue is to send @packet. If it returns false, it has
 * dealt with the packet itself. It takes the lock.
 */
bool net_route(struct net *net, size_t queue, const struct packet *packet, struct ip_port *ip_port);
/* For one on the control lane. */
void net_receive(struct net *net, struct tun_writer *tun_writer, struct rx_buf *rx_buf);

/* These two take the lock too. */
void net_set_link(struct net *net, bool up);
void net_set_state(struct net *net, const struct netif_state *state);

void net_sync_memberships(struct net *net);
void net_tick(struct net *net);

#endif
