/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, close or are replaced. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"

#define BYSTANDER 1
#define STEPS 6
#define WINDOW 8

/* Each of these travels differently. */
static const struct way {
	size_t len;
	uint64_t flags;
} ways[] = {
	{ 8, FI_DELIVERY_COMPLETE },
	{ 8, FI_MATCH_COMPLETE },
	{ 60 * KIB, FI_DELIVERY_COMPLETE },
	{ 2 * MIB, 0 },
};

static void post_window(const struct node *node, const struct way *way, fi_addr_t peer,
			const uint8_t *out, uint8_t *in)
{
	for (uint64_t i = 0; i < WINDOW; i++) {
		OK(tsend_flags(node, out, way->len, peer, i, (void *)(out + i), way->flags));
		OK(fi_trecv(node->ep, in + i * way->len, way->len, NULL, peer, i, 0, in + i));
	}
}

/*
 * Step 0 never enables the endpoint, and step 1 dies in the handshake. The others are connected,
 * and die after more and more turns of sending and receiving.
 */
static _Noreturn void play_victim(const struct node *node, const struct way *way, int step,
				  uint8_t *out, uint8_t *in)
{
	meet(0);
	if (step)
		OK(fi_enable(node->ep));
	if (step > 1)
		exchange(node, 0);
	meet(0);
	if (step)
		post_window(node, way, 0, out, in);
	for (int turn = 0; step > 2 && turn < 1 << 2 * (step - 3); turn++) {
		nap(200e-6);
		progress(node);
	}
	board->words[0] = (uint64_t)(seconds() * 1e6);
	perish();
}

/* Every operation completes exactly once, and one that succeeds is whole. */
static void outlive(const struct node *node, const struct way *way, int victim, int step,
		    uint8_t *out, uint8_t *in)
{
	bool sent[WINDOW] = { 0 }, received[WINDOW] = { 0 };
	int never;

	memset(in, 0, WINDOW * way->len);
	meet(victim);
	if (step > 1)
		exchange(node, (fi_addr_t)victim);
	OK(fi_trecv(node->ep, NULL, 0, NULL, (fi_addr_t)victim, WINDOW, 0, &never));
	post_window(node, way, (fi_addr_t)victim, out, in);
	meet(victim);
	for (int left = 2 * WINDOW + 1; left; left--) {
		const struct done done = next(node);
		const bool is_send = done.entry.flags & FI_SEND;
		const size_t i = (uintptr_t)done.entry.op_context - (uintptr_t)(is_send ? out : in);

		CHECK(!done.entry.err || done.entry.err == FI_ECONNRESET ||
		      done.entry.err == FI_ECONNREFUSED);
		if (done.entry.op_context == &never) {
			CHECK(done.entry.err);
			continue;
		}
		CHECK(i < WINDOW && !(is_send ? sent : received)[i]);
		(is_send ? sent : received)[i] = true;
		CHECK(is_send || done.entry.err || !memcmp(in + i * way->len, out, way->len));
	}
	CHECK(seconds() - (double)board->words[0] * 1e-6 < 1);
	team_reap(victim);

	OK(fi_tsend(node->ep, NULL, 0, NULL, (fi_addr_t)victim, 0, &never));
	EXPECT(node, &never, FI_ECONNREFUSED);
	OK(fi_trecv(node->ep, NULL, 0, NULL, (fi_addr_t)victim, WINDOW, 0, &never));
	EXPECT(node, &never, FI_ECONNREFUSED);
}

static void kill_at_every_step(void)
{
	enum { VICTIMS = COUNT(ways) * STEPS };
	struct node node = team_open(2 + VICTIMS, &(struct setup){ .disabled = true });
	uint8_t *out = pattern(2 * MIB, 1), *in = malloc(2 * MIB * WINDOW);

	CHECK(in);
	if (rank > BYSTANDER)
		play_victim(&node, &ways[(rank - 2) / STEPS], (rank - 2) % STEPS, out, in);
	OK(fi_enable(node.ep));
	for (int i = 0; i < VICTIMS; i++) {
		if (!rank)
			outlive(&node, &ways[i / STEPS], 2 + i, i % STEPS, out, in);
		meet(!rank);
		(rank ? send_pattern : recv_pattern)(&node, !rank, 300 * KIB, (uint64_t)i);
	}
	EXPECT_QUIET(&node);
	meet(!rank);
	node_close(&node);
	free(in);
	free(out);
}

TEST(a_peer_killed_at_any_step_fails_its_operations_and_no_others)
{
	kill_at_every_step();
}

TEST(a_peer_killed_at_any_step_of_streaming_fails_its_operations)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	setenv("FI_WEFT_SHM_BULK_AREAS", "0", 1);
	kill_at_every_step();
}

TEST(a_death_wakes_a_sleeping_reader)
{
	struct node node = team_open(2, &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;

	if (rank) {
		nap(0.1);
		perish();
	}
	OK(fi_recv(node.ep, NULL, 0, NULL, 1, &node));
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	node_close(&node);
}

TEST(what_a_dead_peer_sent_whole_is_received_and_the_rest_fails)
{
	struct node node = team_open(2, NULL);
	uint8_t *buf = pattern(MIB, 0);

	exchange(&node, !rank);
	if (rank) {
		send_pattern(&node, 0, 20000, 1);
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 2, NULL));
		send_pattern(&node, 0, 8, 3);
		perish();
	}
	team_reap(1);
	recv_pattern(&node, 1, 8, 3);
	recv_pattern(&node, 1, 20000, 1);
	OK(fi_trecv(node.ep, buf, MIB, NULL, ANY, 2, 0, buf));
	EXPECT(&node, buf, FI_ECONNRESET);
	node_close(&node);
	free(buf);
}

/* Rank 1 holds the port first and dies with a message unread. Rank 2 then takes its place. */
static struct node replace_server(uint32_t format)
{
	struct node node;

	enter_namespaces(CLONE_NEWNET);
	team(3);
	if (rank == 2)
		meet(0);
	node = node_open(&(struct setup){ .addr_format = format, .service = rank ? "7000" : NULL });
	meet(rank ? 0 : 1);
	if (rank == 1)
		pause();
	if (!rank) {
		EQUAL(insert(&node, 1), 0);
		send_pattern(&node, 0, 8, 1);
		OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 9, 0, NULL));
		team_kill(1);
		EXPECT(&node, NULL, FI_ECONNRESET);
		meet(2);
		meet(2);
	}
	return node;
}

static void receive_only(const struct node *node, uint64_t tag)
{
	uint8_t buf[8];

	OK(fi_trecv(node->ep, buf, sizeof(buf), NULL, ANY, 0, UINT64_MAX, buf));
	EQUAL(EXPECT(node, buf, 0).entry.tag, tag);
	send_pattern(node, insert(node, 0), 8, 4);
}

TEST(a_new_process_never_gets_a_dead_ones_messages)
{
	struct node node = replace_server(FI_FORMAT_UNSPEC);

	if (rank) {
		receive_only(&node, 3);
	} else {
		const fi_addr_t successor = insert(&node, 2);

		OK(fi_tsend(node.ep, NULL, 0, NULL, 0, 2, &node));
		EXPECT(&node, &node, FI_ECONNREFUSED);
		send_pattern(&node, successor, 8, 3);
		EQUAL(await_arrival(&node, ANY, 4).source, successor);
	}
	meet(2 - rank);
	node_close(&node);
}

TEST(a_socket_address_reaches_the_successor_with_new_messages_only)
{
	struct node node = replace_server(FI_SOCKADDR_IN);

	if (rank) {
		receive_only(&node, 3);
	} else {
		send_pattern(&node, 0, 8, 3);
		recv_pattern(&node, 0, 8, 4);
	}
	meet(2 - rank);
	node_close(&node);
}

TEST(a_tiny_dev_shm_is_enough_and_sigkill_leaves_nothing_behind)
{
	static const char *const places[] = { "/dev/shm", "/tmp", "/run" };
	struct fi_info *info;
	struct node node;

	enter_namespaces(CLONE_NEWNS | CLONE_NEWIPC);
	/* The provider is loaded first, in case it lies in one of these places. */
	OK(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &info));
	fi_freeinfo(info);
	for (size_t i = 0; i < COUNT(places); i++)
		OK(mount("none", places[i], "tmpfs", 0, "size=1m"));

	node = team_open(9, NULL);
	for (int other = 1; other < team_size; other++) {
		for (size_t len = KIB; len <= 4 * MIB && (!rank || rank == other); len *= 2)
			(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : (fi_addr_t)other,
							     len, len);
	}
	barrier();
	if (rank)
		perish();
	for (int other = 1; other < team_size; other++)
		team_reap(other);
	for (size_t i = 0; i < COUNT(places); i++)
		EQUAL(count_entries(places[i]), 0);
	node_close(&node);
}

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
		CHECK(next(&node).entry.err);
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

/* The sender is in the middle of writing pieces into the buffer, or stopped there. */
TEST(after_close_nobody_touches_a_receive_buffer)
{
	const size_t len = 32 * MIB;
	uint8_t *buf = pattern(len, 1), *zeros = calloc(1, len);

	CHECK(zeros);
	team(2);
	for (int round = 0; round < 8; round++) {
		struct node node = node_open(NULL);

		barrier();
		exchange(&node, insert(&node, !rank));
		if (rank) {
			OK(fi_tsend(node.ep, buf, len, NULL, 0, 1, buf));
			CHECK(next(&node).entry.op_context == buf);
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
	send_pattern(&own, insert(&own, 0), MIB, 7);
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
	if (rank && fork())
		perish();
	if (rank) {
		for (const double end = seconds() + 2 * PATIENCE;
		     !board->words[0] && seconds() < end;)
			nap(10e-3);
		_exit(EXIT_SUCCESS);
	}
	OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &node));
	CHECK(next(&node).entry.err);
	board->words[0] = true;
	node_close(&node);
}
