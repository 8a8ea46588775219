/* SPDX-License-Identifier: BSD-2-Clause */
/* One server at several addresses, and several servers at one port number. */
#include <netinet/in.h>
#include <string.h>

#include "common/stats.h"
#include "common/testbed.h"

#define PORT "7000"
#define FIRST NET4 "1"
#define SECOND NET4 "11"

static const char *const placements[] = { "00", "01", NULL };
static const struct setup by_port = { .addr_format = FI_SOCKADDR_IN };

static fi_addr_t insert(const struct node *node, const char *ip)
{
	fi_addr_t addr;

	EQUAL(fi_av_insertsvc(node->av, ip, PORT, &addr, 0, NULL), 1);
	return addr;
}

static struct node open_server(const char *ip)
{
	return node_open(
		&(struct setup){ .addr_format = FI_SOCKADDR_IN, .node = ip, .service = PORT });
}

static void build(const char *placement)
{
	testbed_team(placement);
	if (!rank)
		testbed_run(0, "ip address add " SECOND "/24 dev eth0");
	barrier();
}

/* Rank 0 is the server, and rank 1 has both of its addresses in @addrs. */
static struct node open_pair(fi_addr_t addrs[2])
{
	struct node node;

	build(variant);
	node = rank ? node_open(&by_port) : open_server("0.0.0.0");
	barrier();
	addrs[0] = rank ? insert(&node, FIRST) : insert_rank(&node, 1);
	addrs[1] = rank ? insert(&node, SECOND) : addrs[0];
	return node;
}

NET_TEST_EACH(a_server_is_called_at_two_of_its_addresses_at_once, placements)
{
	enum { CALLS = 20 };
	uint64_t numbers[CALLS], answers[CALLS];
	fi_addr_t addrs[2];
	struct node node = open_pair(addrs);

	for (uint64_t i = 0; rank && i < CALLS; i++) {
		numbers[i] = i;
		OK(fi_trecv(node.ep, &answers[i], sizeof(*answers), NULL, addrs[i % 2], i, 0,
			    NULL));
		OK(fi_tsend(node.ep, &numbers[i], sizeof(*numbers), NULL, addrs[i % 2], i % 2,
			    NULL));
	}
	/* The calls to each address keep their order. */
	for (uint64_t i = 0; !rank && i < CALLS; i++) {
		OK(fi_trecv(node.ep, numbers, sizeof(*numbers), NULL, ANY, i % 2, 0, numbers));
		EXPECT(&node, numbers, 0);
		EQUAL(numbers[0], i);
		POST(&node, fi_tinject(node.ep, numbers, sizeof(*numbers), addrs[0], i));
	}
	for (int i = 0; rank && i < 2 * CALLS; i++)
		EXPECT(&node, NULL, 0);
	for (uint64_t i = 0; rank && i < CALLS; i++)
		EQUAL(answers[i], i);
	meet_with_progress(&node, !rank);
	team_close(&node);
}

NET_TEST_EACH(a_receive_from_one_address_gets_what_the_server_sent_from_another, placements)
{
	fi_addr_t addrs[2];
	struct node node = open_pair(addrs);

	if (rank) {
		await_arrival(&node, ANY, 1);
		recv_pattern(&node, addrs[1], 100, 1);
	} else {
		send_pattern(&node, addrs[0], 100, 1);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

NET_TEST_EACH(two_addresses_of_a_server_may_pass_to_two_successors, placements)
{
	fi_addr_t addrs[2];
	struct node node = open_pair(addrs), second;

	for (int i = 0; i < 2; i++)
		(rank ? send_pattern : recv_pattern)(&node, rank ? addrs[i] : ANY, 100, 1);
	meet_with_progress(&node, !rank);
	if (rank) {
		while (is_connected_to(&node, addrs[0]))
			progress(&node);
		barrier();
		for (uint64_t i = 0; i < 2; i++)
			send_pattern(&node, addrs[i], 100, i);
	} else {
		node_close(&node);
		node = open_server(FIRST);
		second = open_server(SECOND);
		barrier();
		recv_pattern(&node, ANY, 100, 0);
		recv_pattern(&second, ANY, 100, 1);
		node_close(&second);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

/* The server calls first, so the client's only entry for it is an alias. */
TCP_NET_TEST(a_send_that_finds_an_aliased_server_gone_fails_cleanly)
{
	static const char payload[64];
	struct completion comp;
	struct node node;
	fi_addr_t server;
	ssize_t ret;

	build("01");
	node = rank ? node_open(&by_port) : open_server("0.0.0.0");
	barrier();
	if (!rank) {
		send_pattern(&node, insert_rank(&node, 1), 100, 1);
		recv_pattern(&node, ANY, 100, 2);
		barrier();
		node_close(&node);
		barrier();
		return;
	}
	recv_pattern(&node, ANY, 100, 1);
	server = insert(&node, SECOND);
	send_pattern(&node, server, 100, 2);
	/* With no credits left, each further send polls. */
	while (!(ret = fi_tinject(node.ep, payload, sizeof(payload), server, 3)))
		;
	EQUAL(ret, -FI_EAGAIN);
	barrier();
	barrier();
	for (int i = 0; i < 100; i++) {
		ret = fi_tinject(node.ep, payload, sizeof(payload), server, 3);
		CHECK(!ret || ret == -FI_EAGAIN);
	}
	while (is_connected_to(&node, server))
		progress(&node);
	POST(&node, fi_tsend(node.ep, NULL, 0, NULL, server, 4, &node));
	do
		comp = next_completion(&node);
	while (comp.entry.op_context != &node);
	EQUAL(comp.entry.err, FI_ECONNREFUSED);
	node_close(&node);
}

NET_TEST(a_server_on_every_address_shares_its_port_with_no_other)
{
	const struct setup ipv6 = { .addr_format = FI_SOCKADDR_IN6,
				    .node = "::1",
				    .service = "7001" };
	struct node first, second;
	struct fid_ep *ep;

	testbed_team("0");
	first = open_server("0.0.0.0");
	second = node_open(&ipv6);
	((struct sockaddr_in6 *)second.info->src_addr)->sin6_port = htons(7000);
	EQUAL(fi_endpoint(second.domain, second.info, &ep, NULL), -FI_EADDRINUSE);
	node_close(&second);
	node_close(&first);
}

static const char *const server_placements[] = { "000", "001", NULL };

/* Ranks 0 and 1 are the servers. Rank 2 calls both, and they call each other. */
NET_TEST_EACH(servers_share_a_port_number_on_addresses_of_their_own, server_placements)
{
	fi_addr_t servers[2];
	struct node node;

	build(variant);
	node = rank == 2 ? node_open(&by_port) : open_server(rank ? SECOND : FIRST);
	servers[0] = insert(&node, FIRST);
	servers[1] = insert(&node, SECOND);
	barrier();
	if (rank == 2) {
		for (uint64_t i = 0; i < 2; i++)
			OK(fi_tinject(node.ep, NULL, 0, servers[i], i));
		for (uint64_t i = 0; i < 2; i++)
			recv_pattern(&node, servers[i], 100, i);
	} else {
		recv_pattern(&node, ANY, 0, (uint64_t)rank);
		send_pattern(&node, insert_rank(&node, 2), 100, (uint64_t)rank);
		exchange(&node, servers[!rank]);
	}
	barrier();
	EXPECT_QUIET(&node);
	team_close(&node);
}

NET_TEST_EACH(a_server_takes_no_call_for_an_address_that_it_has_not_bound, placements)
{
	struct node node;

	build(variant);
	node = rank ? node_open(&by_port) : open_server(FIRST);
	barrier();
	if (rank) {
		OK(fi_send(node.ep, NULL, 0, NULL, insert(&node, SECOND), &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
	}
	team_close(&node);
}
