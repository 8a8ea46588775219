/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast memberships, as the kernel and the switch see them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/mcast.h"
#include "common/testbed.h"

static const char *const families[] = { "IPv4", "IPv6", NULL };

static const char *group_ip(void)
{
	return variant_has("IPv6") ? GROUP6_IP : GROUP4_IP;
}

static struct mcast_member open_on(int host)
{
	char ip[32];

	snprintf(ip, sizeof(ip), "%s%d", variant_has("IPv6") ? NET6 : NET4, host + 1);
	return mcast_open(&(struct setup){ .node = ip });
}

static struct fid_mc *join_as(const struct mcast_member *member, uint64_t sides)
{
	return mcast_join(member, variant_has("IPv6") ? GROUP6 : GROUP4, sides);
}

/*
 * Returns how many sockets on @host are in the group. ip(8) prints the number only if it is not 1.
 */
static long memberships(int host)
{
	const char *found = strstr(testbed_run(host, "ip maddress show dev eth0"), group_ip());

	if (!found)
		return 0;
	found += strlen(group_ip());
	return *found == '\n' ? 1 : strtol(found + strlen(" users"), NULL, 10);
}

static bool switch_has_member(void)
{
	return strstr(testbed_run(SWITCH, "bridge mdb show"), group_ip());
}

#define AWAIT(condition) \
	for (const double deadline = seconds() + WAIT_LIMIT; !(condition); nap(0.01)) \
	test_check(seconds() < deadline, #condition, __FILE__, __LINE__)

MCAST_TEST_EACH(multicast_takes_one_membership_for_all_endpoints_of_a_process, families)
{
	struct mcast_member members[4];
	struct fid_mc *mcs[COUNT(members)];

	testbed_team("0");
	for (size_t i = 0; i < COUNT(members); i++) {
		members[i] = open_on(0);
		mcs[i] = join_as(&members[i], i ? FI_RECV : FI_SEND);
		EQUAL(memberships(0), i != 0);
	}
	for (size_t left = COUNT(members); left--;) {
		EQUAL(memberships(0), left != 0);
		mcast_send(&members[0].node, mcs[0], 8, left);
		for (size_t i = 1; i <= left; i++)
			mcast_recv(&members[i].node, 8, left);
		OK(fi_close(&mcs[left]->fid));
		mcast_close(&members[left]);
	}
}

static const char *const flaps[] = { "IPv4 carrier", "IPv6 carrier", "IPv4 interface", NULL };

static void set_link(const char *state)
{
	if (variant_has("carrier"))
		testbed_run(SWITCH, "ip link set port1 %s", state);
	else
		testbed_run(1, "ip link set eth0 %s", state);
}

/* There is no IGMP or MLD querier, so the switch learns only from a host's unsolicited reports. */
MCAST_TEST_EACH(multicast_members_join_again_after_a_link_flap, flaps)
{
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("011");
	if (!rank)
		testbed_run(SWITCH, "ip link set switch type bridge mcast_snooping 1");
	barrier();
	member = open_on(rank != 0);
	mc = join_as(&member, rank ? 0 : FI_SEND);
	for (uint64_t round = 0; round < 2; round++) {
		barrier();
		if (!rank) {
			AWAIT(switch_has_member());
			set_link("down");
			AWAIT(!memberships(1) && !switch_has_member());
		}
		barrier();
		if (rank == 1)
			mcast_send(&member.node, mc, 8, 100);
		barrier();
		if (!rank) {
			set_link("up");
			AWAIT(memberships(1) == 2 && switch_has_member());
			mcast_send(&member.node, mc, 8, round);
		} else {
			mcast_recv(&member.node, 8, round);
		}
	}
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

MCAST_TEST(multicast_follows_an_address_to_another_interface)
{
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("01");
	member = open_on(rank);
	mc = join_as(&member, rank ? FI_RECV : FI_SEND);
	if (rank) {
		testbed_run(1, "ip link add link eth0 name eth1 up type macvlan");
		testbed_run(1, "ip address del " NET4 "2/24 dev eth0");
		testbed_run(1, "ip address add " NET4 "2/24 dev eth1");
		AWAIT(strstr(testbed_run(1, "ip maddress show dev eth1"), GROUP4_IP));
		EQUAL(memberships(1), 0);
	}
	barrier();
	if (rank)
		mcast_recv(&member.node, 8, 1);
	else
		mcast_send(&member.node, mc, 8, 1);
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

static const char *const reaches[] = { "local", "remote", NULL };

/* Rank 0 has the restricted capabilities. Rank 1 is on its host, and rank 2 on another. */
MCAST_TEST_EACH(multicast_keeps_to_the_hosts_that_an_endpoint_asked_for, reaches)
{
	const uint64_t caps = variant_has("local") ? FI_LOCAL_COMM : FI_REMOTE_COMM;
	const int within = variant_has("local") ? 1 : 2;
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("001");
	if (!rank)
		testbed_add_counter("passed", "ip daddr " GROUP4_IP);
	member = mcast_open_in_team(&(struct setup){ .caps = rank ? 0 : caps });
	mc = mcast_join(&member, GROUP4, 0);
	for (int sender = 0; sender < team_size; sender++) {
		barrier();
		if (rank == sender)
			mcast_send(&member.node, mc, 8, 1);
		barrier();
		if ((rank && sender) || rank + sender == within ||
		    (!rank && !sender && within == 1))
			EQUAL(mcast_recv(&member.node, 8, 1), sender);
		mcast_expect_none(&member.node);
		if (!rank && !sender)
			EQUAL(testbed_read_counter("passed"), within == 2);
	}
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

MCAST_TEST(multicast_uses_the_port_and_the_hops_that_are_set)
{
	struct mcast_member member;
	struct fid_mc *mc;

	setenv("FI_WEFT_MULTICAST_PORT", "4444", 1);
	setenv("FI_WEFT_MULTICAST_HOPS", "7", 1);
	testbed_team("01");
	member = open_on(rank);
	mc = join_as(&member, rank ? FI_RECV : FI_SEND);
	if (rank)
		testbed_add_counter("fitting", "udp dport 4444 ip ttl 7");
	barrier();
	if (rank) {
		mcast_recv(&member.node, 8, 1);
		EQUAL(testbed_read_counter("fitting"), 1);
	} else {
		mcast_send(&member.node, mc, 8, 1);
	}
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}
