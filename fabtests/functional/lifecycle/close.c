/* SPDX-License-Identifier: BSD-2-Clause */
/* Closing and forking with operations under way. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"

TEST(close_delivers_what_was_sent_just_before)
{
	struct node node = team_open(2, NULL);
	uint8_t *small = pattern(100, 1), *large = pattern(MIB, 2);

	if (rank) {
		OK(fi_tinject(node.ep, small, 100, 0, 1));
		OK(fi_tsend(node.ep, large, MIB, NULL, 0, 2, NULL));
	} else {
		recv_pattern(&node, ANY, MIB, 2);
		team_reap(1);
		recv_pattern(&node, 1, 100, 1);
	}
	node_close(&node);
	free(large);
	free(small);
}

TEST(close_gives_up_on_a_send_that_nobody_wants)
{
	uint8_t *buf = pattern(MIB, 0);
	struct node node;

	setenv("FI_WEFT_LINGER_MS", "50", 1);
	node = team_open(2, NULL);
	exchange(&node, !rank);
	if (rank) {
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 1, NULL));
		OK(fi_close(&node.ep->fid));
		node.ep = NULL;
		EXPECT_QUIET(&node);
		meet(0);
	} else {
		meet(1);
		OK(fi_trecv(node.ep, buf, MIB, NULL, ANY, 1, 0, buf));
		EXPECT(&node, buf, FI_ESHUTDOWN);
	}
	team_close(&node);
	free(buf);
}

TEST(an_orderly_close_fails_sends_but_leaves_receives_to_cancel)
{
	struct node node = team_open(2, NULL);
	int send, receive;

	exchange(&node, !rank);
	if (!rank) {
		OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &receive));
		OK(tsend_flags(&node, NULL, 0, 1, 1, &send, FI_MATCH_COMPLETE));
	}
	barrier();
	if (!rank) {
		EXPECT(&node, &send, FI_ESHUTDOWN);
		EXPECT_QUIET(&node);
		OK(fi_cancel(&node.ep->fid, &receive));
		EXPECT(&node, &receive, FI_ECANCELED);
	}
	node_close(&node);
}

/*
 * At the close, the sender is writing pieces into the receive buffer, or is stopped in the middle
 * of that.
 */
TEST(after_close_nobody_touches_a_receive_buffer)
{
	const size_t len = 32 * MIB;
	uint8_t *buf = pattern(len, 1), *zeros = calloc(1, len);

	CHECK(zeros);
	team(2);
	for (int round = 0; round < 8; round++) {
		struct node node = node_open(NULL);

		barrier();
		exchange(&node, insert_rank(&node, !rank));
		if (rank) {
			OK(fi_tsend(node.ep, buf, len, NULL, 0, 1, buf));
			CHECK(next_completion(&node).entry.op_context == buf);
			team_close(&node);
			continue;
		}
		await_arrival(&node, ANY, 1);
		OK(fi_trecv(node.ep, buf, len, NULL, ANY, 1, 0, buf));
		for (int turn = 0; turn <= round; turn++)
			progress(&node);
		if (round % 4 == 3)
			team_stop(1);
		node_close(&node);
		memset(buf, 0, len);
		team_resume(1);
		barrier();
		CHECK(!memcmp(buf, zeros, len));
	}
	free(zeros);
	free(buf);
}

static void use_inherited(struct node *node)
{
	struct fi_cq_tagged_entry entry;
	struct node own;

	EQUAL(fi_tinject(node->ep, NULL, 0, 0, 1), -FI_EOPBADSTATE);
	EQUAL(fi_trecv(node->ep, NULL, 0, NULL, ANY, 0, 0, NULL), -FI_EOPBADSTATE);
	EQUAL(fi_cq_read(node->cq, &entry, 1), -FI_EOPBADSTATE);
	EQUAL(fi_av_insert(node->av, board->names[0], 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	node_close(node);
	if (!THREADS_AFTER_FORK)
		return;
	own = node_open(NULL);
	send_pattern(&own, insert_rank(&own, 0), MIB, 7);
	node_close(&own);
}

TEST(a_forked_child_does_not_disturb_its_parent)
{
	struct node node = team_open(2, NULL);
	int status = -1;
	pid_t child;

	exchange(&node, !rank);
	if (rank) {
		child = fork();
		if (!child) {
			use_inherited(&node);
			_exit(EXIT_SUCCESS);
		}
		EQUAL(waitpid(child, &status, 0), child);
		EQUAL(status, 0);
		send_pattern(&node, 0, MIB, 8);
	} else {
		if (THREADS_AFTER_FORK)
			recv_pattern(&node, ANY, MIB, 7);
		recv_pattern(&node, 1, MIB, 8);
	}
	team_close(&node);
}

TEST(a_forked_child_does_not_keep_its_dead_parent_looking_alive)
{
	struct node node = team_open(2, NULL);

	exchange(&node, !rank);
	/*
	 * Wait until rank 0 has the exchange: what rank 1 has injected could be lost when it dies.
	 */
	meet_with_progress(&node, !rank);
	if (rank && fork())
		perish();
	if (rank) {
		for (const double end = seconds() + 2 * WAIT_LIMIT;
		     !board->words[0] && seconds() < end;)
			nap(10e-3);
		_exit(EXIT_SUCCESS);
	}
	OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &node));
	CHECK(next_completion(&node).entry.err);
	board->words[0] = true;
	node_close(&node);
}

TEST(injects_below_the_budget_outlive_their_sender_whatever_it_has_not_read)
{
	enum { UNREAD = 200, INJECTS = 600 };
	struct node node;
	uint8_t buf[4 * KIB];

	setenv("FI_WEFT_LINGER_MS", "0", 1);
	node = team_open(2, NULL);
	exchange(&node, !rank);
	for (int i = 0; !rank && i < UNREAD; i++)
		POST(&node, fi_tinject(node.ep, NULL, 0, 1, 0));
	barrier();
	for (uint64_t i = 0; rank && i < INJECTS; i++) {
		fill(buf, sizeof(buf), i);
		POST(&node, fi_tinject(node.ep, buf, sizeof(buf), 0, i));
	}
	if (rank) {
		/*
		 * An inject that has started may finish in a later call, so wait for a send behind
		 * them all.
		 */
		POST(&node, tsend_flags(&node, NULL, 0, 0, INJECTS, NULL, FI_TRANSMIT_COMPLETE));
		EXPECT(&node, NULL, 0);
	} else {
		await_arrival(&node, ANY, INJECTS);
		team_reap(1);
		for (uint64_t i = 0; i < INJECTS; i++)
			recv_pattern(&node, ANY, sizeof(buf), i);
	}
	node_close(&node);
}

TEST(endpoints_that_close_with_rendezvous_sends_to_each_other_do_not_wait)
{
	uint8_t *buf = pattern(MIB, 0);
	struct node node;

	setenv("FI_WEFT_LINGER_MS", "3600000", 1);
	node = team_open(2, NULL);
	OK(fi_send(node.ep, buf, MIB, NULL, 0, NULL));
	OK(fi_send(node.ep, buf, MIB, NULL, 1, NULL));
	team_close(&node);
	free(buf);
}
