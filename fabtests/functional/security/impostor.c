/* SPDX-License-Identifier: BSD-2-Clause */
/* An impostor, another user, listens on the Unix socket name of an endpoint that has closed. */
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/command.h"
#include "common/identity.h"
#include "common/stats.h"
#include "common/system.h"

#define MESSAGE "for the endpoint that has gone"
#define OWNER 1000
/* Offsets and values in the handshake messages on the Unix socket: see dev/conn/unix_msg.c. */
#define STEP_AT 6
#define VALUE_AT 12
#define PORT_AT 18
#define PLAIN_LEN 128
#define STEP_OFFER 2
#define STEP_PROOF 6

/* The ranks. The impostor's name on the board is that of the endpoint that has closed. */
enum { ACTIVE_SIDE, IMPOSTOR, NEIGHBOUR, RANKS };

struct received {
	size_t messages;
	size_t descriptors;
};

/* Socket addresses carry no instance id, which would expose the impostor by itself. */
static const struct setup by_port = { .addr_format = FI_SOCKADDR_IN };

static in_port_t port_of(int other)
{
	struct sockaddr_in addr;

	memcpy(&addr, board->names[other], sizeof(addr));
	return addr.sin_port;
}

/*
 * Receives one message and counts it. With no room for descriptors, the kernel closes any and sets
 * MSG_CTRUNC.
 */
static size_t recv_and_count(int fd, struct iovec room, struct received *received)
{
	struct msghdr msg = { .msg_iov = &room, .msg_iovlen = 1 };
	const ssize_t len = recvmsg(fd, &msg, 0);

	if (len <= 0)
		return 0;
	received->messages++;
	received->descriptors += !!(msg.msg_flags & MSG_CTRUNC);
	CHECK(!memmem(room.iov_base, (size_t)len, MESSAGE, strlen(MESSAGE)));
	return (size_t)len;
}

/*
 * Turns the active side's own message into the reply that it waits for, or the step after that, and
 * sends it.
 */
static void send_forged_reply(int fd, uint8_t *bytes, size_t len)
{
	const in_port_t port = port_of(IMPOSTOR);
	const bool offering = variant_has("offering");

	bytes[STEP_AT] = offering ? STEP_OFFER : STEP_PROOF;
	bytes[VALUE_AT] = 0;
	memcpy(bytes + PORT_AT, &port, sizeof(port));
	send(fd, bytes, offering ? PLAIN_LEN : len, MSG_NOSIGNAL);
}

/*
 * Handles one connection as the variant says, until the active side disconnects. Returns what was
 * received.
 */
static struct received handle_connection(int listener)
{
	struct pollfd ends[2] = { { accept4(listener, NULL, NULL, SOCK_CLOEXEC), POLLIN, 0 },
				  { -1, POLLIN, 0 } };
	struct received received = { 0 };
	uint8_t bytes[4 * KIB];

	CHECK(ends[0].fd >= 0);
	if (variant_has("relaying"))
		ends[1].fd = endpoint_socket(port_of(NEIGHBOUR), false);
	while (ends[0].fd >= 0) {
		int from;
		size_t len;

		CHECK(poll(ends, 2, WAIT_LIMIT_MS) > 0);
		from = !ends[0].revents;
		len = recv_and_count(ends[from].fd, (struct iovec){ bytes, sizeof(bytes) },
				     &received);
		if (!len) {
			close(ends[from].fd);
			ends[from].fd = -1;
		} else if (variant_has("relaying")) {
			send(ends[!from].fd, bytes, len, MSG_NOSIGNAL);
		} else if (!variant_has("silent")) {
			send_forged_reply(ends[from].fd, bytes, len);
		}
	}
	close(ends[1].fd);
	return received;
}

static void run_impostor(bool keyed)
{
	struct node gone = node_open(&by_port);
	struct received received;
	int listener;

	node_close(&gone);
	listener = endpoint_socket(port_of(IMPOSTOR), true);
	barrier();
	received = handle_connection(listener);
	EQUAL(received.messages > 0, keyed || variant_has("control"));
	EQUAL(received.descriptors > 0, variant_has("control"));
	barrier();
	close(listener);
}

/*
 * The neighbour has the active side's user and key, so the two can talk when nobody is between
 * them.
 */
static void run_honest_rank(int error)
{
	struct node node = node_open(&by_port);
	const int other = rank == ACTIVE_SIDE ? NEIGHBOUR : ACTIVE_SIDE;

	barrier();
	if (rank == ACTIVE_SIDE) {
		POST(&node, fi_send(node.ep, MESSAGE, sizeof(MESSAGE), NULL,
				    insert_rank(&node, IMPOSTOR), &node));
		EXPECT(&node, &node, error);
	}
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	meet_with_progress(&node, other);
	barrier();
	EXPECT_QUIET(&node);
	if (error == FI_EACCES && variant_has("keyed"))
		EQUAL(ep_stats_of(&node).denied, (rank == NEIGHBOUR) == variant_has("relaying"));
	exchange(&node, insert_rank(&node, other));
	meet_with_progress(&node, other);
	node_close(&node);
}

static void connect_to_impostor(int error)
{
	const bool keyed = variant_has("keyed");
	struct identity identity = { .uid = OWNER, .key = keyed ? "the key of the job" : NULL };

	require_other_users();
	/* A network namespace keeps anything else on the machine from taking the socket's name. */
	enter_namespaces(CLONE_NEWNET);
	require("ip link set lo up");
	team(RANKS);
	if (rank == IMPOSTOR && !variant_has("control"))
		identity = (struct identity){ .uid = OWNER + 1 };
	assume_identity(&identity);
	if (rank == IMPOSTOR)
		run_impostor(keyed);
	else
		run_honest_rank(error);
}

TEST(without_a_secret_an_impostor_is_sent_nothing_at_all)
{
	variant = "silent";
	connect_to_impostor(FI_EACCES);
}

static const char *const behaviours[] = { "keyed, offering", "keyed, mirroring", "keyed, relaying",
					  NULL };

SHM_TEST_EACH(an_impostor_that_answers_gets_no_data_and_no_descriptor, behaviours)
{
	connect_to_impostor(FI_EACCES);
}

SHM_TEST(connecting_to_a_silent_impostor_times_out)
{
	variant = "keyed, silent";
	setenv("FI_WEFT_TIMEOUT_MS", "200", 1);
	connect_to_impostor(FI_ETIMEDOUT);
}

/* A control: it shows that the other tests in this file would notice a descriptor. */
SHM_TEST(a_relaying_impostor_of_the_same_user_is_trusted_but_reaches_no_wrong_peer)
{
	variant = "relaying, as a control";
	connect_to_impostor(EPROTO);
}
