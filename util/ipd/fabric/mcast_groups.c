/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/fabric/mcast_groups.h"

static struct group *look_up(struct groups *groups, uint32_t number)
{
	for (size_t i = 0; i < groups->count; i++) {
		if (groups->all[i].number == number)
			return &groups->all[i];
	}
	return NULL;
}

static void count(const struct groups *groups, const struct group *group, int change)
{
	if (group->full)
		ADD(groups->counters->groups, (uint64_t)change);
	else
		ADD(groups->counters->send_only_groups, (uint64_t)change);
}

/* Leaves @group, and moves the last entry of the array into its place. */
static void leave(struct groups *groups, struct group *group)
{
	if (group->dest) {
		dest_leave_group(group->dest);
		count(groups, group, -1);
	}
	*group = groups->all[--groups->count];
}

static bool make_room(struct groups *groups)
{
	struct group *oldest = NULL;

	if (groups->count < GROUPS_MAX)
		return true;
	for (struct group *group = groups->all; group < groups->all + GROUPS_MAX; group++) {
		if (!group->full && (!oldest || group->used < oldest->used))
			oldest = group;
	}
	if (oldest)
		leave(groups, oldest);
	return oldest;
}

static int join(struct groups *groups, uint32_t number, bool full)
{
	const struct ip_port ip_port = group_address(number, groups->endpoint->pkey,
						     ip_is_v6(&groups->endpoint->addr.ip));
	struct group group = { number, full, full, groups->ticks, NULL };
	int ret = -FI_ENOSPC;

	if ((full || groups->joins++ < GROUP_JOINS_MAX) && make_room(groups)) {
		ret = endpoint_join(groups->endpoint, &ip_port, full, &group.dest);
		groups->all[groups->count++] = group;
	}
	if (ret)
		ADD(groups->counters->unjoined, 1);
	else
		count(groups, &group, 1);
	return ret;
}

int groups_open(struct groups *groups, struct endpoint *endpoint, struct net_counters *counters)
{
	groups->endpoint = endpoint;
	groups->counters = counters;
	return join(groups, BROADCAST, true);
}

void groups_close(struct groups *groups)
{
	while (groups->count)
		leave(groups, groups->all);
}

static void mark_wanted(const struct ipaddr *ip, void *context)
{
	struct group *group = look_up(context, group_number(ip));

	if (group)
		group->wanted = true;
}

static void add(const struct ipaddr *ip, void *context)
{
	struct groups *groups = context;
	const uint32_t number = group_number(ip);
	struct group *group = look_up(groups, number);

	if (group && group->full)
		return;
	if (group)
		leave(groups, group);
	join(groups, number, true);
}

/* Groups are left before others are joined, to make room in the table. */
void groups_sync(struct groups *groups, const struct netif *netif)
{
	for (size_t i = 0; i < groups->count; i++)
		groups->all[i].wanted = groups->all[i].number == BROADCAST;
	if (netif)
		netif_memberships(netif, mark_wanted, groups);
	for (size_t i = groups->count; i--;) {
		if (groups->all[i].full && !groups->all[i].wanted)
			leave(groups, &groups->all[i]);
	}
	if (netif)
		netif_memberships(netif, add, groups);
}

struct dest *groups_find(struct groups *groups, uint32_t number)
{
	struct group *group = look_up(groups, number);

	if (!group && !join(groups, number, false))
		group = look_up(groups, number);
	if (!group)
		return NULL;
	group->used = groups->ticks;
	return group->dest;
}

void groups_tick(struct groups *groups)
{
	groups->ticks++;
	groups->joins = 0;
	for (size_t i = groups->count; i--;) {
		struct group *group = &groups->all[i];

		if (!group->dest || (!group->full && groups->ticks > group->used + GROUP_IDLE))
			leave(groups, group);
	}
}
