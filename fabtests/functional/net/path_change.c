/* SPDX-License-Identifier: BSD-2-Clause */
/* Paths whose MTU, link or address changes under a connection. */
#include "common/flow.h"
#include "common/testbed.h"

static const char *const families[] = { "IPv4", "IPv6", NULL };

/*
 * Rank 0 calls @change in the middle of a flow, which must go on afterwards with no IP fragments.
 */
static void during_flow(int mtu, void (*change)(struct flow *))
{
	struct node node;

	testbed_team("01");
	if (!rank) {
		testbed_set_mtu(mtu);
		testbed_add_counter("large", "udp length > 8000");
		testbed_add_counter("pieces4", "ip frag-off & 0x2000 != 0");
		testbed_add_counter("pieces6", "exthdr frag exists");
	}
	barrier();
	node = team_join(&(struct setup){ .node = variant_has("IPv6") ? "::" : NULL });
	if (rank) {
		flow_follow(&node, 0);
	} else {
		struct flow *flow = flow_open(&node, 1);

		flow_run(flow, 100);
		change(flow);
		flow_run(flow, 200);
		flow_close(flow);
		EQUAL(testbed_read_counter("pieces4") + testbed_read_counter("pieces6"), 0);
	}
	team_close(&node);
}

/*
 * Runs the flow until the switch has seen more large datagrams than MTU probes would account for.
 */
static void await_large_datagrams(struct flow *flow)
{
	const uint64_t goal = testbed_read_counter("large") + 200;

	for (const double deadline = seconds() + WAIT_LIMIT;
	     testbed_read_counter("large") < goal;) {
		CHECK(seconds() < deadline);
		flow_run(flow, 200);
	}
}

UDP_NET_TEST_EACH(datagrams_grow_to_fit_jumbo_frames, families)
{
	during_flow(9000, await_large_datagrams);
}

static void stay_small(struct flow *flow)
{
	flow_run(flow, 200);
}

NET_TEST_EACH(the_smallest_mtu_of_ipv6_is_enough, families)
{
	during_flow(1280, stay_small);
}

static void open_black_hole(struct flow *flow)
{
	await_large_datagrams(flow);
	testbed_drop_udp("udp length > 1400");
	flow_run(flow, 200);
	CHECK(testbed_dropped() > 0);
}

UDP_NET_TEST_EACH(a_flow_survives_an_mtu_black_hole_that_opens_under_it, families)
{
	during_flow(9000, open_black_hole);
}

static void lower_mtu(struct flow *flow)
{
	await_large_datagrams(flow);
	testbed_set_mtu(1300);
}

UDP_NET_TEST_EACH(datagrams_shrink_when_the_mtu_is_lowered, families)
{
	during_flow(9000, lower_mtu);
}

static void raise_mtu(struct flow *flow)
{
	lower_mtu(flow);
	flow_run(flow, 200);
	testbed_set_mtu(9000);
	await_large_datagrams(flow);
}

UDP_NET_TEST(datagrams_grow_again_when_the_mtu_is_raised)
{
	during_flow(9000, raise_mtu);
}

/* Takes host 0's link down for half a second: rank 0 has no route, and rank 1 receives nothing. */
static void take_link_down(struct flow *flow)
{
	testbed_run(0, "ip link set eth0 down");
	flow_run_for(flow, 0.5);
	testbed_run(0, "ip link set eth0 up");
	/* The kernel removes IPv6 addresses when a link goes down. */
	testbed_run(0, "ip address add " NET6 "1/64 dev eth0 nodad");
}

NET_TEST_EACH(a_flow_survives_its_link_going_down_and_up, families)
{
	during_flow(1500, take_link_down);
}

static void pull_cable(struct flow *flow)
{
	testbed_run(SWITCH, "ip link set port0 down");
	flow_run_for(flow, 0.5);
	testbed_run(SWITCH, "ip link set port0 up");
}

NET_TEST(a_flow_survives_a_loss_of_carrier)
{
	during_flow(1500, pull_cable);
}

static void renumber(int host)
{
	const bool six = variant_has("IPv6");
	const char *net = six ? NET6 : NET4;
	const int prefix = six ? 64 : 24;

	testbed_run(host, "ip address delete %s%d/%d dev eth0", net, host + 1, prefix);
	testbed_run(host, "ip address add %s%d/%d dev eth0 %s", net, host + 101, prefix,
		    six ? "nodad" : "");
}

/*
 * Changes the address of both hosts: one is the connection's active side, and the other its passive
 * side.
 */
static void renumber_each_in_turn(struct flow *flow)
{
	renumber(0);
	flow_run(flow, 200);
	renumber(1);
}

/* A TCP connection cannot outlive either of its addresses. */
UDP_NET_TEST_EACH(a_flow_follows_a_host_to_its_new_address, families)
{
	during_flow(1500, renumber_each_in_turn);
}

UDP_NET_TEST(an_idle_peer_is_found_at_its_new_address)
{
	struct node node = testbed_open("01", NULL);

	exchange(&node, !rank);
	EXPECT_QUIET(&node);
	if (rank)
		renumber(1);
	barrier();
	/* Rank 1 sends nothing until this message has reached it. */
	(rank ? recv_pattern : send_pattern)(&node, !rank, MIB, 1);
	team_close(&node);
}
