/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The groups that a partition's control lane has joined. It is a full member of those that the
 * interface listens to, and for a while a send-only member of any other that it has sent to.
 *
 * Threads: as for the lane.
 */
#ifndef IPD_FABRIC_MCAST_GROUPS_H
#define IPD_FABRIC_MCAST_GROUPS_H

#include "ipd/fabric/queue.h"
#include "ipd/kernel/netif.h"

#define GROUPS_MAX 512
/* Only to send, in one tick. Any user can ask for those, and all queues may wait for a join. */
#define GROUP_JOINS_MAX 64
/* In ticks. */
#define GROUP_IDLE 30

struct groups {
	struct endpoint *endpoint;
	struct net_counters *counters;
	uint64_t ticks;
	size_t joins; /* in this one, only to send */
	size_t count;
	struct group {
		uint32_t number;
		bool full;
		bool wanted;
		uint64_t used;
		struct dest *dest; /* NULL if the join has failed, until the next tick */
	} all[GROUPS_MAX];
};

/* Joins the broadcast group, which lasts until groups_close(). Fails as fi_join() does. */
int groups_open(struct groups *groups, struct endpoint *endpoint, struct net_counters *counters);
void groups_close(struct groups *groups);

/* Makes it a full member of what @netif has joined; or with NULL, of nothing. */
void groups_sync(struct groups *groups, const struct netif *netif);
/* For one send; or NULL. */
struct dest *groups_find(struct groups *groups, uint32_t number);
void groups_tick(struct groups *groups);

#endif
