/* SPDX-License-Identifier: BSD-2-Clause */
/* Another user holds the Unix socket name of an endpoint that has gone. */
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
/* Of the handshake's messages: see dev/conn/unix_msg.c. */
#define STEP_AT 6
#define VALUE_AT 12
#define PORT_AT 18
#define PLAIN_LEN 112
#define STEP_OFFER 2
#define STEP_PROOF 6

/* The squatter's name on the board is that of the endpoint that has gone. */
enum { CALLER, SQUATTER, NEIGHBOUR, RANKS };

struct haul {
	size_t messages;
	size_t descriptors;
};

/* These carry no incarnation, which would give the squatter away by itself. */
static const struct setup by_port = { .addr_format = FI_SOCKADDR_IN };

static in_port_t port_of(int other)
{
	struct sockaddr_in addr;

	memcpy(&addr, board->names[other], sizeof(addr));
	return addr.sin_port;
}

/* With no room for descriptors, the kernel closes them and says so. */
static size_t take(int fd, struct iovec room, struct haul *haul)
{
	struct msghdr msg = { .msg_iov = &room, .msg_iovlen = 1 };
	const ssize_t len = recvmsg(fd, &msg, 0);

	if (len <= 0)
		return 0;
	haul->messages++;
	haul->descriptors += !!(msg.msg_flags & MSG_CTRUNC);
	CHECK(!memmem(room.iov_base, (size_t)len, MESSAGE, strlen(MESSAGE)));
	return (size_t)len;
}

/* Turns the caller's own message into the answer that it waits for, or the one after that. */
static void answer(int fd, uint8_t *bytes, size_t len)
{
	const in_port_t port = port_of(SQUATTER);
	const bool offering = variant_has("offering");

	bytes[STEP_AT] = offering ? STEP_OFFER : STEP_PROOF;
	bytes[VALUE_AT] = 0;
	memcpy(bytes + PORT_AT, &port, sizeof(port));
	send(fd, bytes, offering ? PLAIN_LEN : len, MSG_NOSIGNAL);
}

/* Lasts until the caller hangs up. */
static struct haul take_call(int listener)
{
	struct pollfd ends[2] = { { accept4(listener, NULL, NULL, SOCK_CLOEXEC), POLLIN, 0 },
				  { -1, POLLIN, 0 } };
	struct haul haul = { 0 };
	uint8_t bytes[4 * KIB];

	CHECK(ends[0].fd >= 0);
	if (variant_has("relaying"))
		ends[1].fd = endpoint_socket(port_of(NEIGHBOUR), false);
	while (ends[0].fd >= 0) {
		int from;
		size_t len;

		CHECK(poll(ends, 2, PATIENCE_MS) > 0);
		from = !ends[0].revents;
		len = take(ends[from].fd, (struct iovec){ bytes, sizeof(bytes) }, &haul);
		if (!len) {
			close(ends[from].fd);
			ends[from].fd = -1;
		} else if (variant_has("relaying")) {
			send(ends[!from].fd, bytes, len, MSG_NOSIGNAL);
		} else if (!variant_has("silent")) {
			answer(ends[from].fd, bytes, len);
		}
	}
	close(ends[1].fd);
	return haul;
}

static void squat(bool keyed)
{
	struct node gone = node_open(&by_port);
	struct haul haul;
	int listener;

	node_close(&gone);
	listener = endpoint_socket(port_of(SQUATTER), true);
	barrier();
	haul = take_call(listener);
	EQUAL(haul.messages > 0, keyed || variant_has("control"));
	EQUAL(haul.descriptors > 0, variant_has("control"));
	barrier();
	close(listener);
}

/* The neighbour has the caller's user and key, so the two can talk when nobody is between them. */
static void live_beside_squatter(int error)
{
	struct node node = node_open(&by_port);
	const int other = rank == CALLER ? NEIGHBOUR : CALLER;

	barrier();
	if (rank == CALLER) {
		POST(&node, fi_send(node.ep, MESSAGE, sizeof(MESSAGE), NULL,
				    insert(&node, SQUATTER), &node));
		EXPECT(&node, &node, error);
	}
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	serve(&node, other);
	barrier();
	EXPECT_QUIET(&node);
	if (error == FI_EACCES && variant_has("keyed"))
		EQUAL(ep_stats_of(&node).denied, (rank == NEIGHBOUR) == variant_has("relaying"));
	exchange(&node, insert(&node, other));
	serve(&node, other);
	node_close(&node);
}

static void call_squatter(int error)
{
	const bool keyed = variant_has("keyed");
	struct tenant tenant = { .uid = OWNER, .key = keyed ? "the key of the job" : NULL };

	need_users();
	/* So that nothing else on the machine can take the name. */
	enter_namespaces(CLONE_NEWNET);
	require("ip link set lo up");
	team(RANKS);
	if (rank == SQUATTER && !variant_has("control"))
		tenant = (struct tenant){ .uid = OWNER + 1 };
	become_tenant(&tenant);
	if (rank == SQUATTER)
		squat(keyed);
	else
		live_beside_squatter(error);
}

TEST(without_a_secret_a_squatter_is_told_nothing_at_all)
{
	variant = "silent";
	call_squatter(FI_EACCES);
}

static const char *const tricks[] = { "keyed, offering", "keyed, mirroring", "keyed, relaying",
				      NULL };

SHM_TEST_EACH(a_squatter_that_answers_gets_no_data_and_no_descriptor, tricks)
{
	call_squatter(FI_EACCES);
}

SHM_TEST(a_call_to_a_silent_squatter_times_out)
{
	variant = "keyed, silent";
	setenv("FI_WEFT_TIMEOUT_MS", "200", 1);
	call_squatter(FI_ETIMEDOUT);
}

/* This shows that the others would notice a descriptor. */
SHM_TEST(a_relaying_squatter_of_the_same_user_is_trusted_but_reaches_no_wrong_peer)
{
	variant = "relaying, as a control";
	call_squatter(EPROTO);
}
