/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The multicast groups that a partition's control endpoint has joined on the fabric. The endpoint
 * is a full member of the groups that the interface listens to, and for a while a send-only member
 * of any other group that it has sent to.
 *
 * Threads: as for the control endpoint.
 */
#ifndef IPD_FABRIC_MCAST_GROUPS_H
#define IPD_FABRIC_MCAST_GROUPS_H

#include "ipd/fabric/queue.h"
#include "ipd/kernel/netif.h"

#define GROUPS_MAX 512
/*
 * Most send-only joins per tick. Any local user can trigger them by sending, and all queues may
 * have to wait for a join.
 */
#define GROUP_JOINS_MAX 64
/* Ticks (seconds) without a send after which a send-only group is left. */
#define GROUP_IDLE 30

struct groups {
	struct endpoint *endpoint;
	struct net_counters *counters;
	uint64_t ticks;
	size_t joins; /* send-only joins in the current tick */
	size_t count;
	struct group {
		uint32_t number;
		bool full;
		bool wanted;
		uint64_t used;
		struct dest *dest; /* NULL if the join failed; retried after the next tick */
	} all[GROUPS_MAX];
};

/* Joins the broadcast group, until groups_close(). Returns 0 or an error of fi_join(). */
int groups_open(struct groups *groups, struct endpoint *endpoint, struct net_counters *counters);
void groups_close(struct groups *groups);

/*
 * Joins and leaves groups as a full member, to match those that the kernel has joined on @netif.
 * With NULL, only the broadcast group remains.
 */
void groups_sync(struct groups *groups, const struct netif *netif);
/*
 * Returns the destination for group @number, valid for one send, and joins as a send-only member if
 * needed. Returns NULL if the join fails.
 */
struct dest *groups_find(struct groups *groups, uint32_t number);
void groups_tick(struct groups *groups);

#endif
