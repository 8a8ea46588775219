/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_DGRAM endpoints. */
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define LONGEST (63 * KIB)

static const struct setup datagrams = { .type = FI_EP_DGRAM };

static void ping_pong_every_size(struct node *node)
{
	static const size_t lens[] = { 0, 1, 56, 1400, 1500, 4096, 9000, LONGEST };

	EQUAL(node->info->ep_attr->max_msg_size, LONGEST);
	for (size_t i = 0; i < 2 * COUNT(lens); i++)
		(rank == (int)i % 2 ? send_pattern : recv_pattern)(node, !rank, lens[i / 2], i);
	team_close(node);
}

TEST(datagrams_of_every_size_arrive_whole)
{
	struct node node = team_open(2, &datagrams);

	ping_pong_every_size(&node);
}

NET_TEST(datagrams_cross_hosts)
{
	struct node node = testbed_open("01", &datagrams);

	ping_pong_every_size(&node);
}

TEST(a_datagram_endpoint_refuses_what_it_cannot_carry)
{
	struct node node = team_open(1, &datagrams);
	uint8_t *buf = pattern(LONGEST + 1, 0);
	struct completion comp;

	EQUAL(fi_send(node.ep, buf, LONGEST + 1, NULL, 0, NULL), -FI_EMSGSIZE);
	EQUAL(fi_write(node.ep, buf, 8, NULL, 0, 0, 0, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_connect(node.ep, board->names[0], NULL, 0), -FI_ENOSYS);
	EXPECT_QUIET(&node);

	send_pattern(&node, 0, 100, 7);
	OK(fi_trecv(node.ep, buf, 60, NULL, ANY, 7, 0, buf));
	comp = EXPECT(&node, buf, FI_ETRUNC);
	EQUAL(comp.entry.olen, 40);
	CHECK(has_pattern(buf, 60, 7));
	free(buf);
	team_close(&node);
}

TEST(a_datagram_names_a_source_that_can_be_answered)
{
	uint64_t word = 0;
	struct node node;
	struct completion comp;
	fi_addr_t source;

	team(2);
	node = node_open(&(struct setup){ .type = FI_EP_DGRAM, .caps = FI_SOURCE_ERR });
	barrier();
	OK(fi_recv(node.ep, &word, sizeof(word), NULL, ANY, &word));
	if (rank) {
		source = insert_rank(&node, 0);
		OK(fi_inject(node.ep, &(uint64_t){ 41 }, sizeof(word), source));
		EQUAL(EXPECT(&node, &word, 0).source, source);
	} else {
		comp = EXPECT(&node, &word, FI_EADDRNOTAVAIL);
		EQUAL(comp.entry.err_data_size, FI_WEFT_ADDR_LEN);
		EQUAL(fi_av_insert(node.av, comp.entry.err_data, 1, &source, 0, NULL), 1);
		OK(fi_inject(node.ep, &(uint64_t){ word + 1 }, sizeof(word), source));
	}
	EQUAL(word, 41 + rank);
	team_close(&node);
}

static const char *const receiver_states[] = { "dead", "stopped", "posting nothing", NULL };

TEST_EACH(datagrams_that_nobody_takes_are_dropped_and_their_sends_succeed, receiver_states)
{
	const size_t len = 32 * KIB, before = resident_bytes();
	struct node node;

	setenv("FI_WEFT_UNEXPECTED_MAX", "1M", 1);
	node = team_open(2, &datagrams);
	exchange(&node, !rank);
	barrier();
	if (!rank && variant_has("dead"))
		team_kill(1);
	if (!rank && variant_has("stopped"))
		team_stop(1);
	for (int i = 0; !rank && i < 4000; i++)
		send_pattern(&node, 1, len, 1);
	if (!rank && variant_has("stopped"))
		team_resume(1);
	if (rank || !variant_has("dead"))
		meet_with_progress(&node, !rank);
	CHECK(SANITIZED || resident_bytes() < before + (over_xdp ? 96 : 48) * MIB);
	/*
	 * The sender drops datagrams for a dead or stopped receiver. A receiver that posts nothing
	 * drops them itself.
	 */
	if (rank != (variant_has("dead") || variant_has("stopped")))
		CHECK(ep_stats_of(&node).dropped > 3000);
	if (rank)
		recv_pattern(&node, 0, len, 1);
	if (!variant_has("dead"))
		barrier();
	node_close(&node);
}

TEST(datagrams_and_reliable_messages_do_not_mix)
{
	struct node node;

	team(2);
	node = team_join(rank ? &datagrams : NULL);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	OK(fi_send(node.ep, NULL, 0, NULL, !rank, &node));
	EXPECT(&node, &node, rank ? 0 : FI_ECONNREFUSED);
	meet_with_progress(&node, !rank);
	EXPECT_QUIET(&node);
	team_close(&node);
}

TEST(a_datagram_with_the_wrong_key_is_refused)
{
	struct node node;

	without_default_key();
	team(2);
	node = team_join(
		&(struct setup){ .type = FI_EP_DGRAM, .auth_key = rank ? "one key" : "another" });
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	OK(fi_send(node.ep, NULL, 0, NULL, !rank, &node));
	EXPECT(&node, &node, FI_EACCES);
	meet_with_progress(&node, !rank);
	EXPECT_QUIET(&node);
	team_close(&node);
}

/* Each time the receiver stops, the sender must get -FI_EAGAIN before any datagram is dropped. */
SHM_TEST(a_datagram_peer_that_has_caught_up_is_waited_for_again)
{
	const struct timespec past_drop_delay = { .tv_nsec = 300000000 };
	struct node node = team_open(2, &datagrams);

	exchange(&node, !rank);
	barrier();
	for (int round = 0; !rank && round < 2; round++) {
		ssize_t ret = 0;

		team_stop(1);
		for (int i = 0; !ret && i < 100000; i++)
			ret = fi_inject(node.ep, &round, sizeof(round), 1);
		EQUAL(ret, -FI_EAGAIN);
		team_resume(1);
		nanosleep(&past_drop_delay, NULL);
		progress(&node);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}
