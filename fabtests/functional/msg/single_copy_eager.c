/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Single-copy eager sends: on an oversubscribed host the receiver reads a message from the sender's
 * buffer, and the send must still complete with no receive posted.
 */
#include <stdlib.h>
#include <sys/syscall.h>

#include "common/cm.h"
#include "common/system.h"

#define LEN (48 * KIB)
/* Enough messages of LEN bytes to use up a sender's credits several times. */
#define MANY 80

enum { SENDER, RECEIVER };

/* Sends enough for the receiver to check for oversubscription, which it does after each 256 KiB. */
static void warm_up(const struct node *node, int sender)
{
	for (int i = 0; i < 6; i++)
		(rank == sender ? send_pattern : recv_pattern)(node, !rank, LEN, 1000);
	exchange(node, !rank);
}

/*
 * Both ranks call this. Returns whether a send is single-copy. A send that is copied completes even
 * while its receiver is stopped.
 */
static bool uses_single_copy(const struct node *node)
{
	uint8_t *out = pattern(LEN, 7);
	bool copied = false;
	struct completion comp;

	if (rank == SENDER) {
		team_stop(RECEIVER);
		POST(node, fi_tsend(node->ep, out, LEN, NULL, RECEIVER, 7, out));
		copied = try_completion(node, &comp);
		team_resume(RECEIVER);
		EQUAL((copied ? comp : next_completion(node)).entry.err, 0);
		POST(node, fi_tinjectdata(node->ep, NULL, 0, copied, RECEIVER, 8));
	} else {
		recv_pattern(node, SENDER, LEN, 7);
		OK(fi_trecv(node->ep, NULL, 0, NULL, SENDER, 8, 0, out));
		copied = EXPECT(node, out, 0).entry.data;
	}
	free(out);
	return !copied;
}

static struct node open_oversubscribed(const struct setup *setup)
{
	struct node node;

	OK(setenv("FI_WEFT_CROWDED_HZ", "0", 1));
	node = team_open(2, setup);
	warm_up(&node, SENDER);
	CHECK(uses_single_copy(&node));
	return node;
}

static void send_many(const struct node *node, uint64_t count)
{
	for (uint64_t tag = 100; tag < 100 + count; tag++)
		send_pattern(node, RECEIVER, LEN, tag);
}

static void recv_many(const struct node *node, uint64_t count)
{
	for (uint64_t tag = 100 + count; tag-- > 100;)
		recv_pattern(node, SENDER, LEN, tag);
}

static const char *const receiver_states[] = { "polls", "sleeps", "computes", NULL };

SHM_TEST_EACH(a_single_copy_send_completes_with_no_receive, receiver_states)
{
	struct node node = open_oversubscribed(&(struct setup){ .cq.wait_obj = FI_WAIT_FD });
	int context;

	if (rank == SENDER) {
		send_many(&node, MANY);
		POST(&node, fi_tinject(node.ep, NULL, 0, RECEIVER, 1));
		meet(RECEIVER);
	} else {
		OK(fi_trecv(node.ep, NULL, 0, NULL, SENDER, 1, 0, &context));
		if (variant_has("polls"))
			EXPECT(&node, &context, 0);
		if (variant_has("sleeps"))
			sleep_in_poll(&node, &context);
		meet(SENDER);
		if (variant_has("computes"))
			EXPECT(&node, &context, 0);
		recv_many(&node, MANY);
	}
	CHECK(uses_single_copy(&node));
	team_close(&node);
}

static const char *const bounce_buffers[] = { "0", "1", NULL };

SHM_TEST_EACH(a_single_copy_burst_needs_no_receives_past_its_credit, bounce_buffers)
{
	uint8_t *bufs[MANY];
	struct node node;

	OK(setenv("FI_WEFT_SHM_BULK_AREAS", variant_has("0") ? "0" : "1", 1));
	node = open_oversubscribed(NULL);
	if (rank == SENDER) {
		team_stop(RECEIVER);
		for (size_t i = 0; i < MANY; i++) {
			bufs[i] = pattern(LEN, 100 + i);
			POST(&node, fi_tsend(node.ep, bufs[i], LEN, NULL, RECEIVER, 100 + i, NULL));
		}
		team_resume(RECEIVER);
		for (size_t i = 0; i < MANY; i++)
			EXPECT(&node, NULL, 0);
		for (size_t i = 0; i < MANY; i++)
			free(bufs[i]);
	}
	exchange(&node, !rank);
	if (rank == RECEIVER)
		recv_many(&node, MANY);
	team_close(&node);
}

SHM_TEST(a_single_copy_sender_keeps_its_credits_past_the_budget)
{
	const uint64_t window = 3 * MIB / 4 / (LEN + KIB);
	struct node node;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	node = open_oversubscribed(NULL);
	for (int round = 0; round < 5; round++) {
		if (rank == SENDER)
			send_many(&node, window);
		exchange(&node, !rank);
		if (rank == RECEIVER)
			recv_many(&node, window);
		exchange(&node, !rank);
	}
	team_close(&node);
}

static const char *const timings[] = { "posted", "unexpected", NULL };

static size_t len_of(size_t i)
{
	return i % 2 ? 8 : LEN;
}

/*
 * Posts this rank's send or receive of message @i, and returns its buffer. A receive is in three
 * pieces.
 */
static uint8_t *post_side(const struct node *node, size_t i)
{
	uint8_t *buf = pattern(LEN, rank == SENDER ? i : MANY);
	const struct iovec pieces[] = { { buf, 5 }, { buf + 5, 0 }, { buf + 5, LEN - 5 } };

	if (rank == SENDER)
		POST(node, fi_tsend(node->ep, buf, len_of(i), NULL, RECEIVER, 1, NULL));
	else
		POST(node, fi_trecvv(node->ep, pieces, NULL, COUNT(pieces), SENDER, 1, 0, buf));
	return buf;
}

SHM_TEST_EACH(single_copy_receives_complete_in_order, timings)
{
	struct node node = open_oversubscribed(NULL);
	const int later = variant_has("posted") ? SENDER : RECEIVER;
	uint8_t *bufs[MANY];

	if (rank == later)
		meet_with_progress(&node, !rank);
	for (size_t i = 0; i < MANY; i++)
		bufs[i] = post_side(&node, i);
	if (rank != later)
		meet_with_progress(&node, !rank);
	for (size_t i = 0; i < MANY; i++) {
		const struct completion comp = EXPECT(&node, rank == SENDER ? NULL : bufs[i], 0);

		if (rank == RECEIVER) {
			EQUAL(comp.entry.len, len_of(i));
			CHECK(has_pattern(bufs[i], comp.entry.len, i));
		}
	}
	for (size_t i = 0; i < MANY; i++)
		free(bufs[i]);
	team_close(&node);
}

SHM_TEST(a_single_copy_send_succeeds_if_its_receiver_sees_it_and_closes)
{
	struct node node = open_oversubscribed(NULL);

	if (rank == SENDER)
		send_pattern(&node, RECEIVER, LEN, 1);
	else
		await_arrival(&node, SENDER, 1);
	node_close(&node);
}

SHM_TEST(a_shutdown_waits_until_single_copy_messages_are_read)
{
	uint8_t *buf = pattern(LEN, rank == SENDER);
	struct cm_node cm;

	OK(setenv("FI_WEFT_CROWDED_HZ", "0", 1));
	OK(setenv("FI_WEFT_LINGER_MS", "60000", 1));
	team(2);
	cm = cm_connect_pair(NULL);
	warm_up(&cm.node, SENDER);
	if (rank == RECEIVER)
		OK(fi_trecv(cm.node.ep, buf, LEN, NULL, 0, 1, 0, buf));
	barrier();
	if (rank == SENDER) {
		POST(&cm.node, fi_tsend(cm.node.ep, buf, LEN, NULL, 0, 1, buf));
		OK(fi_shutdown(cm.node.ep, 0));
	}
	barrier();
	EXPECT(&cm.node, buf, 0);
	CHECK(has_pattern(buf, LEN, 1));
	cm_close(&cm);
	free(buf);
}

static const char *const moments[] = { "at the start", "midway", NULL };

SHM_TEST_EACH(single_copy_is_not_used_where_cross_memory_reads_are_refused, moments)
{
	struct node node;

	if (variant_has("start")) {
		OK(setenv("FI_WEFT_CROWDED_HZ", "0", 1));
		refuse_syscall(SYS_process_vm_readv);
		node = team_open(2, NULL);
	} else {
		node = open_oversubscribed(NULL);
		refuse_syscall(SYS_process_vm_readv);
		barrier();
	}
	(rank == SENDER ? send_many : recv_many)(&node, variant_has("start") ? MANY : 1);
	exchange(&node, !rank);
	CHECK(!uses_single_copy(&node));
	team_close(&node);
}

SHM_TEST(single_copy_senders_that_cannot_read_each_other_close_without_waiting)
{
	uint8_t *buf = pattern(LEN, 0);
	struct node node;

	OK(setenv("FI_WEFT_LINGER_MS", "3600000", 1));
	node = open_oversubscribed(NULL);
	warm_up(&node, RECEIVER);
	refuse_syscall(SYS_process_vm_readv);
	barrier();
	OK(fi_tsend(node.ep, buf, LEN, NULL, !rank, 1, NULL));
	team_close(&node);
	free(buf);
}

SHM_TEST(single_copy_is_not_used_on_a_host_that_is_not_oversubscribed)
{
	struct node node;

	OK(setenv("FI_WEFT_CROWDED_HZ", "1G", 1));
	node = team_open(2, NULL);
	warm_up(&node, SENDER);
	CHECK(!uses_single_copy(&node));
	team_close(&node);
}
