/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts with several networks, or with unlike ones, connect with no setting. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "common/testbed.h"

#define OTHER_NET "198.51.100."
#define THIRD_NET "203.0.113."
/* The offset of the first IP address in a native address; see weft_wire(7). */
#define IP_AT 8

static void remove_addresses(int host, int family)
{
	testbed_run(host, "ip -%d address flush dev eth0", family);
}

/* Gives @host an interface on the network @net that leads nowhere, and perhaps the default route.
 */
static void add_dead_end(int host, const char *name, const char *net, bool is_default)
{
	testbed_run(host, "ip link add %s type veth peer name %s-end", name, name);
	testbed_run(host, "ip link set %s-end addrgenmode none up", name);
	testbed_run(host, "ip link set %s addrgenmode none up", name);
	testbed_run(host, "ip address add %s%d/24 dev %s", net, host + 1, name);
	if (is_default)
		testbed_run(host, "ip route add default via %s254", net);
}

/* Each rank in turn speaks first, on endpoints that are new. */
static void talk_both_ways(void)
{
	for (int first = 0; first < 2; first++) {
		struct node node;

		barrier();
		node = team_join(NULL);
		(rank == first ? send_pattern : recv_pattern)(&node, rank == first ? !rank : ANY,
							      100 * KIB, 1);
		(rank == first ? recv_pattern : send_pattern)(&node, !rank, 100 * KIB, 2);
		team_close(&node);
	}
}

static const char *const orders[] = { "the shared network first", "the shared network last", NULL };

NET_TEST_EACH(a_head_node_is_reached_on_the_network_without_its_default_route, orders)
{
	testbed_team("01");
	remove_addresses(rank, 6);
	if (!rank) {
		add_dead_end(0, "outside", OTHER_NET, true);
		if (variant_has("last")) {
			remove_addresses(0, 4);
			testbed_link(0, 1, "inside");
		}
	}
	barrier();
	if (variant_has("last"))
		testbed_run(rank, "ip address add " THIRD_NET "%d/24 dev inside", rank + 1);
	talk_both_ways();
}

/* Both hosts have one private network, as two racks may, and it is not the same one. */
NET_TEST(a_network_that_only_seems_shared_is_passed_over)
{
	testbed_team("01");
	remove_addresses(rank, 6);
	add_dead_end(rank, "rack", OTHER_NET, true);
	talk_both_ways();
}

TCP_NET_TEST(the_usual_connection_sends_nothing_to_an_alternate_address)
{
	struct node node;

	testbed_team("01");
	if (!rank)
		testbed_add_counter("ipv6", "meta protocol ip6");
	barrier();
	node = team_join(NULL);
	(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : ANY, 100, 1);
	if (!rank)
		EQUAL(testbed_read_counter("ipv6"), 0);
	team_close(&node);
}

static const char *const iface_lists[] = { "eth0,second", "second,eth0", "second", NULL };

TCP_NET_TEST_EACH(fi_weft_iface_orders_and_limits_the_networks, iface_lists)
{
	struct node node;

	testbed_team("01");
	if (!rank) {
		testbed_link(0, 1, "second");
		testbed_add_counter("eth0", "");
	}
	barrier();
	testbed_run(rank, "ip address add " OTHER_NET "%d/24 dev second", rank + 1);
	if (rank)
		setenv("FI_WEFT_IFACE", variant, 1);
	node = team_join(NULL);
	(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : ANY, 100, 1);
	if (!rank)
		EQUAL(testbed_read_counter("eth0") > 0, variant[0] == 'e');
	team_close(&node);
}

TCP_NET_TEST(an_address_outside_fi_weft_iface_takes_no_connection)
{
	struct node node;

	testbed_team("01");
	if (!rank) {
		add_dead_end(0, "one", OTHER_NET, false);
		add_dead_end(0, "two", THIRD_NET, false);
		setenv("FI_WEFT_IFACE", "one,two", 1);
	}
	shorten_timeout();
	node = node_open(&(struct setup){ .service = rank ? NULL : "7000" });
	barrier();
	if (rank) {
		fi_addr_t server;

		EQUAL(fi_av_insertsvc(node.av, NET4 "1", "7000", &server, 0, NULL), 1);
		OK(fi_send(node.ep, NULL, 0, NULL, server, &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
	}
	team_close(&node);
}

static const char *const link_locals[] = { "alone", "beside other IPv4 networks",
					   "on the second of two links", NULL };

NET_TEST_EACH(hosts_that_share_only_link_local_ipv6_connect, link_locals)
{
	if (variant_has("IPv4") && !far_device_is("tcp"))
		test_inapplicable("udp has one IP family");
	without_device("xdp");
	testbed_team("01");
	remove_addresses(rank, 4);
	remove_addresses(rank, 6);
	if (variant_has("IPv4"))
		testbed_run(rank, "ip address add %s1/24 dev eth0", rank ? OTHER_NET : THIRD_NET);
	if (variant_has("second") && !rank) {
		testbed_run(1, "ip link set eth0 down");
		testbed_link(0, 1, "second");
		testbed_run(0, "ip address add fe80::1/64 dev second nodad");
		testbed_run(1, "ip address add fe80::2/64 dev second nodad");
	}
	if (!variant_has("second") || !rank)
		testbed_run(rank, "ip address add fe80::%d/64 dev eth0 nodad", rank + 1);
	talk_both_ways();
}

/* Host 0 has both families, host 1 only IPv4, and host 2 only IPv6. */
TCP_NET_TEST(a_job_may_mix_ipv4_and_ipv6_hosts)
{
	struct node node;

	testbed_team("012");
	if (rank)
		remove_addresses(rank, rank == 1 ? 6 : 4);
	for (int first = 0; first < 2; first++) {
		barrier();
		node = team_join(NULL);
		for (int other = 1; other < 3; other++) {
			const bool sends = (rank == 0) == (first == 0);

			if (rank == 0 || rank == other)
				(sends ? send_pattern : recv_pattern)(
					&node, sends ? (fi_addr_t)(other - rank) : ANY, MIB,
					(uint64_t)other);
		}
		if (rank == 1) {
			OK(fi_send(node.ep, NULL, 0, NULL, 2, &node));
			EXPECT(&node, &node, EAFNOSUPPORT);
		}
		team_close(&node);
	}
}

TCP_NET_TEST(the_error_names_every_address_that_was_tried)
{
	struct node node;

	shorten_timeout();
	testbed_team("01");
	remove_addresses(rank, 6);
	if (rank) {
		add_dead_end(1, "outside", OTHER_NET, true);
		testbed_add_rule(1, "input", "meta l4proto { tcp, udp } drop");
	}
	node = team_join(NULL);
	if (!rank) {
		const char *log, *line;

		start_capture();
		OK(fi_send(node.ep, NULL, 0, NULL, 1, &node));
		EXPECT(&node, &node, FI_ETIMEDOUT);
		log = stop_capture();
		line = strstr(log, "TCP to " NET4 "2:");
		CHECK(line && strstr(line, "timed out"));
		line = strstr(log, "TCP to " OTHER_NET "2:");
		CHECK(line && strstr(line, "No route to host"));
	}
	team_close(&node);
}

/* Host 0 has two interfaces on the network of host 1, and a rule for each of their addresses. */
TCP_NET_TEST(ranks_spread_over_the_interfaces_of_one_network)
{
	struct in_addr published;
	struct node node;
	char text[8];

	testbed_team("001");
	if (!rank) {
		testbed_link(0, SWITCH, "eth1");
		testbed_run(SWITCH, "ip link set eth1 master switch");
		testbed_run(0, "ip address add " NET4 "11/24 dev eth1");
		testbed_run(0, "ip route add " NET4 "0/24 dev eth1 table 11");
		testbed_run(0, "ip rule add from " NET4 "11 table 11");
		set_sysctl("net/ipv4/conf/all/arp_ignore", "1");
		testbed_add_counter("eth0", "iifname port0 ip saddr " NET4 "1");
		testbed_add_counter("eth1", "iifname eth1 ip saddr " NET4 "11");
	}
	barrier();
	snprintf(text, sizeof(text), "%d", rank);
	setenv("SLURM_LOCALID", text, 1);
	node = team_join(NULL);
	memcpy(&published, board->names[1] + IP_AT, sizeof(published));
	EQUAL(published.s_addr, inet_addr(NET4 "11"));
	for (int sender = 0; sender < 2; sender++) {
		if (rank == sender || rank == 2)
			(rank == 2 ? recv_pattern : send_pattern)(&node, rank == 2 ? ANY : 2, MIB,
								  1);
	}
	barrier();
	if (!rank)
		CHECK(testbed_read_counter("eth0") && testbed_read_counter("eth1"));
	team_close(&node);
}
