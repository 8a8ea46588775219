/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Address translation. Hosts 0 and 1 are gateways on the switch. Hosts 2 and 3 are containers, one
 * behind each, and both have the same private address.
 */
#include <stdio.h>
#include <string.h>

#include "common/cm.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define GATEWAY_IP "198.51.100.1"
#define PRIVATE_IP "198.51.100.2"
#define PORT "7000"
#define PUBLISHED_PORT 8000
/* The offset of the first IP address in a native address; see weft_wire(7). */
#define IP_AT 8

enum { SERVER, CLIENT };

static void put_behind(int gateway)
{
	const int container = gateway + 2;
	char rule[128];

	testbed_run(container, "ip link delete eth0");
	testbed_link(gateway, container, "inside");
	testbed_run(gateway, "ip address add " GATEWAY_IP "/24 dev inside");
	testbed_run(container, "ip address add " PRIVATE_IP "/24 dev inside");
	testbed_run(container, "ip route add default via " GATEWAY_IP);
	testbed_run(gateway, "sysctl -w net.ipv4.ip_forward=1");
	testbed_add_rule(gateway, "postrouting", "oifname eth0 masquerade random");
	snprintf(rule, sizeof(rule),
		 "iifname eth0 meta l4proto { tcp, udp } th dport %d dnat ip to " PRIVATE_IP
		 ":" PORT,
		 PUBLISHED_PORT);
	testbed_add_rule(gateway, "prerouting", rule);
}

/* Places the ranks as the variant says. Returns the socket address that the client calls. */
static struct sockaddr_in build(void)
{
	const bool server = !variant_has("client"), client = !variant_has("server");
	const char placement[] = { server ? '2' : '0', client ? '3' : '1', '\0' };

	without_device("xdp");
	testbed_team(placement);
	if (!rank && server)
		put_behind(0);
	if (!rank && client)
		put_behind(1);
	barrier();
	return testbed_address(0, server ? PUBLISHED_PORT : 7000);
}

static const char *const layouts[] = { "client",	 "server",	 "both",
				       "client, native", "both, native", NULL };

/* The request has the client's name, as an RPC library would send it. */
NET_TEST_EACH(an_answer_goes_back_through_nat_by_the_connection_of_its_request, layouts)
{
	const struct sockaddr_in published = build();
	struct node node = node_open(
		&(struct setup){ .addr_format = variant_has("native") ? 0 : FI_SOCKADDR_IN,
				 .service = rank == SERVER ? PORT : NULL });
	char port[8];
	fi_addr_t peer;

	barrier();
	if (rank == CLIENT) {
		snprintf(port, sizeof(port), "%u", ntohs(published.sin_port));
		EQUAL(fi_av_insertsvc(node.av, NET4 "1", port, &peer, 0, NULL), 1);
		send_pattern(&node, peer, 100, 1);
		recv_pattern(&node, peer, MIB, 2);
	} else {
		recv_pattern(&node, ANY, 100, 1);
		send_pattern(&node, insert_rank(&node, CLIENT), MIB, 2);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

static const char *const sides[] = { "client", "server", "both", NULL };

TCP_NET_TEST_EACH(a_connected_endpoint_works_through_nat, sides)
{
	const struct sockaddr_in published = build();
	struct cm_node cm = cm_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN,
						     .service = rank == SERVER ? PORT : NULL });

	if (rank == SERVER) {
		cm_listen(&cm);
		memcpy(board->names[SERVER], &published, sizeof(published));
	}
	barrier();
	cm.node.ep = rank == SERVER ? cm_accept(&cm) : cm_connect(&cm, SERVER);
	exchange(&cm.node, ANY);
	barrier();
	cm_close(&cm);
}

static const char *const client_only[] = { "client", NULL };

/* The server cannot wake the client, which makes no call while the long message comes. */
TCP_NET_TEST_EACH(a_private_endpoint_is_called_from_behind_nat_and_answers, client_only)
{
	static uint8_t bytes[8 * MIB];
	struct node node;

	build();
	node = team_join(NULL);
	if (rank == CLIENT) {
		send_pattern(&node, SERVER, 100, 1);
		OK(fi_trecv(node.ep, bytes, sizeof(bytes), NULL, SERVER, 2, 0, bytes));
		barrier();
		EXPECT(&node, bytes, 0);
		CHECK(has_pattern(bytes, sizeof(bytes), 2));
	} else {
		recv_pattern(&node, ANY, 100, 1);
		send_pattern(&node, CLIENT, sizeof(bytes), 2);
		barrier();
	}
	team_close(&node);
}

/* Host 2 has taken the address that the caller has for the owner, and passes its packets on. */
TCP_NET_TEST(a_third_host_cannot_pass_a_private_endpoints_proof_on)
{
	const struct sockaddr_in third = testbed_address(2, 0);
	struct node node;

	testbed_team("012");
	testbed_run(rank, "ip -6 address flush dev eth0");
	node = node_open(NULL);
	if (rank == 2) {
		set_sysctl("net/ipv4/ip_forward", "1");
		testbed_add_rule(2, "prerouting", "ip saddr " NET4 "2 dnat ip to " NET4 "1");
		testbed_add_rule(2, "postrouting", "masquerade");
	}
	barrier();
	if (rank == CLIENT) {
		memcpy(board->names[SERVER] + IP_AT, &third.sin_addr, sizeof(third.sin_addr));
		OK(fi_send(node.ep, NULL, 0, NULL, insert_rank(&node, SERVER), &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
	}
	barrier();
	if (rank == SERVER)
		CHECK(ep_stats_of(&node).calls_refused >= 1);
	team_close(&node);
}
