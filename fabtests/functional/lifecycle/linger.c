/* SPDX-License-Identifier: BSD-2-Clause */
/* A send that has completed or was injected arrives, even if its sender then closes or exits. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/system.h"
#include "common/testbed.h"

enum { RECEIVER, SENDER };

/* With FI_WEFT_UNEXPECTED_MAX=0, this many injects use up a sender's credits a few times. */
#define INJECTS 1200
#define WARNING "that had completed or were injected may be lost"

static const char *const endings[] = { "close", "exit", NULL };

static _Noreturn void leave(struct node *node)
{
	if (variant_has("close"))
		node_close(node);
	else
		node_leave_open(node);
	exit(EXIT_SUCCESS);
}

static size_t len_of(uint64_t tag)
{
	static const size_t lens[] = { 4 * KIB, 0, 4 * KIB, 8, 4 * KIB, 2500 };

	return lens[tag % COUNT(lens)];
}

static void inject_all(const struct node *node, fi_addr_t to, uint64_t count)
{
	uint8_t buf[4 * KIB];

	for (uint64_t tag = 0; tag < count; tag++) {
		fill(buf, len_of(tag), tag);
		POST(node, fi_tinject(node->ep, buf, len_of(tag), to, tag));
	}
}

static void recv_all(const struct node *node, uint64_t count)
{
	for (uint64_t tag = 0; tag < count; tag++)
		recv_pattern(node, ANY, len_of(tag), tag);
}

static const char *const receivers[] = { "close, received afterwards", "exit, received afterwards",
					 "close, received meanwhile", "exit, received meanwhile",
					 NULL };

TEST_EACH(injects_past_the_budget_outlive_their_sender, receivers)
{
	struct node node;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	node = team_open(2, NULL);
	if (rank == SENDER) {
		inject_all(&node, RECEIVER, INJECTS);
		meet(RECEIVER);
		leave(&node);
	}
	meet_with_progress(&node, SENDER);
	if (variant_has("afterwards"))
		team_reap(SENDER);
	recv_all(&node, INJECTS);
	node_close(&node);
}

TEST(injects_past_the_budget_outlive_a_shutdown)
{
	struct cm_node cm;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	team(2);
	cm = cm_connect_pair(NULL);
	if (rank == SENDER) {
		inject_all(&cm.node, 0, INJECTS);
		OK(fi_shutdown(cm.node.ep, 0));
	} else {
		EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
		recv_all(&cm.node, INJECTS);
	}
	cm_close(&cm);
}

static void post_tagged_atomic(const struct node *node, fi_addr_t to, enum fi_op op,
			       uint64_t operand, uint64_t flags)
{
	static uint64_t words[2];
	uint64_t *word = &words[!!flags];
	const struct fi_ioc operands = { word, 1 };
	const struct fi_rma_ioc target = { 0, 1, 9 };
	const struct fi_msg_atomic msg = { &operands, NULL,	 1,  to,   &target,
					   1,	      FI_UINT64, op, NULL, 0 };

	*word = operand;
	POST(node, fi_atomicmsg(node->ep, &msg, FI_TAGGED | flags));
}

TEST_EACH(an_injected_tagged_atomic_outlives_its_sender, endings)
{
	const struct setup setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	struct node node = team_open(2, &setup);
	uint64_t word = 5;

	if (rank == SENDER) {
		post_tagged_atomic(&node, RECEIVER, FI_SUM, 7, FI_INJECT);
		leave(&node);
	}
	team_reap(SENDER);
	OK(fi_trecv(node.ep, &word, sizeof(word), NULL, ANY, 9, 0, &word));
	EXPECT(&node, &word, 0);
	EQUAL(word, 12);
	node_close(&node);
}

/*
 * The receiver fetches the second atomic's operand as the sender closes, while the first's is still
 * at the sender.
 */
TEST(tagged_atomics_keep_their_order_when_their_sender_closes)
{
	const struct setup setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	struct node node;
	uint64_t word = 0;

	OK(setenv("FI_WEFT_LINGER_MS", "3600000", 1));
	node = team_open(2, &setup);
	if (rank == SENDER) {
		post_tagged_atomic(&node, RECEIVER, FI_ATOMIC_WRITE, 1, 0);
		post_tagged_atomic(&node, RECEIVER, FI_ATOMIC_WRITE, 2, FI_INJECT);
		node_close(&node);
		return;
	}
	await_arrival(&node, ANY, 9);
	/* If the operand has not been fetched by then, the test shows less, but still passes. */
	nap(0.3);
	for (int i = 0; i < 2; i++)
		OK(fi_trecv(node.ep, &word, sizeof(word), NULL, ANY, 9, 0, &word));
	for (int i = 0; i < 2; i++)
		EXPECT(&node, &word, 0);
	EQUAL(word, 2);
	node_close(&node);
}

TEST(peers_that_exit_with_matched_tagged_atomics_do_not_wait_for_each_other)
{
	const struct setup setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	static uint64_t word;
	struct node node;

	OK(setenv("FI_WEFT_TIMEOUT_MS", "3600000", 1));
	node = team_open(2, &setup);
	node_leave_open(&node);
	post_tagged_atomic(&node, !rank, FI_SUM, 1, FI_INJECT);
	await_arrival(&node, ANY, 9);
	barrier();
	OK(fi_trecv(node.ep, &word, sizeof(word), NULL, ANY, 9, 0, NULL));
	barrier();
	start_capture();
	exit(EXIT_SUCCESS);
}

/* The first sender leaves more than the 256 MiB at which a receiver stops accepting connections. */
SHM_TEST(injects_buffered_for_a_departed_sender_block_no_later_connection)
{
	static const uint8_t buf[4 * KIB];
	struct node node = team_open(3, NULL);

	for (int i = 0; rank == 1 && i < 72000; i++)
		POST(&node, fi_tinject(node.ep, buf, sizeof(buf), RECEIVER, 0));
	if (rank == 2) {
		meet(RECEIVER);
		send_pattern(&node, RECEIVER, 8, 1);
	} else if (rank == RECEIVER) {
		team_reap(1);
		meet(2);
		recv_pattern(&node, ANY, 8, 1);
	}
	node_close(&node);
}

TEST_EACH(injected_writes_outlive_their_sender_and_follow_its_others, endings)
{
	const size_t len = 2 * MIB;
	const struct setup setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	static struct side side; /* static, since it stays open at exit */
	const uint64_t flag = 1;

	side = side_on(team_open(2, &setup), len + 8);
	if (rank == SENDER) {
		fill(side.own.bytes, len, 3);
		POST(&side.node, write_flags(&side, 0, len, side.peer, NULL, 0));
		POST(&side.node, fi_inject_write(side.node.ep, &flag, 8, RECEIVER,
						 side.peer.addr + len, side.peer.key));
		if (variant_has("close"))
			OK(fi_close(&side.node.ep->fid));
		exit(EXIT_SUCCESS);
	}
	team_reap(SENDER);
	progress(&side.node);
	CHECK(has_pattern(side.shared.bytes, len, 3) && side.shared.bytes[len] == 1);
}

/* The timeout is longer than a test may take, so any waiting fails the test. */
TEST_EACH(peers_that_leave_at_once_do_not_wait_for_each_other, endings)
{
	const uint64_t word = 1;
	struct setup setup;
	static struct side side; /* static, since it stays open at exit */

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	OK(setenv("FI_WEFT_TIMEOUT_MS", "3600000", 1));
	setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	side = side_on(team_open(2, &setup), 8);
	inject_all(&side.node, side.other, INJECTS);
	meet_with_progress(&side.node, !rank);
	POST(&side.node,
	     fi_inject_write(side.node.ep, &word, 8, side.other, side.peer.addr, side.peer.key));
	/*
	 * Hide the log: the other rank may already have gone, after receiving all of ours, and weft
	 * warns of that.
	 */
	start_capture();
	if (variant_has("close"))
		OK(fi_close(&side.node.ep->fid));
	exit(EXIT_SUCCESS);
}

/*
 * Each rank's first endpoint has nothing to deliver, but the other rank's second endpoint connects
 * to it.
 */
TEST(an_exiting_process_answers_on_all_endpoints_until_all_have_delivered)
{
	struct node node;
	struct fid_ep *second;

	OK(setenv("FI_WEFT_TIMEOUT_MS", "3600000", 1));
	node = team_open(2, NULL);
	node_leave_open(&node);
	second = node_add_ep(&node);
	barrier();
	OK(fi_tinject(second, NULL, 0, (fi_addr_t)rank, 1));
	OK(fi_tinject(second, NULL, 0, !rank, 1));
	/*
	 * Hide the log: the other rank may have gone before we connect to it, and weft warns of
	 * that.
	 */
	start_capture();
	exit(EXIT_SUCCESS);
}

NET_TEST_EACH(completed_sends_outlast_an_outage_after_their_sender_leaves, endings)
{
	struct node node = testbed_open("01", NULL);

	exchange(&node, !rank);
	barrier();
	if (rank == SENDER) {
		testbed_isolate(1);
		for (uint64_t tag = 0; tag < 10; tag++)
			send_pattern(&node, RECEIVER, len_of(tag), tag);
		meet(RECEIVER);
		leave(&node);
	}
	meet(SENDER);
	/* The outage is longer than a close waits for operations that have not completed. */
	nap(2.5);
	testbed_clear_faults();
	team_reap(SENDER);
	recv_all(&node, 10);
	node_close(&node);
}

/* No connection exists yet when the first injects are posted. */
NET_TEST_EACH(injects_to_several_hosts_outlive_their_sender_under_loss, endings)
{
	enum { RANKS = 4, LAST = RANKS - 1 };
	struct node node = testbed_open("0123", NULL);

	if (!rank)
		testbed_add_loss(10);
	barrier();
	if (rank == LAST) {
		for (fi_addr_t to = 0; to < LAST; to++)
			inject_all(&node, to, 200);
		leave(&node);
	}
	if (!rank)
		team_reap(LAST);
	recv_all(&node, 200);
	node_close(&node);
}

static const char *const failures[] = { "stopped", "stopped, with FI_WEFT_LINGER_MS", "dead",
					NULL };

static void *kill_soon(void *unused)
{
	await_asleep(1);
	team_kill(1);
	return NULL;
}

/* Rank 0 is the sender here, since only rank 0 can stop another rank. */
TEST_EACH(close_gives_up_on_a_peer_that_takes_nothing_and_says_so, failures)
{
	const bool dies = variant_has("dead");
	const bool times_out = !strcmp(variant, "stopped");
	struct node node;
	pthread_t killer;
	const char *log;

	OK(unsetenv("FI_LOG_LEVEL"));
	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	OK(setenv("FI_WEFT_TIMEOUT_MS", times_out ? "2500" : "3600000", 1));
	OK(setenv("FI_WEFT_LINGER_MS", variant_has("LINGER") ? "100" : "", 1));
	node = team_open(2, NULL);
	if (!rank)
		inject_all(&node, 1, INJECTS);
	meet_with_progress(&node, !rank);
	if (rank) {
		for (;;)
			nap(1);
	}
	team_stop(1);
	start_capture();
	if (dies)
		OK(pthread_create(&killer, NULL, kill_soon, NULL));
	node_close(&node);
	log = stop_capture();
	CHECK(strstr(log, WARNING));
	if (dies)
		OK(pthread_join(killer, NULL));
	else
		team_kill(1);
}

TEST(a_close_that_delivers_everything_logs_nothing)
{
	struct node node;

	OK(unsetenv("FI_LOG_LEVEL"));
	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	node = team_open(2, NULL);
	if (rank == SENDER) {
		inject_all(&node, RECEIVER, INJECTS);
		start_capture();
		node_close(&node);
		EQUAL(strlen(stop_capture()), 0);
		return;
	}
	team_reap(SENDER);
	node_close(&node);
}
