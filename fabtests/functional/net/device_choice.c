/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice between tcp and udp, behind firewalls and when descriptors are short. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/tcp.h"
#include "common/testbed.h"

/* With the timeout off, no connection can come from waiting for it. */
static void disable_timeout(void)
{
	setenv("FI_WEFT_TIMEOUT_MS", "0", 1);
}

static void talk_over(const struct node *node, const char *device)
{
	flow_both(node, !rank, 50);
	CHECK(uses_device(node, !rank, device));
}

TCP_NET_TEST(a_site_that_passes_only_tcp_waits_for_no_datagram)
{
	struct node node;

	disable_timeout();
	node = testbed_open("01", NULL);
	if (!rank)
		testbed_drop_udp("");
	barrier();
	talk_over(&node, "tcp");
	EQUAL(testbed_dropped(), 0);
	team_close(&node);
}

TCP_NET_TEST(datagram_endpoints_prefer_udp)
{
	struct node node = testbed_open("01", &(struct setup){ .type = FI_EP_DGRAM });

	for (int from = 0; from < 2; from++)
		(rank == from ? send_pattern : recv_pattern)(&node, !rank, 8, 1);
	CHECK(uses_device(&node, !rank, "udp"));
	team_close(&node);
}

static const char *const rules_against_tcp[] = {
	"meta l4proto tcp drop", "meta l4proto tcp reject with tcp reset",
	"meta l4proto tcp reject", "meta l4proto tcp reject with icmpx admin-prohibited", NULL
};

TCP_NET_TEST_EACH(a_site_that_passes_only_udp_needs_no_setting, rules_against_tcp)
{
	struct node node;

	without_device("tcp");
	disable_timeout();
	node = testbed_open("01", NULL);
	testbed_add_rule(rank, "input", variant);
	barrier();
	talk_over(&node, "udp");
	team_close(&node);
}

TCP_NET_TEST(only_the_first_peers_wait_for_tcp_at_a_site_that_drops_it)
{
	enum { FIRST = 2 };
	struct node node;

	without_device("tcp");
	node = testbed_open("011111", NULL);
	if (rank) {
		recv_pattern(&node, ANY, 8, 1);
		team_close(&node);
		return;
	}
	testbed_drop_any("meta l4proto tcp");
	for (int other = 1; other < team_size; other++) {
		const uint64_t dropped = testbed_dropped();

		send_pattern(&node, other, 8, 1);
		CHECK(uses_device(&node, other, "udp"));
		EQUAL(testbed_dropped() > dropped, other <= FIRST);
	}
	team_close(&node);
}

static const char *const walls[] = { "drops both", "drops TCP and rejects UDP",
				     "rejects TCP and drops UDP", NULL };

TCP_NET_TEST_EACH(the_error_names_the_ports_if_neither_protocol_passes, walls)
{
	struct completion comp;
	struct node node;
	const char *log;
	char port[48];

	without_device("tcp");
	/* Long enough to try TCP on both IP families, and then UDP. */
	setenv("FI_WEFT_TIMEOUT_MS", "2000", 1);
	node = testbed_open("01", NULL);
	if (rank) {
		team_close(&node);
		return;
	}
	if (variant_has("rejects"))
		testbed_add_rule(1, "input",
				 variant_has("rejects UDP") ?
					 "meta l4proto udp reject" :
					 "meta l4proto tcp reject with tcp reset");
	testbed_add_rule(1, "input", "meta l4proto { tcp, udp } drop");
	start_capture();
	OK(fi_tsend(node.ep, NULL, 0, NULL, 1, 1, &node));
	comp = next_completion(&node);
	log = stop_capture();
	EQUAL(comp.entry.err, variant_has("rejects") ? FI_ECONNREFUSED : FI_ETIMEDOUT);
	check_error_names_peer(&node, &comp, 1);
	for (int i = 0; i < 2; i++) {
		snprintf(port, sizeof(port), "%s to " NET4 "2:%u:", i ? "UDP" : "TCP",
			 ntohs(endpoint_address(1, 1).sin_port));
		CHECK(strstr(log, port));
	}
	team_close(&node);
}

static const char *const device_pairs[] = { "udp, active", "udp, passive", "tcp, active",
					    "tcp, passive", NULL };

/* Rank 1 allows only the variant's device, which rank 0 would not choose by itself. */
TCP_NET_TEST_EACH(peers_use_the_one_device_that_both_allow, device_pairs)
{
	const char *device = variant_has("udp") ? "udp" : "tcp";
	struct node node;

	disable_timeout();
	testbed_team("01");
	setenv("FI_WEFT_DEVICES", rank ? device : variant_has("udp") ? "tcp,udp" : "udp,tcp", 1);
	node = team_join(NULL);
	if (rank == variant_has("active"))
		send_pattern(&node, !rank, 8, 1);
	else
		recv_pattern(&node, ANY, 8, 1);
	talk_over(&node, device);
	team_close(&node);
}

static const char *const strangers[] = { "is silent",
					 "hangs up",
					 "speaks another protocol",
					 "is silent, native address",
					 "speaks another protocol, native address",
					 NULL };

TCP_NET_TEST_EACH(a_named_port_is_reached_by_udp_if_a_program_on_its_tcp_port, strangers)
{
	static const char banner[] = "220 this is not the server that you are looking for\r\n";
	struct node node;
	int listener = -1;

	without_device("tcp");
	testbed_team("01");
	if (rank)
		listener = tcp_listen_at(1, testbed_address(1, 7000));
	node = team_join(&(struct setup){ .addr_format = variant_has("native") ? FI_FORMAT_UNSPEC :
										 FI_SOCKADDR_IN,
					  .service = rank ? "7000" : NULL });
	if (!rank) {
		send_pattern(&node, 1, 8, 1);
		CHECK(uses_device(&node, 1, "udp"));
		board->words[0] = true;
		team_close(&node);
		return;
	}
	for (OK(fcntl(listener, F_SETFL, O_NONBLOCK)); !board->words[0]; nap(1e-3)) {
		const int fd = variant_has("silent") ? -1 :
						       accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd >= 0 && variant_has("speaks"))
			send(fd, banner, strlen(banner), MSG_NOSIGNAL);
		if (fd >= 0)
			close(fd);
	}
	recv_pattern(&node, ANY, 8, 1);
	team_close(&node);
}

static const char *const directions[] = { "accepting", "connecting", "both at once", NULL };

enum { FD_LIMIT = 64, FIRST_PEER = 2, PEERS = TEAM_MAX - FIRST_PEER };

/* Rank 1 opens the endpoints, and publishes their names as if they were further ranks. */
static void act_as_peers(const struct node *node)
{
	struct node peers[PEERS];

	for (int i = 0; i < PEERS; i++) {
		peers[i] = node_view(node, node_add_ep(node), node->cq);
		OK(fi_getname(&peers[i].ep->fid, board->names[FIRST_PEER + i],
			      &(size_t){ NAME_BYTES }));
	}
	meet(0);
	meet(0);
	for (int i = 0; i < PEERS && !variant_has("connecting"); i++)
		POST(node, fi_tinject(peers[i].ep, NULL, 0, 0, 1));
	for (int i = 0; i < PEERS && !variant_has("accepting"); i++)
		recv_pattern(&peers[i], 0, 0, 1);
	meet_with_progress(node, 0);
	meet(0);
	for (int i = 0; i < PEERS; i++)
		OK(fi_close(&peers[i].ep->fid));
}

static void reach_peers_within_limit(const struct node *node)
{
	int over_tcp = 0;

	limit_descriptors(FD_LIMIT);
	meet(1);
	for (int peer = FIRST_PEER; peer < TEAM_MAX; peer++)
		EQUAL(insert_rank(node, peer), peer);
	meet(1);
	for (int peer = FIRST_PEER; peer < TEAM_MAX && !variant_has("accepting"); peer++)
		POST(node, fi_tinject(node->ep, NULL, 0, peer, 1));
	for (int peer = FIRST_PEER; peer < TEAM_MAX && !variant_has("connecting"); peer++)
		recv_pattern(node, peer, 0, 1);
	meet_with_progress(node, 1);
	for (int peer = FIRST_PEER; peer < TEAM_MAX; peer++)
		over_tcp += uses_device(node, peer, "tcp");
	CHECK(over_tcp > 0);
	AWAIT_AT_MOST(count_descriptors, FD_LIMIT - FD_LIMIT / 8);
	meet(1);
}

TCP_NET_TEST_EACH(more_peers_than_descriptors_are_reached_and_leave_the_program_some, directions)
{
	struct node node;

	without_device("tcp");
	require_descriptors(32 * (size_t)PEERS);
	node = testbed_open("01", NULL);
	(rank ? act_as_peers : reach_peers_within_limit)(&node);
	team_close(&node);
}
