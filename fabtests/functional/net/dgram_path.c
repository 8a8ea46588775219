/* SPDX-License-Identifier: BSD-2-Clause */
/* The UDP sockets that carry short messages beside a busy TCP connection. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define TAG_FLAG 1000
/* A message of this length makes the only datagrams that LOST_DATAGRAM matches. */
#define LOST_LEN 1000
#define LOST_DATAGRAM "udp length 1000-1200"
#define PURE_ACK "ip length 52 tcp flags == ack"

static bool has_path(const struct node *node, fi_addr_t peer)
{
	return stats_of(node, peer).peer.datagram_max;
}

/* Swaps @flag with @peer, and returns whether both sides have given true. */
static bool both(const struct node *node, fi_addr_t peer, bool flag)
{
	bool theirs = false;

	OK(fi_trecv(node->ep, &theirs, sizeof(theirs), NULL, peer, TAG_FLAG, 0, &theirs));
	POST(node, fi_tinject(node->ep, &flag, sizeof(flag), peer, TAG_FLAG));
	EXPECT(node, &theirs, 0);
	return flag && theirs;
}

/* Exchanges short messages until each rank that @looks has seen an open path for some time. */
static void open_path_seen_by(const struct node *node, fi_addr_t peer, bool looks)
{
	enum { ROUNDS = 40 };
	const double deadline = seconds() + WAIT_LIMIT;

	exchange(node, peer);
	for (int rounds = 0; rounds < ROUNDS;) {
		CHECK(seconds() < deadline);
		rounds = both(node, peer, !looks || has_path(node, peer)) ? rounds + 1 : 0;
	}
}

static void open_path(const struct node *node, fi_addr_t peer)
{
	open_path_seen_by(node, peer, true);
}

/* Each rank sends @count messages, whose lengths and bytes @seed decides, and checks the other's.
 */
static void swap_messages(const struct node *node, size_t count, size_t len_max, uint64_t seed)
{
	uint8_t *out = malloc(2 * count * len_max), *in = out + count * len_max;
	size_t lens[2][64];

	CHECK(out && count <= COUNT(lens[0]));
	for (size_t i = 0; i < 2 * count; i++)
		lens[i % 2][i / 2] = len_max - next_random(&seed) % len_max;
	/* All have one tag, so they match by order alone. */
	for (size_t i = 0; i < count; i++)
		OK(fi_trecv(node->ep, in + i * len_max, lens[!rank][i], NULL, ANY, 1, 0, NULL));
	for (size_t i = 0; i < count; i++) {
		fill(out + i * len_max, lens[rank][i], seed + i);
		POST(node,
		     fi_tsend(node->ep, out + i * len_max, lens[rank][i], NULL, !rank, 1, NULL));
	}
	for (size_t i = 0; i < 2 * count; i++)
		EXPECT(node, NULL, 0);
	for (size_t i = 0; i < count; i++)
		CHECK(has_pattern(in + i * len_max, lens[!rank][i], seed + i));
	free(out);
}

static const char *const lens[] = { "8", "9000", "40000", "9000, IPv6", "9000, no offload", NULL };

/* A rank that loses its CPU rightly falls back to TCP, so the ranks go on until a run has not. */
TCP_NET_TEST_EACH(a_busy_exchange_goes_as_datagrams, lens)
{
	enum { STEPS = 50 };
	const double deadline = seconds() + WAIT_LIMIT;
	bool as_datagrams = false;
	struct node node;

	if (variant_has("no offload"))
		setenv("FI_WEFT_UDP_OFFLOAD", "0", 1);
	node = testbed_open("01", &(struct setup){ .node = variant_has("IPv6") ? "::" : NULL });
	if (!rank) {
		testbed_add_counter("segments", "meta l4proto tcp");
		testbed_add_counter("datagrams", "meta l4proto udp");
	}
	while (!as_datagrams) {
		uint64_t segments, datagrams;

		CHECK(seconds() < deadline);
		open_path(&node, !rank);
		segments = testbed_read_counter("segments");
		datagrams = testbed_read_counter("datagrams");
		for (uint64_t step = 0; step < STEPS; step++)
			swap_messages(&node, 1, strtoul(variant, NULL, 10), step + 1);
		as_datagrams = both(&node, !rank,
				    testbed_read_counter("segments") - segments < STEPS &&
					    testbed_read_counter("datagrams") - datagrams > STEPS);
	}
	team_close(&node);
}

static const char *const networks[] = { "no loss", "1% of UDP", "2% of all", "no pure TCP acks",
					NULL };

static void add_faults(void)
{
	if (variant_has("UDP"))
		testbed_drop_udp("numgen random mod 100 < 1");
	else if (variant_has("all"))
		testbed_add_loss(2);
	else if (variant_has("acks"))
		testbed_drop_any(PURE_ACK " numgen random mod 100 < 30");
}

/* Long messages and bursts go by TCP, so the stream changes between the two all the time. */
TCP_NET_TEST_EACH(messages_keep_their_order_between_datagrams_and_tcp, networks)
{
	static const size_t len_maxes[] = { 8, 100, 3000, 20000, 70000, 600000 };
	struct node node = testbed_open("01", NULL);
	uint64_t seed = 1;

	open_path(&node, !rank);
	if (!rank)
		add_faults();
	for (int round = 0; round < 12; round++) {
		for (int step = 0; step < 100; step++)
			swap_messages(&node, 1, len_maxes[next_random(&seed) % 3], seed);
		for (size_t i = 0; i < 3; i++) {
			const size_t len_max = len_maxes[next_random(&seed) % COUNT(len_maxes)];

			swap_messages(&node, 1 + next_random(&seed) % (len_max > MIB / 64 ? 3 : 64),
				      len_max, seed);
		}
	}
	CHECK(variant_has("no loss") || testbed_dropped() > 0);
	meet_with_progress(&node, !rank);
	EXPECT_QUIET(&node);
	team_close(&node);
}

/* The FIN must not overtake TCP's ack of the spliced pages, which the switch drops here. */
TCP_NET_TEST(a_long_send_completes_beside_an_open_datagram_path)
{
	enum { LEN = 300000 };
	struct node node = testbed_open("01", NULL);

	/* The first messages grow TCP's window, so that a later one needs no ack to be sent. */
	for (uint64_t i = 0; i < 20; i++)
		(rank ? recv_pattern : send_pattern)(&node, !rank, LEN, i);
	if (!rank)
		testbed_drop_any(PURE_ACK " numgen inc mod 2 == 0");
	for (uint64_t i = 0; i < 6; i++) {
		open_path(&node, !rank);
		(rank ? recv_pattern : send_pattern)(&node, !rank, LEN, i);
	}
	team_close(&node);
}

static const char *const sequels[] = { "polls",	 "polls seldom", "computes",   "sleeps",
				       "closes", "exits",	 "sends more", NULL };

static void go_on_after_send(struct node *node)
{
	struct fi_cq_tagged_entry entry;

	if (variant_has("exits")) {
		node_leave_open(node);
		exit(EXIT_SUCCESS);
	}
	if (variant_has("closes")) {
		OK(fi_close(&node->ep->fid));
		node->ep = NULL;
	} else if (variant_has("sends more")) {
		POST(node, fi_tinject(node->ep, NULL, 0, 0, 1));
	}
	for (const double end = seconds() + WAIT_LIMIT; !board->words[0]; CHECK(seconds() < end)) {
		if (variant_has("sleeps"))
			EQUAL(fi_cq_sread(node->cq, &entry, 1, NULL, 100), -FI_EAGAIN);
		if (variant_has("polls"))
			progress(node);
		if (strcmp(variant, "polls") != 0)
			nap(5e-3);
	}
}

TCP_NET_TEST_EACH(a_lost_last_datagram_is_retransmitted_whatever_its_sender_does, sequels)
{
	struct node node = testbed_open("01", &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	uint8_t *out = pattern(LOST_LEN, 1);

	if (!rank)
		testbed_drop_udp(LOST_DATAGRAM);
	open_path(&node, !rank);
	if (rank) {
		POST(&node, fi_tinject(node.ep, out, LOST_LEN, 0, 1));
		free(out);
		go_on_after_send(&node);
	} else {
		free(out);
		recv_pattern(&node, ANY, LOST_LEN, 1);
		if (variant_has("sends more"))
			recv_pattern(&node, ANY, 0, 1);
		board->words[0] = true;
		CHECK(testbed_dropped() > 0);
		EXPECT_QUIET(&node);
	}
	if (variant_has("exits"))
		team_reap(1);
	else
		barrier();
	node_close(&node);
}

TCP_NET_TEST(the_last_datagrams_of_a_killed_peer_come_before_its_death)
{
	enum { LAST = 3 };
	struct node node = testbed_open("01", NULL);

	open_path(&node, !rank);
	if (rank) {
		/* A pause keeps a message from waiting for others. */
		for (uint64_t i = 0; i < LAST; i++, nap(1e-4))
			OK(fi_tinject(node.ep, NULL, 0, 0, i));
		perish();
	}
	for (uint64_t i = 0; i <= LAST; i++)
		OK(fi_trecv(node.ep, NULL, 0, NULL, 1, i, 0, NULL));
	team_reap(1);
	for (uint64_t i = 0; i <= LAST; i++)
		EXPECT(&node, NULL, i < LAST ? 0 : FI_ECONNRESET);
	node_close(&node);
}

TCP_NET_TEST(a_peer_that_exits_acknowledges_the_datagrams_that_it_has_received)
{
	struct node node = testbed_open("01", NULL);

	open_path(&node, !rank);
	if (rank) {
		recv_pattern(&node, 0, 8, 1);
		node_leave_open(&node);
		exit(EXIT_SUCCESS);
	}
	send_pattern(&node, 1, 8, 1);
	team_reap(1);
	start_capture();
	node_close(&node);
	CHECK(!strstr(stop_capture(), "may be lost"));
}

static const char *const obstacles[] = { "UDP is dropped", "long datagrams are dropped",
					 "one side leaves udp out", "one side has a port range",
					 NULL };

TCP_NET_TEST_EACH(no_message_goes_as_a_datagram_where_that_cannot_work, obstacles)
{
	struct node node;

	testbed_team("01");
	if (rank && variant_has("leaves"))
		setenv("FI_WEFT_DEVICES", "shm,tcp", 1);
	if (rank && variant_has("range"))
		setenv("FI_WEFT_PORT_RANGE", "7000-7009", 1);
	if (!rank && variant_has("dropped"))
		testbed_drop_udp(variant_has("long") ? "udp length > 1200" : "");
	if (!rank)
		testbed_add_counter("datagrams", "meta l4proto udp");
	node = team_join(NULL);
	exchange(&node, !rank);
	for (int i = 0; i < 1000; i++)
		CHECK(both(&node, !rank, !has_path(&node, !rank)));
	/* Only probes are sent, and ever more seldom. */
	CHECK(testbed_read_counter("datagrams") + testbed_dropped() <=
	      (variant_has("dropped") ? 40 : 0));
	team_close(&node);
}

/* Rank 1 reads the offer only after rank 0 has given it up. No probe can leave either host. */
TCP_NET_TEST(a_late_answer_to_an_offer_of_a_path_starts_no_other_offer)
{
	enum { SENDS = 80 };
	struct node node = testbed_open("01", NULL);
	uint64_t before;

	testbed_run(rank, "nft add table ip host; add chain ip host out { type filter hook output "
			  "priority 0 ; } ; add rule ip host out meta l4proto udp drop");
	exchange(&node, !rank);
	for (int i = 0; i < SENDS && !rank; i++) {
		POST(&node, fi_tinject(node.ep, NULL, 0, 1, 1));
		progress_for(&node, 1e-4);
	}
	meet(!rank);
	progress_for(&node, 0.1);
	meet_with_progress(&node, !rank);
	before = stats_of(&node, !rank).peer.bytes_sent;
	progress_for(&node, 0.1);
	CHECK(stats_of(&node, !rank).peer.bytes_sent - before < 100);
	team_close(&node);
}

TCP_NET_TEST(a_path_that_a_firewall_cuts_is_closed_and_opened_again_later)
{
	struct node node = testbed_open("01", NULL);

	open_path(&node, !rank);
	if (!rank)
		testbed_drop_udp("");
	for (int i = 0; i < 10; i++)
		CHECK(both(&node, !rank, true));
	CHECK(!has_path(&node, !rank));
	if (!rank)
		testbed_clear_faults();
	open_path(&node, !rank);
	team_close(&node);
}

TCP_NET_TEST(an_endpoint_has_at_most_32_datagram_paths_and_idle_ones_give_way)
{
	enum { PEERS = 40, PATHS_MAX = 32 };
	struct node node;
	size_t before;

	require_descriptors(4096);
	node = testbed_open("01", NULL);
	before = count_descriptors();
	for (int i = 0; i < PEERS; i++) {
		struct node view = node;

		if (rank) {
			size_t len = NAME_BYTES;

			view = node_view(&node, NULL, cq_open(&node));
			view.ep = node_add_ep(&view);
			OK(fi_getname(&view.ep->fid, board->names[1], &len));
		}
		meet(!rank);
		/* The last peers get a path only once the first have been idle for a second. */
		if (i == PATHS_MAX)
			nap(1.1);
		open_path_seen_by(&view, rank ? 0 : insert_rank(&node, 1), !rank);
		meet(!rank);
	}
	if (!rank) {
		AWAIT_AT_MOST(count_descriptors, before + PEERS + PATHS_MAX);
		team_kill(1);
		node_close(&node);
		return;
	}
	for (;;)
		pause();
}
