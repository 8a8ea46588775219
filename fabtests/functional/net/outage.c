/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts and remote processes that fall silent, die, or are replaced. */
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/region.h"
#include "common/testbed.h"

/* Exchanges messages, and waits until the peer has acknowledged all that we have sent. */
static void exchange_and_await_ack(const struct node *node, fi_addr_t peer)
{
	exchange(node, peer);
	OK(tsend_flags(node, NULL, 0, peer, 9, NULL, FI_TRANSMIT_COMPLETE));
	EXPECT(node, NULL, 0);
}

static const char *const partitions[] = { "both ways", "one way", "before the first connect",
					  NULL };

NET_TEST_EACH(a_partition_that_heals_costs_no_message, partitions)
{
	struct node node = testbed_open("01", NULL);
	const bool early = variant_has("before");
	struct flow *flow;

	if (!rank && early)
		testbed_isolate(1);
	barrier();
	if (rank) {
		flow_follow(&node, 0);
		team_close(&node);
		return;
	}
	flow = flow_open(&node, 1);
	if (!early) {
		flow_run(flow, 100);
		testbed_drop(variant_has("one way") ? "iifname port1" : "");
	}
	flow_run_for(flow, 0.7);
	CHECK(testbed_dropped() > 0);
	testbed_clear_faults();
	flow_run(flow, 200);
	flow_close(flow);
	team_close(&node);
}

/* Posts one operation of each kind that needs an answer from rank 1, and returns how many. */
static int post_everything(const struct side *side)
{
	const struct node *node = &side->node;
	uint8_t *own = side->own.bytes;

	POST(node, trecv_flags(node, NULL, 0, 1, 1, own, 0));
	POST(node, tsend_flags(node, own, 8, 1, 2, own + 1, FI_TRANSMIT_COMPLETE));
	POST(node, tsend_flags(node, own, 8, 1, 2, own + 2, FI_DELIVERY_COMPLETE));
	POST(node, tsend_flags(node, own, MIB, 1, 2, own + 3, 0));
	POST(node, write_flags(side, 0, MIB, side->peer, own + 4, 0));
	POST(node, read_flags(side, MIB, MIB, side->peer, own + 5, 0));
	POST(node, fi_fetch_atomic(node->ep, own, 1, NULL, own + MIB, NULL, 1, side->peer.addr,
				   side->peer.key, FI_UINT64, FI_SUM, own + 6));
	return 7;
}

static void expect_all_to_fail(const struct side *side, int count, int error)
{
	uint64_t seen = 0;

	for (int i = 0; i < count; i++) {
		const struct completion comp = next_completion(&side->node);
		const size_t index = (uintptr_t)comp.entry.op_context - (uintptr_t)side->own.bytes;

		EQUAL(comp.entry.err, error);
		check_error_names_peer(&side->node, &comp, 1);
		CHECK(index < (size_t)count && !(seen >> index & 1));
		seen |= 1ULL << index;
	}
}

/* Rank 1 falls silent, while rank 2, on a third host, must be unaffected. */
static void time_out_after(void (*silence)(int))
{
	const struct setup setup =
		with_mr_mode("", (struct setup){ .node = variant_has("IPv6") ? "::" : NULL });
	struct side side;
	struct node node;
	double start;
	int count;

	shorten_timeout();
	node = testbed_open("012", &setup);
	if (rank == 2) {
		/* These directed receives would fail if the connection broke, even for a moment. */
		recv_pattern(&node, 0, MIB, 1);
		recv_pattern(&node, 0, MIB, 2);
		node_close(&node);
		return;
	}
	side = side_on(node, 2 * MIB);
	start = seconds();
	meet_with_progress(&node, !rank);
	exchange_and_await_ack(&node, side.other);
	meet_with_progress(&node, !rank);
	if (rank)
		pause();
	silence(1);
	count = post_everything(&side);
	send_pattern(&node, 2, MIB, 1);
	expect_all_to_fail(&side, count, FI_ETIMEDOUT);
	CHECK(seconds() - start >= SHORT_TIMEOUT);
	send_pattern(&node, 2, MIB, 2);
	EXPECT_QUIET(&node);
	team_kill(1);
	side_close(&side);
}

static const char *const families[] = { "IPv4", "IPv6", NULL };

NET_TEST_EACH(a_silent_host_fails_its_operations_after_the_timeout_and_no_others, families)
{
	time_out_after(testbed_isolate);
}

/* Over tcp, the kernel answers for a stopped process. */
UDP_NET_TEST(a_stopped_process_times_out_over_datagrams)
{
	time_out_after(team_stop);
}

NET_TEST(a_host_that_was_given_up_is_reached_again_when_it_returns)
{
	struct node node;

	shorten_timeout();
	node = testbed_open("01", NULL);
	exchange_and_await_ack(&node, !rank);
	OK(fi_trecv(node.ep, NULL, 0, NULL, !rank, 1, 0, &node));
	meet_with_progress(&node, !rank);
	if (!rank)
		testbed_drop("");
	EXPECT(&node, &node, FI_ETIMEDOUT);
	barrier();
	if (!rank)
		testbed_clear_faults();
	barrier();
	flow_both(&node, !rank, 100);
	team_close(&node);
}

NET_TEST(completed_sends_that_never_arrived_give_one_error)
{
	struct node node;
	struct completion comp;

	shorten_timeout();
	node = testbed_open("01", NULL);
	exchange_and_await_ack(&node, !rank);
	barrier();
	if (!rank) {
		testbed_drop("");
		send_pattern(&node, 1, 8, 1);
		send_pattern(&node, 1, 8, 2);
		comp = EXPECT(&node, NULL, FI_ETIMEDOUT);
		check_error_names_peer(&node, &comp, 1);
		EXPECT_QUIET(&node);
	}
	team_close(&node);
}

NET_TEST(an_address_that_no_host_has_fails_after_the_timeout)
{
	struct node node;
	struct completion comp;
	fi_addr_t addr;
	double start;

	shorten_timeout();
	node = testbed_open("0", NULL);
	/*
	 * With fast retries, ARP gives up and reports the host unreachable well within weft's
	 * timeout.
	 */
	testbed_run(0, "ip ntable change name arp_cache dev eth0 retrans 50");
	EQUAL(fi_av_insertsvc(node.av, NET4 "99", "7000", &addr, 0, NULL), 1);
	start = seconds();
	OK(fi_send(node.ep, NULL, 0, NULL, addr, &addr));
	comp = EXPECT(&node, &addr, FI_EHOSTUNREACH);
	CHECK(seconds() - start >= SHORT_TIMEOUT);
	check_error_names_peer(&node, &comp, addr);
	node_close(&node);
}

NET_TEST(a_rank_that_computes_for_longer_than_the_timeout_is_not_given_up)
{
	struct node node;

	shorten_timeout();
	node = testbed_open("01", NULL);
	exchange(&node, !rank);
	if (rank) {
		for (const double end = seconds() + 2.5 * SHORT_TIMEOUT; seconds() < end;)
			continue;
	}
	(rank ? recv_pattern : send_pattern)(&node, !rank, MIB, 1);
	team_close(&node);
}

NET_TEST(a_job_that_is_suspended_for_longer_than_the_timeout_goes_on)
{
	struct node node;
	struct flow *flow;

	shorten_timeout();
	node = testbed_open("001", NULL);
	if (rank == 1) {
		flow = flow_open(&node, 2);
		flow_run(flow, 100);
		for (board->words[0] = true; board->words[0];)
			flow_run(flow, 1);
		flow_run(flow, 200);
		flow_close(flow);
	} else if (rank == 2) {
		flow_follow(&node, 1);
	} else {
		while (!board->words[0])
			nap(1e-3);
		team_stop(1);
		team_stop(2);
		nap(1.5 * SHORT_TIMEOUT);
		/*
		 * The first rank to resume finds that its peer has been silent for longer than the
		 * timeout.
		 */
		team_resume(1);
		nap(0.1 * SHORT_TIMEOUT);
		team_resume(2);
		board->words[0] = false;
	}
	team_close(&node);
}

static const char *const deaths[] = { "idle", "idle, IPv6", "busy", "busy, IPv6", NULL };

NET_TEST_EACH(a_killed_remote_process_is_noticed_within_a_second, deaths)
{
	const struct setup setup =
		with_mr_mode("", (struct setup){ .node = variant_has("IPv6") ? "::" : NULL });
	struct side side;
	const struct node *node = &side.node;
	int count = 1;
	double start;

	/* Each death must be noticed within a second. */
	run_alone();
	side = side_on(testbed_open("01", &setup), 32 * MIB);
	exchange(node, side.other);
	if (rank && variant_has("idle"))
		pause();
	/* In the busy variants, rank 1 dies when the first bytes of a long write have arrived. */
	while (rank && !side.shared.bytes[0])
		progress(node);
	if (rank)
		perish();

	POST(node, trecv_flags(node, NULL, 0, 1, 1, side.own.bytes, 0));
	if (variant_has("busy")) {
		side.own.bytes[0] = 1;
		team_stop(1);
		POST(node, write_flags(&side, 0, 32 * MIB, side.peer, side.own.bytes + count++, 0));
		POST(node, read_flags(&side, MIB, MIB, side.peer, side.own.bytes + count++, 0));
		team_resume(1);
		team_reap(1);
	} else {
		EXPECT_QUIET(node);
		team_kill(1);
	}
	start = seconds();
	expect_all_to_fail(&side, count, FI_ECONNRESET);
	CHECK(seconds() - start < 1);
	side_close(&side);
}

static const char *const networks[] = { "IPv4", "IPv6", "no ICMP", NULL };

/*
 * This does not hold over udp: Linux sends one host only about six ICMP errors at once, and these
 * 48 connections would need one each.
 */
TCP_NET_TEST_EACH(every_rank_of_a_host_notices_every_death_on_another_within_a_second, networks)
{
	enum { LIVING = 12, DYING = 4 };
	const struct setup setup = { .node = variant_has("IPv6") ? "::" : NULL };
	struct node node;
	double start;

	/* Each death must be noticed within a second. */
	run_alone();
	node = testbed_open("0000000000001111", &setup);
	if (!rank && variant_has("no ICMP"))
		testbed_drop_any("meta l4proto icmp");
	for (int other = 0; other < team_size; other++) {
		if ((other < LIVING) != (rank < LIVING))
			exchange(&node, other);
	}
	for (int other = LIVING; rank < LIVING && other < team_size; other++)
		OK(fi_trecv(node.ep, NULL, 0, NULL, other, 1, 0, &node));
	barrier();
	if (rank >= LIVING)
		pause();
	for (int other = LIVING; !rank && other < team_size; other++)
		team_kill(other);
	for (int other = 1; other < LIVING; other++) {
		if (!rank || rank == other)
			meet(rank ? 0 : other);
	}
	start = seconds();
	for (int i = 0; i < DYING; i++)
		EXPECT(&node, &node, FI_ECONNRESET);
	CHECK(seconds() - start < 1);
	node_close(&node);
}

NET_TEST(a_remote_close_is_distinguished_from_a_death)
{
	struct node node = testbed_open("01", NULL);
	struct completion comp;

	exchange(&node, !rank);
	if (rank) {
		await_arrival(&node, 0, 1);
	} else {
		OK(tsend_flags(&node, NULL, 0, 1, 1, &node, FI_MATCH_COMPLETE));
		comp = EXPECT(&node, &node, FI_ESHUTDOWN);
		check_error_names_peer(&node, &comp, 1);
	}
	node_close(&node);
}

UDP_NET_TEST(a_close_is_orderly_even_if_nothing_came_after_the_hello)
{
	struct node node = testbed_open("01", NULL);

	if (!rank) {
		/* Drop all of rank 0's datagrams but HELLO. */
		testbed_drop_udp("iifname port0 @th,72,8 != 1");
		OK(tsend_flags(&node, NULL, 0, 1, 1, &node, FI_MATCH_COMPLETE));
		send_pattern(&node, 1, 0, 2);
		meet(1);
		team_reap(1);
		CHECK(testbed_dropped() > 0);
		testbed_clear_faults();
		EXPECT(&node, &node, FI_ESHUTDOWN);
	} else {
		meet(0);
	}
	node_close(&node);
}

/* Ranks 0 and 2 call this. Rank 2 must get this message, and none that was meant for rank 1. */
static void exchange_with_successor(const struct node *node, fi_addr_t successor)
{
	if (rank) {
		OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
		EQUAL(EXPECT(node, NULL, 0).entry.tag, 3);
		send_pattern(node, insert_rank(node, 0), 8, 4);
	} else {
		send_pattern(node, successor, 0, 3);
		recv_pattern(node, successor, 8, 4);
	}
	meet(2 - rank);
}

/*
 * Rank 2 takes over the IP address and port of rank 1, on the same host or from another. The switch
 * forwards nothing meanwhile, so rank 0 first learns of the change from rank 2.
 */
static void replace_server(bool same_host, uint32_t format, bool connected)
{
	struct node node;
	struct completion comp;

	testbed_team(same_host ? "011" : "012");
	if (rank == 2)
		meet(0);
	node = node_open(&(struct setup){ .addr_format = format, .service = rank ? "7000" : NULL });
	meet(rank ? 0 : 1);
	if (rank == 1)
		pause();
	if (rank == 2) {
		exchange_with_successor(&node, 0);
		node_close(&node);
		return;
	}

	EQUAL(insert_rank(&node, 1), 0);
	if (connected) {
		OK(tsend_flags(&node, NULL, 0, 0, 1, NULL, FI_DELIVERY_COMPLETE));
		EXPECT(&node, NULL, 0);
	}
	testbed_drop("");
	team_kill(1);
	if (!same_host) {
		testbed_run(1, "ip link set eth0 down");
		testbed_run(2, "ip address delete " NET4 "3/24 dev eth0");
		testbed_run(2, "ip address add " NET4 "2/24 dev eth0");
		testbed_run(0, "ip neighbour flush dev eth0");
	}
	OK(tsend_flags(&node, NULL, 0, 0, 2, &node, FI_TRANSMIT_COMPLETE));
	meet(2);
	meet(2);
	testbed_clear_faults();
	comp = EXPECT(&node, &node, connected ? FI_ECONNRESET : FI_ECONNREFUSED);
	check_error_names_peer(&node, &comp, 0);
	if (format == FI_ADDR_WEFT) {
		OK(fi_tsend(node.ep, NULL, 0, NULL, 0, 2, &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
	}
	exchange_with_successor(&node, format == FI_ADDR_WEFT ? insert_rank(&node, 2) : 0);
	node_close(&node);
}

static const char *const names[] = { "native", "native, never used", "sockaddr", NULL };

NET_TEST_EACH(a_process_restarted_on_a_remote_port_gets_new_messages_only, names)
{
	replace_server(true, variant_has("native") ? FI_ADDR_WEFT : FI_SOCKADDR_IN,
		       !variant_has("never"));
}

NET_TEST_EACH(another_host_that_answers_at_an_address_gets_new_messages_only, names)
{
	replace_server(false, variant_has("native") ? FI_ADDR_WEFT : FI_SOCKADDR_IN,
		       !variant_has("never"));
}

NET_TEST(a_restarted_active_side_replaces_its_old_connection)
{
	struct node node;

	testbed_team("011");
	if (rank == 2)
		meet(0);
	node = node_open(
		&(struct setup){ .addr_format = FI_SOCKADDR_IN, .service = rank ? "7000" : NULL });
	meet(rank ? 0 : 1);
	if (rank == 1) {
		exchange(&node, insert_rank(&node, 0));
		pause();
	}
	if (rank) {
		send_pattern(&node, insert_rank(&node, 0), 8, 2);
		recv_pattern(&node, 0, 8, 3);
	} else {
		exchange(&node, insert_rank(&node, 1));
		OK(tsend_flags(&node, NULL, 0, 0, 1, &node, FI_MATCH_COMPLETE));
		testbed_drop("");
		team_kill(1);
		meet(2);
		meet(2);
		testbed_clear_faults();
		EXPECT(&node, &node, FI_ECONNRESET);
		recv_pattern(&node, 0, 8, 2);
		send_pattern(&node, 0, 8, 3);
	}
	meet(2 - rank);
	node_close(&node);
}

static const char *const endings[] = { "we give up", "it gives up", NULL };

/*
 * When the peer gives up, the connection ends in a reset as if the peer had died, although it has
 * not.
 */
NET_TEST_EACH(a_completed_send_that_is_lost_with_its_connection_is_reported, endings)
{
	const bool ours = variant_has("we give");
	struct node node;
	struct completion comp;

	testbed_team("01");
	if (ours == !rank)
		shorten_timeout();
	node = node_open(NULL);
	barrier();
	exchange_and_await_ack(&node, insert_rank(&node, !rank));
	meet_with_progress(&node, !rank);
	if (rank && !ours) {
		OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 1, 0, &node));
		EXPECT(&node, &node, FI_ETIMEDOUT);
		meet(0);
	}
	if (rank) {
		recv_pattern(&node, ANY, 8, 2);
		team_close(&node);
		return;
	}
	testbed_isolate(1);
	send_pattern(&node, 0, 8, 1);
	if (!ours) {
		OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 1, 0, &node));
		meet(1);
		testbed_clear_faults();
		EXPECT(&node, &node, FI_ECONNRESET);
		OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 1, 0, &node));
	}
	comp = EXPECT(&node, NULL, ours ? FI_ETIMEDOUT : FI_ECONNRESET);
	CHECK(strstr(comp.entry.err_data, NET4 "2:"));
	if (ours)
		testbed_clear_faults();
	send_pattern(&node, 0, 8, 2);
	team_close(&node);
}

/*
 * Each message is a datagram. The program polls every 4 ms, too often for async progress to start.
 */
UDP_NET_TEST(a_program_that_polls_rarely_takes_many_datagrams_each_time)
{
	enum { MESSAGES = 200 };
	struct node node;
	int polls = 0;

	setenv("FI_WEFT_UDP_HOLD_US", "0", 1);
	node = testbed_open("01", NULL);
	(rank ? send_pattern : recv_pattern)(&node, !rank, MIB, 1);
	for (int i = 0; !rank && i < MESSAGES; i++)
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 2, 0, NULL));
	meet_with_progress(&node, !rank);
	for (int i = 0; rank && i < MESSAGES; i++)
		POST(&node, fi_tinject(node.ep, NULL, 0, 0, 2));
	for (int left = MESSAGES; !rank && left; nap(4e-3)) {
		struct fi_cq_tagged_entry entries[MESSAGES];
		const ssize_t count = fi_cq_read(node.cq, entries, MESSAGES);

		CHECK(count > 0 || count == -FI_EAGAIN);
		left -= count > 0 ? (int)count : 0;
		polls += count > 0;
	}
	CHECK(polls < MESSAGES / 2);
	team_close(&node);
}
