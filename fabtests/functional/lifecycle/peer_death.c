/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die or are replaced. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"

#define BYSTANDER 1
#define STEPS 6
#define WINDOW 8

/* Lengths and flags, each of which makes a send use a different protocol. */
static const struct protocol {
	size_t len;
	uint64_t flags;
} protocols[] = {
	{ 8, FI_DELIVERY_COMPLETE },
	{ 8, FI_MATCH_COMPLETE },
	{ 60 * KIB, FI_DELIVERY_COMPLETE },
	{ 2 * MIB, 0 },
};

static void post_window(const struct node *node, const struct protocol *protocol, fi_addr_t peer,
			const uint8_t *out, uint8_t *in)
{
	for (uint64_t i = 0; i < WINDOW; i++) {
		OK(tsend_flags(node, out, protocol->len, peer, i, (void *)(out + i),
			       protocol->flags));
		OK(fi_trecv(node->ep, in + i * protocol->len, protocol->len, NULL, peer, i, 0,
			    in + i));
	}
}

/*
 * A victim's whole run. At step 0 it never enables its endpoint, and at step 1 it dies in the
 * handshake. At later steps it connects, and dies after more and more turns of sending and
 * receiving.
 */
static _Noreturn void run_victim(const struct node *node, const struct protocol *protocol, int step,
				 uint8_t *out, uint8_t *in)
{
	meet(0);
	if (step)
		OK(fi_enable(node->ep));
	if (step > 1)
		exchange(node, 0);
	meet(0);
	if (step)
		post_window(node, protocol, 0, out, in);
	for (int turn = 0; step > 2 && turn < 1 << 2 * (step - 3); turn++) {
		nap(200e-6);
		progress(node);
	}
	board->words[0] = (uint64_t)(seconds() * 1e6);
	perish();
}

/*
 * Checks that every operation with @victim completes exactly once, and that a successful receive is
 * intact.
 */
static void check_survivor(const struct node *node, const struct protocol *protocol, int victim,
			   int step, uint8_t *out, uint8_t *in)
{
	bool sent[WINDOW] = { 0 }, received[WINDOW] = { 0 };
	int never;

	memset(in, 0, WINDOW * protocol->len);
	meet(victim);
	if (step > 1)
		exchange(node, (fi_addr_t)victim);
	OK(fi_trecv(node->ep, NULL, 0, NULL, (fi_addr_t)victim, WINDOW, 0, &never));
	post_window(node, protocol, (fi_addr_t)victim, out, in);
	meet(victim);
	for (int left = 2 * WINDOW + 1; left; left--) {
		const struct completion comp = next_completion(node);
		const bool is_send = comp.entry.flags & FI_SEND;
		const size_t i = (uintptr_t)comp.entry.op_context - (uintptr_t)(is_send ? out : in);

		CHECK(!comp.entry.err || comp.entry.err == FI_ECONNRESET ||
		      comp.entry.err == FI_ECONNREFUSED);
		if (comp.entry.op_context == &never) {
			CHECK(comp.entry.err);
			continue;
		}
		CHECK(i < WINDOW && !(is_send ? sent : received)[i]);
		(is_send ? sent : received)[i] = true;
		CHECK(is_send || comp.entry.err ||
		      !memcmp(in + i * protocol->len, out, protocol->len));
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
	enum { VICTIMS = COUNT(protocols) * STEPS };
	struct node node;
	uint8_t *out = pattern(2 * MIB, 1), *in = malloc(2 * MIB * WINDOW);

	/* Each death must be noticed within a second. */
	run_alone();
	node = team_open(2 + VICTIMS, &(struct setup){ .disabled = true });
	CHECK(in);
	if (rank > BYSTANDER)
		run_victim(&node, &protocols[(rank - 2) / STEPS], (rank - 2) % STEPS, out, in);
	OK(fi_enable(node.ep));
	for (int i = 0; i < VICTIMS; i++) {
		if (!rank)
			check_survivor(&node, &protocols[i / STEPS], 2 + i, i % STEPS, out, in);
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

SHM_TEST(a_peer_killed_at_any_step_of_sar_fails_its_operations)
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
	uint8_t *buf = pattern(MIB, 0), last[8];

	exchange(&node, !rank);
	if (rank) {
		send_pattern(&node, 0, 20000, 1);
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 2, NULL));
		fill(last, sizeof(last), 3);
		OK(tsend_flags(&node, last, sizeof(last), 0, 3, last, FI_TRANSMIT_COMPLETE));
		EXPECT(&node, last, 0);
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

/* Rank 1 holds port 7000 first, and dies with a message unread. Rank 2 then opens the same port. */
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
		EQUAL(insert_rank(&node, 1), 0);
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
	send_pattern(node, insert_rank(node, 0), 8, 4);
}

TEST(a_new_process_never_gets_a_dead_ones_messages)
{
	struct node node = replace_server(FI_FORMAT_UNSPEC);

	if (rank) {
		receive_only(&node, 3);
	} else {
		const fi_addr_t successor = insert_rank(&node, 2);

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

SHM_TEST(a_tiny_dev_shm_is_enough_and_sigkill_leaves_nothing_behind)
{
	static const char *const places[] = { "/dev/shm", "/tmp", "/run" };
	struct node node;

	enter_namespaces(CLONE_NEWNS | CLONE_NEWIPC);
	/* The provider is loaded first, in case the new mounts would hide it. */
	load_provider();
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

/* Opens another node in this process, on port 7000. */
static struct node open_server(uint32_t format)
{
	return node_open(&(struct setup){ .addr_format = format, .service = "7000" });
}

TEST(a_node_and_service_outlast_the_native_address_they_shared_a_peer_with)
{
	struct node client, server;
	fi_addr_t native, by_service;

	enter_namespaces(CLONE_NEWNET);
	client = node_open(NULL);
	server = open_server(FI_FORMAT_UNSPEC);
	native = insert_ep(&client, server.ep);
	EQUAL(fi_av_insertsvc(client.av, "127.0.0.1", "7000", &by_service, 0, NULL), 1);
	send_pattern(&client, native, 8, 1);
	send_pattern(&client, by_service, 8, 1);
	OK(fi_trecv(client.ep, NULL, 0, NULL, by_service, 9, 0, NULL));
	node_close(&server);
	EXPECT(&client, NULL, FI_ESHUTDOWN);

	server = open_server(FI_FORMAT_UNSPEC);
	send_pattern(&client, by_service, 8, 2);
	recv_pattern(&server, ANY, 8, 2);
	OK(fi_send(client.ep, NULL, 0, NULL, native, NULL));
	EXPECT(&client, NULL, FI_ECONNREFUSED);
	node_close(&server);
	node_close(&client);
}

TEST(an_old_message_does_not_tie_an_address_to_its_departed_sender)
{
	struct node fixed, restarted;
	fi_addr_t by_service;

	enter_namespaces(CLONE_NEWNET);
	fixed = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	EQUAL(fi_av_insertsvc(fixed.av, "127.0.0.1", "7000", &by_service, 0, NULL), 1);
	restarted = open_server(FI_SOCKADDR_IN);
	send_pattern(&restarted, insert_ep(&restarted, fixed.ep), 8, 1);
	node_close(&restarted);
	restarted = open_server(FI_SOCKADDR_IN);
	send_pattern(&restarted, insert_ep(&restarted, fixed.ep), 8, 2);

	recv_pattern(&fixed, ANY, 8, 1);
	recv_pattern(&fixed, by_service, 8, 2);
	send_pattern(&fixed, by_service, 8, 3);
	recv_pattern(&restarted, ANY, 8, 3);
	node_close(&restarted);
	node_close(&fixed);
}

TEST(a_native_address_never_matches_what_its_predecessor_sent)
{
	struct node fixed, restarted;
	fi_addr_t by_service, native;

	enter_namespaces(CLONE_NEWNET);
	fixed = node_open(NULL);
	EQUAL(fi_av_insertsvc(fixed.av, "127.0.0.1", "7000", &by_service, 0, NULL), 1);
	restarted = open_server(FI_FORMAT_UNSPEC);
	send_pattern(&restarted, insert_ep(&restarted, fixed.ep), 8, 1);
	OK(tsend_flags(&fixed, NULL, 0, by_service, 9, NULL, FI_MATCH_COMPLETE));
	node_close(&restarted);
	EXPECT(&fixed, NULL, FI_ESHUTDOWN);

	restarted = open_server(FI_FORMAT_UNSPEC);
	native = insert_ep(&fixed, restarted.ep);
	send_pattern(&restarted, insert_ep(&restarted, fixed.ep), 4, 1);
	recv_pattern(&fixed, native, 4, 1);
	recv_pattern(&fixed, ANY, 8, 1);
	node_close(&restarted);
	node_close(&fixed);
}
