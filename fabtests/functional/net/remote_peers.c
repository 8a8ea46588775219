/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers on other hosts, over a network that works. */
#include <errno.h>
#include <pthread.h>
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>

#include "common/flow.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

/* A placement in which rank 0 has one peer on its own host, and one on another. */
#define NEAR_AND_FAR "001"
enum { NEAR = 1, FAR = 2 };

enum { TURNS = 60 };

static fi_addr_t sender_of(uint64_t turn)
{
	return next_random(&turn) % 2 ? NEAR : FAR;
}

/* Ranks 1 and 2 send in a random order. Each message has been delivered before the next is sent. */
static void send_in_turns(const struct node *node)
{
	for (uint64_t turn = 0; turn < TURNS; turn++) {
		if (sender_of(turn) == (fi_addr_t)rank) {
			OK(tsend_flags(node, &turn, sizeof(turn), 0, 1, NULL,
				       FI_DELIVERY_COMPLETE));
			EXPECT(node, NULL, 0);
		}
		meet(NEAR + FAR - rank);
	}
}

static void post_for_turns(const struct node *node, uint64_t *turns)
{
	for (uint64_t turn = 0; turn < TURNS; turn++)
		OK(fi_trecv(node->ep, &turns[turn], sizeof(*turns), NULL,
			    turn % 3 ? ANY : sender_of(turn), 1, 0, &turns[turn]));
}

static const char *const timings[] = { "posted", "unexpected", NULL };

NET_TEST_EACH(local_and_remote_messages_meet_in_one_matcher_in_order, timings)
{
	struct node node = testbed_open(NEAR_AND_FAR, NULL);
	uint64_t turns[TURNS] = { 0 };

	if (!rank && variant_has("posted"))
		post_for_turns(&node, turns);
	barrier();
	if (rank) {
		send_in_turns(&node);
		meet(0);
		team_close(&node);
		return;
	}
	meet_with_progress(&node, NEAR);
	meet_with_progress(&node, FAR);
	if (variant_has("unexpected"))
		post_for_turns(&node, turns);
	for (uint64_t turn = 0; turn < TURNS; turn++) {
		EQUAL(EXPECT(&node, &turns[turn], 0).source, sender_of(turn));
		EQUAL(turns[turn], turn);
	}
	CHECK(uses_device(&node, NEAR, "shm") && uses_device(&node, FAR, far_device()));
	team_close(&node);
}

static void *poll_until_both_are_done(void *node)
{
	while (board->words[0] < 2)
		progress(node);
	return NULL;
}

/* Does @count fetch-and-adds on rank 0's counter, and returns the sum of the values fetched. */
static uint64_t fetch_and_add(const struct node *node, size_t count)
{
	enum { WINDOW = 50 };
	const uint64_t one = 1;
	uint64_t fetched[WINDOW], sum = 0;

	for (size_t i = 0; i < count + WINDOW; i++) {
		uint64_t *value = &fetched[i % WINDOW];

		if (i >= WINDOW) {
			EXPECT(node, value, 0);
			sum += *value;
		}
		if (i < count)
			POST(node, fi_fetch_atomic(node->ep, &one, 1, NULL, value, NULL, 0, 0, 1,
						   FI_UINT64, FI_SUM, value));
	}
	return sum;
}

NET_TEST(atomics_are_atomic_between_local_and_remote_peers_and_the_processor)
{
	const size_t count = 3000;
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct node node = testbed_open(NEAR_AND_FAR, &setup);
	_Atomic uint64_t counter = 0;
	uint64_t own = 0, sum = 0;
	struct fid_mr *mr;
	pthread_t thread;

	OK(fi_mr_reg(node.domain, &counter, sizeof(counter), REMOTE, 0, 1, 0, &mr, NULL));
	barrier();
	if (rank) {
		board->words[1] += fetch_and_add(&node, count);
		CHECK(uses_device(&node, 0, rank == NEAR ? "shm" : far_device()));
		board->words[0]++;
	} else {
		OK(pthread_create(&thread, NULL, poll_until_both_are_done, &node));
		for (; board->words[0] < 2; own++)
			sum += counter++;
		OK(pthread_join(thread, NULL));
		EQUAL(counter, own + 2 * count);
		EQUAL(sum + board->words[1], (__uint128_t)counter * (counter - 1) / 2);
	}
	OK(fi_close(&mr->fid));
	team_close(&node);
}

static const char *const spellings[] = { "IPv4 native", "IPv4 sockaddr", "IPv4 text",
					 "IPv6 native", "IPv6 sockaddr", "IPv6 text",
					 NULL };

NET_TEST_EACH(every_address_format_reaches_another_host_over_either_ip, spellings)
{
	const bool six = variant_has("IPv6");
	struct setup setup = { .addr_format = FI_ADDR_WEFT, .node = six ? "::" : NULL };
	struct node node;

	if (variant_has("sockaddr"))
		setup = (struct setup){ .addr_format = six ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN };
	if (variant_has("text"))
		setup.addr_format = FI_ADDR_STR;
	node = testbed_open("01", &setup);
	if (!rank) {
		testbed_add_counter("four", "meta protocol ip");
		testbed_add_counter("six", "meta protocol ip6");
	}
	barrier();
	send_pattern(&node, !rank, 100, 1);
	EQUAL(await_arrival(&node, ANY, 1).source, !rank);
	flow_both(&node, !rank, 100);
	CHECK(testbed_read_counter(six ? "six" : "four") > 0);
	EQUAL(testbed_read_counter(six ? "four" : "six"), 0);
	team_close(&node);
}

NET_TEST(a_host_is_reached_at_any_of_its_addresses)
{
	static const char *const addresses[] = { NET4 "102", NET4 "2" };
	struct node node;

	testbed_team("001");
	if (rank == 2)
		testbed_run(1, "ip address add " NET4 "102/24 dev eth0");
	node = node_open(&(struct setup){ .service = rank == 2 ? "7000" : NULL });
	barrier();
	if (rank == 2) {
		recv_pattern(&node, ANY, MIB, 0);
		recv_pattern(&node, ANY, MIB, 1);
	} else {
		fi_addr_t server;

		EQUAL(fi_av_insertsvc(node.av, addresses[rank], "7000", &server, 0, NULL), 1);
		send_pattern(&node, server, MIB, (uint64_t)rank);
	}
	team_close(&node);
}

NET_TEST(neighbours_use_the_network_if_one_of_them_allows_nothing_else)
{
	/* AF_XDP carries nothing within a host. */
	const char *device = far_device_is("xdp") ? "udp" : far_device();

	testbed_team("00");
	for (int first = 0; first < 2; first++) {
		struct node node;

		if (rank)
			setenv("FI_WEFT_DEVICES", device, 1);
		node = team_join(NULL);
		(rank == first ? send_pattern : recv_pattern)(&node, rank == first ? !rank : ANY,
							      MIB, 1);
		CHECK(uses_device(&node, !rank, device));
		team_close(&node);
	}
}

static void expect_failure(const struct node *node, const char *ip, int error)
{
	struct completion comp;
	fi_addr_t addr;

	EQUAL(fi_av_insertsvc(node->av, ip, "7000", &addr, 0, NULL), 1);
	OK(fi_send(node->ep, NULL, 0, NULL, addr, &addr));
	comp = EXPECT(node, &addr, error);
	check_error_names_peer(node, &comp, addr);
}

NET_TEST(an_address_that_leads_nowhere_is_named_with_the_reason)
{
	struct node node;

	/* With the timeout off, none of these errors can come from waiting. */
	setenv("FI_WEFT_TIMEOUT_MS", "0", 1);
	node = testbed_open("01", NULL);
	if (!rank) {
		expect_failure(&node, NET4 "2", FI_ECONNREFUSED);
		expect_failure(&node, "198.51.100.1", FI_EHOSTUNREACH);
		expect_failure(&node, NET6 "2",
			       far_device_is("tcp") ? FI_ECONNREFUSED : EAFNOSUPPORT);
	}
	barrier();
	exchange(&node, !rank);
	team_close(&node);
}

NET_TEST(another_user_on_another_host_is_refused)
{
	struct node node;
	struct completion comp;

	if (!can_become_nobody())
		test_skip("only root can become another user");
	testbed_team("01");
	if (rank)
		become_nobody();
	node = team_join(NULL);
	OK(fi_send(node.ep, NULL, 0, NULL, !rank, &node));
	comp = EXPECT(&node, &node, FI_EACCES);
	check_error_names_peer(&node, &comp, !rank);
	team_close(&node);
}

static const char *const connect_variants[] = { "native", "sockaddr", "native, lossy", NULL };

NET_TEST_EACH(two_hosts_that_connect_to_each_other_at_once_lose_nothing, connect_variants)
{
	const struct setup setup = { .addr_format = variant_has("sockaddr") ? FI_SOCKADDR_IN : 0 };
	const uint64_t rounds = variant_has("lossy") ? 10 : 60;
	uint64_t random = 1 + (uint64_t)rank;

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	testbed_team("01");
	if (!rank && variant_has("lossy"))
		testbed_add_loss(10);
	for (uint64_t round = 1; round <= rounds; round++) {
		struct node node = team_join(&setup);
		double start;

		/*
		 * Spin, since barrier() sleeps and would let one connection request arrive before
		 * the other is sent.
		 */
		for (board->words[0]++; board->words[0] < 2 * round;)
			continue;
		start = seconds() + (double)(next_random(&random) % 30) * 1e-6;
		while (seconds() < start)
			continue;
		for (uint64_t i = 0; i < 3; i++)
			OK(fi_tinject(node.ep, NULL, 0, !rank, i));
		for (uint64_t i = 0; i < 3; i++) {
			OK(fi_trecv(node.ep, NULL, 0, NULL, !rank, 0, UINT64_MAX, NULL));
			EQUAL(EXPECT(&node, NULL, 0).entry.tag, i);
		}
		meet_with_progress(&node, !rank);
		team_close(&node);
	}
}

static const char *const networks[] = { "clean", "lost at first", NULL };

NET_TEST_EACH(a_burst_arrives_though_its_sender_never_calls_again, networks)
{
	enum { BURST = 200 };
	struct node node = testbed_open("01", NULL);

	exchange(&node, !rank);
	barrier();
	if (rank) {
		if (variant_has("lost"))
			testbed_drop("");
		for (uint64_t i = 0; i < BURST; i++)
			POST(&node, fi_tinject(node.ep, NULL, 0, 0, i));
		CHECK(!variant_has("lost") || testbed_dropped() > 0);
		testbed_clear_faults();
	}
	for (uint64_t i = 0; !rank && i < BURST; i++)
		recv_pattern(&node, 1, 0, i);
	team_close(&node);
}

static const char *const wait_methods[] = { "sread", "poll", NULL };

NET_TEST_EACH(a_remote_message_wakes_a_sleeper, wait_methods)
{
	static const size_t lens[] = { 8, 5000, MIB };
	struct node node = testbed_open("01", &(struct setup){ .cq.wait_obj = FI_WAIT_FD });

	for (uint64_t i = 0; i < 2 * COUNT(lens); i++) {
		const size_t len = lens[i % COUNT(lens)];
		uint8_t *buf = pattern(len, ~i);

		meet(!rank);
		if (rank) {
			/*
			 * Send both before and after the sleeping rank's service thread has checked
			 * the endpoint.
			 */
			nap(i % 2 ? 0.1 : 0.005);
			send_pattern(&node, 0, len, i);
		} else {
			OK(fi_trecv(node.ep, buf, len, NULL, ANY, i, 0, buf));
			(variant_has("poll") ? sleep_in_poll : sleep_in_sread)(&node, buf);
			CHECK(has_pattern(buf, len, i));
		}
		free(buf);
	}
	team_close(&node);
}

static const char *const idle_modes[] = { "blocked", "away", NULL };

NET_TEST_EACH(an_idle_process_with_remote_peers_uses_under_two_percent_of_a_core, idle_modes)
{
	struct node node;
	struct fi_cq_tagged_entry entry;

	/* The test measures CPU use. */
	run_alone();
	node = testbed_open("01122", &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	for (int other = 1; other < team_size; other++) {
		if (!rank || rank == other)
			exchange(&node, rank ? 0 : (fi_addr_t)other);
	}
	if (!rank) {
		const double start = seconds(), used = processor_seconds();

		if (variant_has("blocked"))
			EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 1500), -FI_EAGAIN);
		else
			nap(1.5);
		CHECK(processor_seconds() - used < (seconds() - start) / 50);
	}
	team_close(&node);
}

UDP_NET_TEST(descriptors_do_not_grow_with_remote_peers)
{
	enum { PEERS = 60 };
	struct node node = testbed_open("01", NULL);
	struct fid_ep *eps[PEERS];
	size_t fds;

	exchange(&node, !rank);
	fds = count_descriptors();
	barrier();
	for (uint64_t i = 0; i < PEERS; i++) {
		if (rank) {
			eps[i] = node_add_ep(&node);
			OK(fi_tinject(eps[i], NULL, 0, 0, i));
		} else {
			recv_pattern(&node, ANY, 0, i);
		}
	}
	if (!rank)
		AWAIT_AT_MOST(count_descriptors, fds);
	meet_with_progress(&node, !rank);
	for (size_t i = 0; rank && i < PEERS; i++)
		OK(fi_close(&eps[i]->fid));
	team_close(&node);
}
