/* SPDX-License-Identifier: BSD-2-Clause */
/* Over TCP, the peer's kernel tells a stopped process from a dead one, and from a vanished host. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/region.h"
#include "common/stats.h"
#include "common/testbed.h"

/* More than the socket buffers of both sides hold. */
#define FLOOD (16 * MIB)

static struct side open_pair(size_t len)
{
	const struct setup setup = with_mr_mode("",
						(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });

	return side_on(testbed_open("01", &setup), len);
}

/* Injects until the stopped rank 1 has closed its window. */
static void close_window(const struct node *node)
{
	static const uint8_t bytes[4 * KIB];
	size_t count = 0;

	while (!stats_of(node, 1).peer.queued && !stats_of(node, 1).peer.unsent) {
		CHECK(count < FLOOD / sizeof(bytes));
		POST(node, fi_tinject(node->ep, bytes, sizeof(bytes), 1, 5));
		count++;
		progress(node);
	}
}

static void poll_quietly(const struct node *node, double duration)
{
	for (const double end = seconds() + duration; seconds() < end;)
		EXPECT_QUIET(node);
}

/* The ranks that are stopped, by the state of their connection. */
enum { IDLE = 1, WINDOW_CLOSED, NOT_ACCEPTED };

static void outwait_stopped_ranks(const struct node *node)
{
	enum { WRITES = 512, PIECE = FLOOD / WRITES };
	const struct remote at = import_key(node, WINDOW_CLOSED);
	uint8_t *buf = pattern(FLOOD, 1);

	exchange(node, IDLE);
	exchange(node, WINDOW_CLOSED);
	for (int other = 1; other < team_size; other++) {
		meet_with_progress(node, other);
		team_stop(other);
		OK(fi_trecv(node->ep, NULL, 0, NULL, other, 2, 0, NULL));
	}
	for (size_t done = 0; done < FLOOD; done += PIECE)
		POST(node, fi_write(node->ep, buf + done, PIECE, NULL, WINDOW_CLOSED,
				    at.addr + done, at.key, NULL));
	OK(tsend_flags(node, buf, 8, NOT_ACCEPTED, 1, NULL, FI_DELIVERY_COMPLETE));
	poll_quietly(node, 3 * SHORT_TIMEOUT);

	for (int other = 1; other < team_size; other++)
		team_resume(other);
	POST(node, fi_tinject(node->ep, buf, 8, IDLE, 1));
	POST(node, fi_tinject(node->ep, buf, 8, WINDOW_CLOSED, 1));
	/* The writes, the send, and a receive for each other rank. */
	for (int left = WRITES + team_size; left; left--)
		EXPECT(node, NULL, 0);
	for (int other = 1; other < team_size; other++) {
		CHECK(uses_device(node, other, "tcp"));
		meet_with_progress(node, other);
	}
	free(buf);
}

TCP_NET_TEST(a_stopped_process_stays_alive_past_the_timeout)
{
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct region region;
	struct node node;

	shorten_timeout();
	node = testbed_open("0111", &setup);
	region = region_open(&node, FLOOD, REMOTE);
	publish_key(region.mr);
	barrier();
	if (rank) {
		if (rank != NOT_ACCEPTED)
			exchange(&node, 0);
		meet_with_progress(&node, 0);
		recv_pattern(&node, 0, 8, 1);
		send_pattern(&node, 0, 0, 2);
		meet_with_progress(&node, 0);
		CHECK(rank != WINDOW_CLOSED || has_pattern(region.bytes, FLOOD, 1));
	} else {
		outwait_stopped_ranks(&node);
	}
	region_close(&region);
	team_close(&node);
}

/* Rank 0 gets a connection in the variant's state, and a receive that is directed at rank 1. */
static struct side open_in_state(void)
{
	struct side side = open_pair(4 * KIB);

	exchange(&side.node, side.other);
	meet_with_progress(&side.node, !rank);
	while (rank)
		pause();
	OK(fi_trecv(side.node.ep, NULL, 0, NULL, 1, 1, 0, board));
	team_stop(1);
	if (variant_has("closed window"))
		close_window(&side.node);
	return side;
}

/* Waits for the receive of open_in_state() to fail. Other errors report the lost injects. */
static void await_failure(const struct node *node, int error)
{
	struct completion comp;

	do {
		comp = next_completion(node);
		EQUAL(comp.entry.err, error);
	} while (comp.entry.op_context != board);
	check_error_names_peer(node, &comp, 1);
}

static const char *const states[] = { "idle", "closed window", NULL };

TCP_NET_TEST_EACH(a_stopped_process_that_is_killed_is_reported_with_no_timeout, states)
{
	struct side side;

	setenv("FI_WEFT_TIMEOUT_MS", "0", 1);
	side = open_in_state();
	team_kill(1);
	await_failure(&side.node, FI_ECONNRESET);
	side_close(&side);
}

static const char *const traffic[] = { "idle",		 "idle, asleep",
				       "data in flight", "data in flight, asleep",
				       "closed window",	 NULL };

TCP_NET_TEST_EACH(a_vanished_host_times_out, traffic)
{
	const double start = seconds();
	struct fi_cq_tagged_entry entry;
	struct side side;

	shorten_timeout();
	side = open_in_state();
	testbed_isolate(1);
	if (variant_has("in flight"))
		POST(&side.node, fi_tinject(side.node.ep, NULL, 0, 1, 5));
	if (variant_has("asleep"))
		EQUAL(fi_cq_sread(side.node.cq, &entry, 1, NULL, WAIT_LIMIT_MS), -FI_EAVAIL);
	await_failure(&side.node, FI_ETIMEDOUT);
	CHECK(seconds() - start >= SHORT_TIMEOUT);
	team_kill(1);
	side_close(&side);
}

/* A stream of data in one direction carries no new acks, and keeps keepalives from being sent. */
TCP_NET_TEST(a_peer_that_has_only_sent_is_not_given_up_for_a_short_outage)
{
	struct node node;

	setenv("FI_WEFT_TIMEOUT_MS", "2000", 1);
	node = testbed_open("01", NULL);
	exchange(&node, !rank);
	if (rank) {
		for (; !board->words[0]; nap(0.2))
			POST(&node, fi_tinject(node.ep, NULL, 0, 0, 5));
		recv_pattern(&node, 0, 0, 1);
	} else {
		poll_quietly(&node, 2);
		/* Rank 1 is still heard, although it acknowledges nothing. */
		testbed_drop("iifname port0 meta length > 100");
		OK(tsend_flags(&node, board, 200, 1, 7, &node, FI_TRANSMIT_COMPLETE));
		poll_quietly(&node, 1);
		testbed_clear_faults();
		EXPECT(&node, &node, 0);
		board->words[0] = true;
		send_pattern(&node, 1, 0, 1);
	}
	team_close(&node);
}

static void count_signal(int signal)
{
	board->words[0]++;
}

static const char *const dispositions[] = { "handled", "blocked", "already pending", NULL };

/* Rank 0 sends without reading, so it learns of each death from a send that fails with EPIPE. */
TCP_NET_TEST_EACH(sending_to_a_dead_peer_raises_no_sigpipe, dispositions)
{
	static const size_t lens[] = { 8, 20 * KIB, 200 * KIB, 4 * MIB };
	enum { SENDS = 4 };
	uint8_t *buf = pattern(4 * MIB, 1);
	struct node node = testbed_open("01111", NULL);
	sigset_t pipe_only, mask;

	if (rank) {
		recv_pattern(&node, 0, MIB, 1);
		meet(0);
		pause();
	}
	sigemptyset(&pipe_only);
	sigaddset(&pipe_only, SIGPIPE);
	OK(sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = count_signal }, NULL));
	OK(pthread_sigmask(variant_has("handled") ? SIG_UNBLOCK : SIG_BLOCK, &pipe_only, NULL));
	if (variant_has("pending"))
		OK(raise(SIGPIPE));

	for (int other = 1; other < team_size; other++) {
		send_pattern(&node, other, MIB, 1);
		meet(other);
		team_kill(other);
		for (int i = 0; i < SENDS; i++, nap(100e-6))
			OK(tsend_flags(&node, buf, lens[other - 1], other, 2, buf,
				       FI_DELIVERY_COMPLETE));
		for (int i = 0; i < SENDS; i++)
			CHECK(next_completion(&node).entry.err);
	}
	node_close(&node);
	OK(pthread_sigmask(SIG_UNBLOCK, &pipe_only, &mask));
	EQUAL(sigismember(&mask, SIGPIPE), !variant_has("handled"));
	EQUAL(board->words[0], variant_has("pending"));
	free(buf);
}
