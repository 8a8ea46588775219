/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The control plane of one partition's IP network: address resolution and multicast membership. It
 * is independent of the data path.
 *
 * Threads: shared->lock protects everything but the workers' endpoints and the TUN device. Only the
 *          manager changes @state and @link_up. Opening and closing need the workers stopped.
 */
#ifndef IPD_NET_H
#define IPD_NET_H

#include <pthread.h>

#include "ipd/fabric/mcast_groups.h"
#include "ipd/fabric/path_cache.h"
#include "ipd/kernel/tun_writer.h"

/* The queues and the lock that all partitions share. */
struct shared {
	struct queue control;
	struct queue queues[QUEUES_MAX];
	size_t queue_count;
	bool legacy;
	pthread_mutex_t lock;
	int wake_fd; /* an eventfd that wakes the manager thread */
	bool asleep; /* the manager is asleep, and wake_fd has not been written */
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
	struct groups groups; /* unused with --peer */
	struct net_counters counters;
	/* A result of net_route() may be cached until this changes, at least once per tick. */
	atomic_uint route_gen;
	uint16_t pkey;
	unsigned int announcements; /* broadcasts of our addresses still to be sent, one per tick */
	bool link_up; /* the fabric's physical link is up */
	bool memberships_stale;
	bool conflict_logged; /* an address conflict has been logged in this tick */
};

void net_init(struct net *net, struct shared *shared, const struct config *config, uint16_t pkey);
/*
 * Opens the endpoints at the fabric address @own. Returns 0, or a negative libfabric error and in
 * @step a description of what failed.
 */
int net_open(struct net *net, const struct ipaddr *own, const char **step);
void net_close(struct net *net);

static inline bool net_is_open(const struct net *net)
{
	return net->control.ep;
}

/*
 * Finds the fabric address to which the worker of @queue must send @packet. Returns false if the
 * packet needs no more handling: it was multicast, held for address resolution, or dropped. Takes
 * shared->lock.
 */
bool net_route(struct net *net, size_t queue, const struct packet *packet, struct ip_port *ip_port);
/* Handles a message that the control endpoint has received. */
void net_receive(struct net *net, struct tun_writer *tun_writer, struct rx_buf *rx_buf);

/* net_set_link() and net_set_state() take shared->lock themselves. */
void net_set_link(struct net *net, bool up);
void net_set_state(struct net *net, const struct netif_state *state);

void net_sync_memberships(struct net *net);
void net_tick(struct net *net);

#endif
