/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_SOCK_DGRAM endpoints. */
#include <stdlib.h>
#include <string.h>

#include "common/named_av.h"
#include "common/sock.h"
#include "common/system.h"
#include "common/testbed.h"

#define LONGEST (63 * KIB)

static const struct setup datagrams = { .type = EP_SOCK_DGRAM };

static void keep_boundaries(struct node *node)
{
	static const size_t lens[] = { 0, 1, 56, 0, 1400, 1500, 4096, 9000, LONGEST, 2 };
	uint8_t *buf = pattern(LONGEST + 1, 0);

	EQUAL(node->info->ep_attr->max_msg_size, LONGEST);
	EQUAL(fi_send(node->ep, buf, LONGEST + 1, NULL, !rank, NULL), -FI_EMSGSIZE);
	EQUAL(fi_send(node->ep, buf, 1, NULL, 77, NULL), -FI_EINVAL);
	for (size_t i = 0; i < COUNT(lens); i++) {
		fill(buf, lens[i], i);
		EQUAL(sock_send(node->ep, buf, lens[i], !rank), lens[i]);
	}
	for (size_t i = 0; i < COUNT(lens); i++) {
		EQUAL(sock_recv(node->ep, buf, LONGEST + 1), lens[i]);
		CHECK(has_pattern(buf, lens[i], i));
	}
	EQUAL(fi_recv(node->ep, buf, 1, NULL, ANY, NULL), -FI_EAGAIN);
	free(buf);
	team_close(node);
}

TEST(socket_datagrams_keep_their_boundaries)
{
	struct node node = team_open(2, &datagrams);

	keep_boundaries(&node);
}

NET_TEST(socket_datagrams_cross_hosts)
{
	struct node node = testbed_open("01", &datagrams);

	keep_boundaries(&node);
}

TEST(a_socket_datagram_that_does_not_fit_is_cut_and_gone)
{
	struct node node = team_open(1, &datagrams);
	char buf[16] = "";

	EQUAL(fi_connect(node.ep, board->names[0], NULL, 0), -FI_ENOSYS);
	EQUAL(sock_send(node.ep, "abcdefgh", 8, 0), 8);
	EQUAL(sock_send(node.ep, "next", 4, 0), 4);
	EQUAL(sock_poll(node.ep, POLLIN, WAIT_LIMIT_MS), POLLIN);
	EQUAL(sock_recv_flags(node.ep, buf, 2, FI_PEEK), -FI_ETRUNC);
	OK(strcmp(buf, "ab"));
	EQUAL(sock_recv(node.ep, buf, 5), -FI_ETRUNC);
	OK(strcmp(buf, "abcde"));
	EQUAL(sock_recv(node.ep, buf, sizeof(buf)), 4);
	OK(strcmp(buf, "nexte"));
	team_close(&node);
}

TEST(a_socket_datagram_can_be_answered_by_a_server_that_knows_nobody)
{
	char name[NAME_BYTES];
	size_t len = sizeof(name);
	struct node node;
	int number;

	team(4);
	node = node_open(&datagrams);
	EQUAL(fi_getpeer(node.ep, name, &len), -FI_ENOTCONN);
	barrier();
	if (rank) {
		EQUAL(sock_send(node.ep, &rank, sizeof(rank), insert_rank(&node, 0)), sizeof(rank));
		EQUAL(sock_recv(node.ep, &number, sizeof(number)), sizeof(number));
		EQUAL(number, -rank);
	}
	for (int i = 1; !rank && i < team_size; i++) {
		fi_addr_t client;

		EQUAL(sock_recv(node.ep, &number, sizeof(number)), sizeof(number));
		OK(fi_getpeer(node.ep, name, &len));
		EQUAL(fi_av_insert(node.av, name, 1, &client, 0, NULL), 1);
		EQUAL(sock_send(node.ep, &(int){ -number }, sizeof(number), client),
		      sizeof(number));
		OK(fi_av_remove(node.av, &client, 1, 0));
	}
	team_close(&node);
}

TEST(socket_datagrams_mix_with_plain_ones_that_have_no_tag)
{
	struct node node;
	char buf[8] = "";

	team(2);
	node = team_join(rank ? &datagrams : &(struct setup){ .type = FI_EP_DGRAM });
	if (rank) {
		EQUAL(sock_recv(node.ep, buf, sizeof(buf)), 5);
		EQUAL(sock_send(node.ep, buf, 5, 0), 5);
	} else {
		OK(fi_recv(node.ep, buf, sizeof(buf), NULL, ANY, buf));
		POST(&node, fi_tinject(node.ep, "tagged", 6, 1, 7));
		POST(&node, fi_inject(node.ep, "plain", 5, 1));
		EQUAL(EXPECT(&node, buf, 0).entry.len, 5);
	}
	OK(strcmp(buf, "plain"));
	team_close(&node);
}

static const char *const vectors[] = { "plain", "named", NULL };

/* The datagrams overfill the shm ring many times, but all fit the receiver's buffer. */
TEST_EACH(socket_datagrams_that_find_no_room_at_first_are_not_lost, vectors)
{
	enum { TOTAL = 4000 };
	const double deadline = seconds() + WAIT_LIMIT;
	struct node node;
	int number = 0;

	named_av_team(1);
	node = team_join(&(struct setup){ .type = EP_SOCK_DGRAM,
					  .av_name = variant_has("named") ? AV_NAME : NULL });
	EQUAL(sock_send(node.ep, &number, sizeof(number), 0), sizeof(number));
	EQUAL(sock_recv(node.ep, &number, sizeof(number)), sizeof(number));
	while (number < TOTAL) {
		const ssize_t ret = fi_send(node.ep, &number, sizeof(number), NULL, 0, NULL);

		CHECK(ret == sizeof(number) || (ret == -FI_EAGAIN && seconds() < deadline));
		number += ret > 0;
	}
	for (int i = 0; i < TOTAL; i++) {
		EQUAL(sock_recv(node.ep, &number, sizeof(number)), sizeof(number));
		EQUAL(number, i);
	}
	team_close(&node);
}

static const char *const receiver_states[] = { "dead", "stopped", "not reading", NULL };

TEST_EACH(socket_datagrams_that_nobody_takes_stop_no_sender_and_fill_no_memory, receiver_states)
{
	const size_t len = 32 * KIB, before = resident_bytes();
	uint8_t *buf = pattern(len, 0);
	struct node node;

	setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1);
	node = team_open(2, &datagrams);
	EQUAL(node.info->rx_attr->total_buffered_recv, MIB);
	EQUAL(sock_send(node.ep, buf, len, !rank), len);
	EQUAL(sock_recv(node.ep, buf, len), len);
	barrier();
	if (!rank && variant_has("dead"))
		team_kill(1);
	if (!rank && variant_has("stopped"))
		team_stop(1);
	for (int i = 0; !rank && i < 3000; i++)
		EQUAL(sock_send(node.ep, buf, len, 1), len);
	if (!rank && variant_has("stopped"))
		team_resume(1);
	if (rank || !variant_has("dead"))
		barrier();
	CHECK(SANITIZED || resident_bytes() < before + 64 * MIB);
	if (rank)
		EQUAL(sock_recv(node.ep, buf, len), len);
	CHECK(has_pattern(buf, len, 0));
	if (!variant_has("dead"))
		barrier();
	free(buf);
	node_close(&node);
}

TEST(a_socket_datagram_with_the_wrong_key_fails_a_later_send)
{
	const double deadline = seconds() + WAIT_LIMIT;
	struct node node;
	ssize_t ret;

	without_default_key();
	team(2);
	node = team_join(
		&(struct setup){ .type = EP_SOCK_DGRAM, .auth_key = rank ? "one key" : "another" });
	while ((ret = sock_send(node.ep, "secret", 6, !rank)) == 6 && seconds() < deadline)
		nap(0.01);
	EQUAL(ret, -FI_EACCES);
	barrier();
	EQUAL(sock_poll(node.ep, POLLIN, 100), 0);
	team_close(&node);
}
