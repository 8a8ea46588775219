/* SPDX-License-Identifier: BSD-2-Clause */
/* A network that loses packets, at random or from congestion. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/flow.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/testbed.h"
#include "functional/sizes.h"

/* Each variant starts with the percentage of datagrams that is lost. */
static const char *const conditions[] = {
	"3%", "3%, IPv6", "3%, no offload", "3%, stock buffers", "15%", NULL,
};

static struct setup in_conditions(void)
{
	if (variant_has("no offload"))
		setenv("FI_WEFT_UDP_OFFLOAD", "0", 1);
	if (variant_has("stock buffers"))
		setenv("FI_WEFT_UDP_BUFFER", "208K", 1);
	return with_mr_mode("", (struct setup){ .node = variant_has("IPv6") ? "::" : NULL });
}

/* Opens a pair on two hosts. The loss starts before they connect. */
static struct side open_lossy(size_t len)
{
	const struct setup setup = in_conditions();

	testbed_team("01");
	if (!rank)
		testbed_add_loss((int)strtol(variant, NULL, 10));
	return side_on(team_join(&setup), len);
}

static void close_lossy(struct side *side)
{
	meet_with_progress(&side->node, !rank);
	CHECK(testbed_dropped() > 0 && stats_of(&side->node, side->other).peer.retransmissions > 0);
	CHECK(uses_device(&side->node, side->other, far_device()));
	EXPECT_QUIET(&side->node);
	side_close(side);
}

UDP_NET_TEST_EACH(messages_of_every_size_arrive_once_and_in_order_despite_loss, conditions)
{
	struct side side = open_lossy(KIB);

	flow_both(&side.node, side.other, 400);
	/* Send one message at a time, so that the lost datagram is often the last one sent. */
	for (size_t i = 0; i < 2 * COUNT(sizes); i++)
		(i % 2 == (size_t)rank ? send_pattern : recv_pattern)(&side.node, side.other,
								      sizes[i / 2], i);
	close_lossy(&side);
}

UDP_NET_TEST_EACH(writes_and_reads_keep_their_bytes_and_order_despite_loss, conditions)
{
	const size_t half = sizes[COUNT(sizes) - 1];
	struct side side = open_lossy(2 * half);
	const struct node *node = &side.node;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		const size_t len = sizes[i];

		/* The read must see the second write, which overwrites the first. */
		fill(side.own.bytes, len, i);
		POST(node, write_flags(&side, len / 2, len / 2, side.peer, NULL, 0));
		POST(node, write_flags(&side, 0, len, side.peer, NULL, 0));
		POST(node, read_flags(&side, half, len, side.peer, NULL, 0));
		for (int left = 3; left; left--)
			EXPECT(node, NULL, 0);
		CHECK(has_pattern(side.own.bytes + half, len, i));
	}
	meet_with_progress(node, !rank);
	CHECK(has_pattern(side.shared.bytes, half, COUNT(sizes) - 1));
	close_lossy(&side);
}

UDP_NET_TEST_EACH(each_atomic_is_applied_once_and_in_order_despite_loss, conditions)
{
	enum { ROUNDS = 40, WINDOW = 32, WORDS = 100 };
	struct side side = open_lossy(64 * KIB);
	const struct node *node = &side.node;
	uint64_t ones[WORDS], seen[WINDOW][WORDS];
	const uint64_t *sums = (void *)side.shared.bytes;

	for (size_t i = 0; i < WORDS; i++)
		ones[i] = 1;
	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < WINDOW; i++)
			POST(node, fi_fetch_atomic(node->ep, ones, WORDS, NULL, seen[i], NULL,
						   side.other, side.peer.addr, side.peer.key,
						   FI_UINT64, FI_SUM, seen[i]));
		for (size_t i = 0; i < WINDOW; i++) {
			EXPECT(node, seen[i], 0);
			EQUAL(seen[i][0], round * WINDOW + i);
			EQUAL(seen[i][WORDS - 1], round * WINDOW + i);
		}
	}
	meet_with_progress(node, !rank);
	for (size_t i = 0; i < WORDS; i++)
		EQUAL(sums[i], ROUNDS * WINDOW);
	close_lossy(&side);
}

static const char *const senders[] = { "offload", "no offload", NULL };

UDP_NET_TEST_EACH(many_senders_get_through_a_bottleneck_with_a_small_queue, senders)
{
	enum { SENDERS = 6, MESSAGES = 8, LEN = 256 * KIB, ALL = SENDERS * MESSAGES };
	const struct setup setup = in_conditions();
	struct node node;
	uint8_t *bufs[ALL];
	size_t count;

	/* So many polling ranks would starve other tests. */
	run_alone();
	node = testbed_open("0112233", &setup);
	count = rank ? MESSAGES : ALL;
	if (!rank) {
		testbed_rate_limit(0, 200, 32 * KIB);
		testbed_add_counter("offered", "oifname port0");
	}
	for (size_t i = 0; i < count; i++) {
		bufs[i] = pattern(LEN, rank ? i * SENDERS + (size_t)rank - 1 : ALL);
		if (!rank)
			OK(fi_trecv(node.ep, bufs[i], LEN, NULL, 1 + i % SENDERS, 0, 0, NULL));
	}
	barrier();
	for (size_t i = 0; rank && i < count; i++)
		POST(&node, fi_tsend(node.ep, bufs[i], LEN, NULL, 0, 0, NULL));
	for (size_t i = 0; i < count; i++)
		EXPECT(&node, NULL, 0);
	for (size_t i = 0; i < count; i++) {
		CHECK(rank || has_pattern(bufs[i], LEN, i));
		free(bufs[i]);
	}
	/* Senders with no congestion control would lose most of what they sent. */
	if (!rank) {
		const uint64_t lost = testbed_queue_drops(0);

		CHECK(lost > 0 && lost < testbed_read_counter("offered") / 2);
	}
	team_close(&node);
}

NET_TEST(transmit_completion_waits_for_the_other_host_to_have_the_message)
{
	struct node node = testbed_open("01", NULL);
	uint8_t *buf = pattern(100, 1);
	int copied, transmitted;

	exchange(&node, !rank);
	if (rank) {
		testbed_drop("");
		OK(tsend_flags(&node, buf, 100, 0, 1, &copied, FI_INJECT_COMPLETE));
		OK(tsend_flags(&node, buf, 100, 0, 1, &transmitted, FI_TRANSMIT_COMPLETE));
		EXPECT(&node, &copied, 0);
		EXPECT_QUIET(&node);
		testbed_clear_faults();
		EXPECT(&node, &transmitted, 0);
		perish();
	}
	team_reap(1);
	recv_pattern(&node, ANY, 100, 1);
	recv_pattern(&node, ANY, 100, 1);
	node_close(&node);
	free(buf);
}

static long wakeups(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

/*
 * Only the connection's probes wake the sender, and they back off. A timer for each retry would
 * wake it thousands of times.
 */
NET_TEST(a_sender_behind_a_full_congestion_window_sleeps)
{
	struct node node;
	uint8_t *buf = pattern(64 * KIB, 1);
	struct fi_cq_tagged_entry entry;
	enum { SENDS = 8 };
	long before;

	/* The test counts wake-ups. */
	run_alone();
	node = testbed_open("01", &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	exchange(&node, !rank);
	barrier();
	if (rank) {
		testbed_isolate(0);
		for (int i = 0; i < SENDS; i++)
			OK(tsend_flags(&node, buf, 64 * KIB, 0, 1, buf, FI_DELIVERY_COMPLETE));
		before = wakeups();
		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 500), -FI_EAGAIN);
		CHECK(wakeups() - before < 200);
		testbed_clear_faults();
	}
	for (int i = 0; i < SENDS; i++) {
		if (rank)
			EXPECT(&node, buf, 0);
		else
			recv_pattern(&node, 1, 64 * KIB, 1);
	}
	team_close(&node);
	free(buf);
}

NET_TEST(close_lingers_to_retransmit_what_was_lost)
{
	struct node node;

	setenv("FI_WEFT_LINGER_MS", "3600000", 1);
	node = testbed_open("01", NULL);
	exchange(&node, !rank);
	barrier();
	if (rank) {
		testbed_drop("meta length > 500");
		send_pattern(&node, 0, 1000, 1);
		meet(0);
	} else {
		meet(1);
		EXPECT_QUIET(&node);
		CHECK(testbed_dropped() > 0);
		testbed_clear_faults();
		team_reap(1);
		recv_pattern(&node, ANY, 1000, 1);
	}
	node_close(&node);
}
