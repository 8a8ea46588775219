/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel refuses to send descriptors while their user has over RLIMIT_NOFILE in flight. */
#include <errno.h>
#include <pthread.h>
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/stats.h"
#include "common/system.h"

#define LIMIT 128
/*
 * A user that no other test has, since a user's descriptors in flight are counted over the whole
 * host.
 */
#define USER 61234

static int holder[2];
static pthread_t release_thread;

static ssize_t send_descriptors(size_t count)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE((LIMIT + 1) * sizeof(int))];
	} rights = { .header = { CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	const struct msghdr msg = { .msg_iov = &(struct iovec){ "", 1 },
				    .msg_iovlen = 1,
				    .msg_control = &rights,
				    .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	for (size_t i = 0; i < count; i++)
		memcpy(CMSG_DATA(&rights.header) + i * sizeof(int), &(int){ STDERR_FILENO },
		       sizeof(int));
	return sendmsg(holder[0], &msg, 0);
}

static void *end_shortage_soon(void *unused)
{
	nap(0.3);
	OK(close(holder[1]));
	OK(close(holder[0]));
	return NULL;
}

/*
 * Lowers RLIMIT_NOFILE, and leaves root, which is exempt from the limit on descriptors in flight.
 */
static void become_limited(void)
{
	/* The kernel counts descriptors in flight for each user, across tests. */
	run_alone();
	if (can_become_nobody())
		become_user(USER);
	load_provider();
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
}

/* Both ranks call this. When it returns, no descriptor can be sent for the next 0.3 seconds. */
static void start_shortage(void)
{
	barrier();
	if (!rank) {
		OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, holder));
		EQUAL(send_descriptors(LIMIT + 1), 1);
		CHECK(send_descriptors(1) < 0 && errno == ETOOMANYREFS);
		OK(pthread_create(&release_thread, NULL, end_shortage_soon, NULL));
	}
	barrier();
}

static void await_end_of_shortage(void)
{
	if (!rank)
		OK(pthread_join(release_thread, NULL));
}

static const char *const moments[] = { "first endpoint", "second endpoint", "connecting", NULL };

TEST_EACH(too_many_descriptors_in_flight_only_delay_enabling_and_connecting, moments)
{
	struct node node;

	become_limited();
	team(2);
	for (int turn = 0; turn < 2; turn++) {
		if (variant == moments[turn])
			start_shortage();
		if (rank == turn)
			node = node_open(NULL);
		barrier();
	}
	for (int other = 0; other < 2; other++)
		EQUAL(insert_rank(&node, other), other);
	if (variant_has("connecting"))
		start_shortage();
	exchange(&node, !rank);
	/*
	 * An endpoint that failed to get an AF_XDP socket would fall back to the kernel's socket.
	 */
	CHECK(!over_xdp || uses_device(&node, !rank, "xdp"));
	await_end_of_shortage();
	team_close(&node);
}

TEST(too_many_descriptors_in_flight_only_delay_fi_connect)
{
	struct cm_node cm;

	become_limited();
	team(2);
	start_shortage();
	cm = cm_connect_pair(NULL);
	exchange(&cm.node, 0);
	await_end_of_shortage();
	meet_with_progress(&cm.node, !rank);
	cm_close(&cm);
}

static int count_ep(const struct fi_weft_ep_stat *ep, void *count)
{
	++*(int *)count;
	return 0;
}

TEST(too_many_descriptors_in_flight_only_delay_statistics)
{
	static const struct fi_weft_stat_calls calls = { .size = sizeof(calls), .ep = count_ep };
	struct fi_weft_ops_fabric *ops;
	struct node node;
	int count = 0;

	become_limited();
	node = team_open(2, NULL);
	OK(fi_open_ops(&node.fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	start_shortage();
	OK(ops->stat(node.fabric, board->pids[!rank], &calls, &count));
	EQUAL(count, 1);
	await_end_of_shortage();
	team_close(&node);
}
