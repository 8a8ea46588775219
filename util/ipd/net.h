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

#include "groups.h"
#include "inlet.h"
#include "paths.h"

/* What the partitions share. */
struct site {
	struct queue control;
	struct queue queues[QUEUES_MAX];
	size_t queue_count;
	bool legacy;
	pthread_mutex_t lock;
	int bell; /* an eventfd that wakes the manager */
	bool asleep; /* the manager is, and nobody has rung */
};

struct net {
	struct lane lanes[QUEUES_MAX];
	struct lane control;
	struct site *site;
	const struct plan *plan;
	struct interface interface;
	struct netif_state state;
	struct station station;
	struct paths paths;
	struct groups groups; /* not with static peers */
	struct net_counters counters;
	/* An answer of net_route() holds until this changes, which it does at least each tick. */
	atomic_uint era;
	uint16_t pkey;
	unsigned int announcements; /* that are still to be made */
	bool link_up; /* that of the fabric */
	bool memberships_stale;
	bool conflict_told; /* in this tick */
};

void net_init(struct net *net, struct site *site, const struct plan *plan, uint16_t pkey);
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
bool net_route(struct net *net, size_t queue, const struct packet *packet, struct place *place);
/* For one on the control lane. */
void net_receive(struct net *net, struct inlet *inlet, struct arrival *arrival);

/* These two take the lock too. */
void net_set_link(struct net *net, bool up);
void net_set_state(struct net *net, const struct netif_state *state);

void net_follow_memberships(struct net *net);
void net_tick(struct net *net);

#endif
