/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Overwriting a buffer as soon as the program has it back. The kernel may still refer to pages that
 * were spliced into a socket, so the peer is kept from reading until they have been overwritten.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/region.h"
#include "common/stats.h"
#include "common/tcp.h"
#include "common/testbed.h"

/* Only rank 0 can stop another rank, so it only controls. Each round has a sender of its own. */
enum { CONTROLLER, RECEIVER, FIRST_SENDER };
/* Indexes into board->words. */
enum { OVERWRITTEN, SUCCEEDED };

#define TAG 1
#define OVERWRITE 0xee
/* Seconds in which a rank does all that it can without its stopped peer. */
#define TURN 0.02

static const struct round {
	size_t len;
	bool matched; /* the receiver answers the start of the message before it is stopped */
} rounds[] = {
	{ 64 * KIB, false }, { 100 * KIB, false }, { MIB, false },
	{ 8 * MIB, false },  { 8 * MIB, true },
};

static uint8_t *send_buf; /* all ranks share it in the variant with a kill */
static size_t send_len;

/* Before weft's exit handler, this races with the service thread on purpose. */
__attribute__((no_sanitize("thread"))) static void overwrite(void)
{
	volatile uint8_t *const bytes = send_buf;

	for (size_t i = 0; i < send_len; i++)
		bytes[i] = OVERWRITE;
	board->words[OVERWRITTEN] = true;
}

static bool has_overwritten_bytes(const uint8_t *buf, size_t len)
{
	uint8_t run[8];

	memset(run, OVERWRITE, sizeof(run));
	return memmem(buf, len, run, sizeof(run));
}

static void control_round(const struct round *round, int sender)
{
	board->words[OVERWRITTEN] = board->words[SUCCEEDED] = false;
	meet(RECEIVER);
	meet(sender);
	meet(RECEIVER);
	team_stop(RECEIVER);
	meet(sender);
	meet(sender);
	if (round->matched) {
		team_stop(sender);
		team_resume(RECEIVER);
		nap(TURN);
		team_stop(RECEIVER);
		team_resume(sender);
	}
	meet(sender);
	meet(sender);
	/* A completion may have to wait for the receiver. The other ways must not. */
	if (!variant_has("success"))
		team_reap(sender);
	if (variant_has("kill"))
		overwrite();
	team_resume(RECEIVER);
	if (variant_has("success"))
		team_reap(sender);
	meet(RECEIVER);
	meet(RECEIVER);
}

/* A message that is too long to be pushed first lets the connection's window and buffers grow. */
static fi_addr_t connect_to(const struct node *node, int other)
{
	fi_addr_t peer;

	meet(other);
	peer = insert_rank(node, other);
	(rank == RECEIVER ? recv_pattern : send_pattern)(node, peer, 5 * MIB, 0);
	meet_with_progress(node, other);
	return peer;
}

static void overwrite_on_completion(const struct node *node, double duration)
{
	struct completion comp;

	for (const double end = seconds() + duration;
	     !board->words[OVERWRITTEN] && seconds() < end;) {
		if (!try_completion(node, &comp) || !comp.entry.op_context)
			continue;
		overwrite();
		board->words[SUCCEEDED] = !comp.entry.err;
	}
}

static void send_round(const struct round *round)
{
	static struct node node;

	meet(CONTROLLER);
	fill(send_buf, send_len, TAG);
	/* Exit handlers run in reverse order. */
	if (variant_has("after weft"))
		OK(atexit(overwrite));
	node = node_open(NULL);
	if (variant_has("before weft"))
		OK(atexit(overwrite));
	EQUAL(connect_to(&node, RECEIVER), 0);
	meet(CONTROLLER);
	OK(fi_tsend(node.ep, send_buf, send_len, NULL, 0, TAG, send_buf));
	overwrite_on_completion(&node, TURN);
	meet(CONTROLLER);
	meet_with_progress(&node, CONTROLLER);
	overwrite_on_completion(&node, TURN);
	meet(CONTROLLER);

	if (variant_has("kill"))
		perish();
	if (variant_has("exit"))
		exit(EXIT_SUCCESS);
	if (variant_has("error"))
		CHECK(tcp_break_connections());
	if (!variant_has("close")) {
		overwrite_on_completion(&node, WAIT_LIMIT);
		CHECK(board->words[OVERWRITTEN]);
	}
	node_close(&node);
	overwrite();
}

static void receive_round(const struct round *round, int sender)
{
	uint8_t *buf = pattern(round->len, 0);
	struct completion comp;
	struct node node;
	fi_addr_t peer;

	meet(CONTROLLER);
	node = node_open(NULL);
	peer = connect_to(&node, sender);
	OK(fi_trecv(node.ep, buf, round->len, NULL, peer, TAG, 0, buf));
	meet(CONTROLLER);
	meet_with_progress(&node, CONTROLLER);
	progress_for(&node, TURN);
	if (!variant_has("success"))
		tcp_break_connections();
	while (is_connected_to(&node, peer))
		progress(&node);
	fi_cancel(&node.ep->fid, buf);
	comp = next_completion(&node);
	CHECK(comp.entry.op_context == buf && board->words[OVERWRITTEN]);
	CHECK(comp.entry.err ? !has_overwritten_bytes(buf, round->len) :
			       has_pattern(buf, round->len, TAG));
	CHECK(!variant_has("success") || (!comp.entry.err && board->words[SUCCEEDED]));
	node_close(&node);
	free(buf);
	meet(CONTROLLER);
}

static const char *const returns[] = { "success",
				       "error",
				       "close",
				       "kill",
				       "exit, after weft's handler",
				       "exit, before weft's handler",
				       NULL };

TCP_NET_TEST_EACH(no_receive_gets_bytes_written_after_the_sender_had_its_buffer_back, returns)
{
	/* A closing sender gives up on its stopped peer. */
	if (!variant_has("success"))
		setenv("FI_WEFT_LINGER_MS", "20", 1);
	send_buf = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE,
			MAP_ANONYMOUS | (variant_has("kill") ? MAP_SHARED : MAP_PRIVATE), -1, 0);
	CHECK(send_buf != MAP_FAILED);
	testbed_team("0100000");
	/* A sender that still runs must not rely on the receiver's seeing the connection end. */
	if (rank == CONTROLLER && !variant_has("success") && !variant_has("kill"))
		testbed_drop_any("iifname port0 tcp flags & (fin | rst) != 0");
	EQUAL(team_size, FIRST_SENDER + COUNT(rounds));
	for (int sender = FIRST_SENDER; sender < team_size; sender++) {
		const struct round *round = &rounds[sender - FIRST_SENDER];

		send_len = round->len;
		if (rank == CONTROLLER)
			control_round(round, sender);
		else if (rank == RECEIVER)
			receive_round(round, sender);
		else if (rank == sender)
			send_round(round);
	}
}

static const size_t rma_lens[] = { 20 * KIB, 100 * KIB, MIB, 4 * MIB };

static struct side open_pair(uint64_t order)
{
	const struct setup setup = with_mr_mode("", (struct setup){ .order = order });
	struct side side = side_on(testbed_open("01", &setup), 4 * MIB);

	(rank ? recv_pattern : send_pattern)(&side.node, side.other, 4 * MIB, 0);
	return side;
}

/* The initiator asks for the earliest completion, and the target is stopped at first. */
NET_TEST(a_write_places_nothing_that_was_written_after_its_completion)
{
	struct side side = open_pair(FI_ORDER_SAW);

	for (size_t i = 0; i < COUNT(rma_lens); i++) {
		struct completion comp;
		bool early;

		meet_with_progress(&side.node, !rank);
		if (!rank) {
			fill(side.own.bytes, rma_lens[i], i);
			team_stop(1);
			OK(write_flags(&side, 0, rma_lens[i], side.peer, &side,
				       FI_INJECT_COMPLETE));
			progress_for(&side.node, TURN);
			early = try_completion(&side.node, &comp);
			if (!early) {
				team_resume(1);
				comp = next_completion(&side.node);
			}
			memset(side.own.bytes, OVERWRITE, rma_lens[i]);
			team_resume(1);
			CHECK(!comp.entry.err && comp.entry.op_context == &side);
		}
		exchange(&side.node, side.other);
		CHECK(!rank || has_pattern(side.shared.bytes, rma_lens[i], i));
	}
	side_close(&side);
}

/* Rank 0 overwrites the region that has been read, once the variant's event allows that. */
static void overwrite_after_read(struct side *side, size_t len)
{
	struct completion comp;

	if (variant_has("message")) {
		OK(fi_trecv(side->node.ep, NULL, 0, NULL, 1, TAG, 0, side));
		progress_for(&side->node, TURN);
		if (!try_completion(&side->node, &comp)) {
			team_resume(1);
			EXPECT(&side->node, side, 0);
		}
		memset(side->shared.bytes, OVERWRITE, len);
		return;
	}
	progress_for(&side->node, TURN);
	if (variant_has("close")) {
		OK(fi_close(&side->shared.mr->fid));
		memset(side->shared.bytes, OVERWRITE, len);
		side->shared.mr = mr_open(&side->node,
					  &(struct iovec){ side->shared.bytes, 4 * MIB }, 1,
					  REMOTE | LOCAL, NULL);
	}
}

/* Rank 1 posts a read and whatever follows it. Returns how many completions will come. */
static int post_read_and_successor(const struct side *side, size_t len)
{
	const struct node *node = &side->node;
	const struct remote last = remote_offset(side->peer, len - sizeof(uint64_t));
	static const uint64_t one = 1;

	OK(read_flags(side, 0, len, side->peer, side->own.bytes, 0));
	if (variant_has("message"))
		OK(fi_tsend(node->ep, NULL, 0, NULL, 0, TAG, NULL));
	else if (variant_has("write"))
		OK(fi_write(node->ep, side->shared.bytes, 4 * KIB, NULL, 0, side->peer.addr,
			    side->peer.key, NULL));
	else if (variant_has("atomic"))
		OK(fi_atomic(node->ep, &one, 1, NULL, 0, last.addr, last.key, FI_UINT64, FI_SUM,
			     NULL));
	return variant_has("close") ? 1 : 2;
}

static const char *const successors[] = { "a write", "an atomic", "a message", "a close", NULL };

/* The initiator is stopped while the target answers, so the answer waits in the kernel. */
NET_TEST_EACH(the_answer_to_a_read_is_not_changed_by_what_follows_it, successors)
{
	struct side side = open_pair(FI_ORDER_WAR | FI_ORDER_SAR);

	for (size_t i = 0; i < COUNT(rma_lens); i++) {
		if (!rank)
			fill(side.shared.bytes, rma_lens[i], i);
		side.peer = exchange_keys(&side.node, side.shared.mr);
		meet(!rank);
		if (!rank) {
			meet(1);
			team_stop(1);
			overwrite_after_read(&side, rma_lens[i]);
			team_resume(1);
		} else {
			int left = post_read_and_successor(&side, rma_lens[i]);

			progress(&side.node);
			for (meet(0); left; left--) {
				const struct completion comp = next_completion(&side.node);

				CHECK(!comp.entry.err || variant_has("close"));
				if (comp.entry.op_context && !comp.entry.err)
					CHECK(has_pattern(side.own.bytes, rma_lens[i], i));
			}
		}
		meet_with_progress(&side.node, !rank);
	}
	side_close(&side);
}
