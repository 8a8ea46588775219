/* SPDX-License-Identifier: BSD-2-Clause */
/* Callers on an endpoint's TCP port that are not peers. Rank 1 makes them, and calls rank 0. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/tcp.h"
#include "common/testbed.h"

/* Offsets and values in handshake messages: see weft_wire(7). */
#define MESSAGE_LEN 136
#define TYPE_AT 1
#define TYPE_HELLO 1

#define CALLERS 600
/* The most callers that an endpoint keeps before they have said who they are. */
#define KEPT_MAX 256
#define HEAP_MAX (2 * MIB)

/* Returns how many bytes to send, which it leaves in @bytes. That starts with the greeting. */
static size_t make_garbage(uint8_t *bytes, size_t size, uint64_t *random)
{
	const size_t len = 1 + next_random(random) % size;

	bytes[TYPE_AT] = TYPE_HELLO;
	switch (next_random(random) % 4) {
	case 0:
		fill(bytes, len, next_random(random));
		return len;
	case 1:
		return len % MESSAGE_LEN;
	case 2:
		bytes[len % MESSAGE_LEN] = (uint8_t)next_random(random);
		return len;
	default:
		fill(bytes + MESSAGE_LEN / 4, size - MESSAGE_LEN / 4, next_random(random));
		return MESSAGE_LEN;
	}
}

static void await_hang_up(int fd)
{
	uint8_t bytes[KIB];
	ssize_t len;

	while ((len = recv(fd, bytes, sizeof(bytes), 0)) > 0)
		continue;
	CHECK(!len || errno == ECONNRESET);
	close(fd);
}

static void call_with_garbage(uint64_t *random)
{
	const int fd = tcp_connect_to(0, 0);
	uint8_t bytes[8 * KIB] = { 0 };

	EQUAL(recv(fd, bytes, MESSAGE_LEN, MSG_WAITALL), MESSAGE_LEN);
	send(fd, bytes, make_garbage(bytes, sizeof(bytes), random), MSG_NOSIGNAL);
	shutdown(fd, SHUT_WR);
	await_hang_up(fd);
}

static const char *const keyings[] = { "plain", "keyed", NULL };

TCP_NET_TEST_EACH(garbage_on_the_tcp_port_costs_nothing_and_disturbs_no_connection, keyings)
{
	struct node node = testbed_open(
		"01", &(struct setup){ .auth_key = variant_has("keyed") ?
							   "a key of more than sixteen bytes" :
							   NULL });
	uint64_t random = 1;
	size_t fds, heap;

	exchange(&node, !rank);
	/* This receive would fail if the connection broke. */
	OK(fi_trecv(node.ep, NULL, 0, NULL, !rank, 1, 0, &node));
	fds = count_descriptors();
	heap = heap_bytes();
	barrier();
	for (int i = 0; rank && i < CALLERS; i++)
		call_with_garbage(&random);
	barrier();
	if (!rank) {
		AWAIT_AT_MOST(count_descriptors, fds);
		CHECK(SANITIZED || heap_bytes() < heap + 64 * KIB);
		CHECK(ep_stats_of(&node).malformed > CALLERS / 4);
		EQUAL(stats_of(&node, 1).peers, 1);
	}
	barrier();
	POST(&node, fi_tinject(node.ep, NULL, 0, !rank, 1));
	EXPECT(&node, &node, 0);
	team_close(&node);
}

static const char *const limits[] = { "many descriptors", "few descriptors", NULL };

/* The callers are ahead of the real peer in the listener's backlog. udp cannot step in. */
TCP_NET_TEST_EACH(silent_callers_cost_bounded_descriptors_and_keep_no_peer_out, limits)
{
	enum { FEW = 128 };
	const size_t count = variant_has("few") ? FEW : CALLERS;
	size_t fds, heap;
	int callers[CALLERS] = { 0 };
	struct node node;

	setenv("FI_WEFT_DEVICES", "shm,tcp", 1);
	require_descriptors(2 * (size_t)CALLERS);
	node = testbed_open("01", NULL);
	if (!rank && variant_has("few"))
		limit_descriptors(FEW);
	fds = count_descriptors();
	heap = heap_bytes();
	barrier();
	for (size_t i = 0; rank && i < count; i++) {
		callers[i] = tcp_connect_to(0, 0);
		/* Half of them fall silent in the middle of a message. */
		if (i % 2)
			send(callers[i], "w", 1, MSG_NOSIGNAL);
	}
	if (rank) {
		send_pattern(&node, 0, 8, 1);
	} else {
		recv_pattern(&node, ANY, 8, 1);
		CHECK(count_descriptors() <= fds + 2 + (variant_has("few") ? FEW / 4 : KEPT_MAX));
		CHECK(SANITIZED || heap_bytes() < heap + HEAP_MAX);
	}
	barrier();
	for (size_t i = 0; rank && i < count; i++)
		close(callers[i]);
	if (!rank)
		AWAIT_AT_MOST(count_descriptors, fds + 1);
	flow_both(&node, !rank, 20);
	team_close(&node);
}

/* Forwards one connection of @listener to @server, until either end closes. */
static void relay_once(int listener, struct sockaddr_in server)
{
	struct pollfd ends[] = { { accept4(listener, NULL, NULL, SOCK_CLOEXEC), POLLIN, 0 },
				 { testbed_socket(0, AF_INET, SOCK_STREAM, 0), POLLIN, 0 } };
	uint8_t bytes[KIB];
	ssize_t len = 1;

	OK(connect(ends[1].fd, (const struct sockaddr *)&server, sizeof(server)));
	while (len > 0) {
		CHECK(poll(ends, COUNT(ends), -1) > 0);
		const size_t from = !ends[0].revents;

		len = recv(ends[from].fd, bytes, sizeof(bytes), 0);
		if (len > 0)
			len = send(ends[!from].fd, bytes, (size_t)len, MSG_NOSIGNAL);
	}
	close(ends[0].fd);
	close(ends[1].fd);
}

/*
 * Any user can listen on the server's port number at another IP address of the host. The endpoints
 * prove their users to each other, and those proofs must not count for such a listener.
 */
TCP_NET_TEST(a_relay_on_the_same_host_cannot_borrow_the_users_of_two_endpoints)
{
	const struct sockaddr_in server = testbed_address(0, 7000);
	struct sockaddr_in relay = server;
	struct node node;

	relay.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	setenv("FI_WEFT_DEVICES", "tcp", 1);
	testbed_team("000");
	if (rank == 2) {
		const int listener = tcp_listen_at(0, relay);

		barrier();
		relay_once(listener, server);
		close(listener);
		barrier();
		return;
	}
	node = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN,
					  .node = NET4 "1",
					  .service = rank ? "7001" : "7000" });
	barrier();
	if (rank) {
		EQUAL(fi_av_insert(node.av, &relay, 1, NULL, 0, NULL), 1);
		OK(fi_tsend(node.ep, NULL, 0, NULL, 0, 1, &node));
		EXPECT(&node, &node, FI_EACCES);
	}
	barrier();
	node_close(&node);
}
