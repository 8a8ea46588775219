/* SPDX-License-Identifier: BSD-2-Clause */
/* Hosts that refuse system calls or run out of descriptors, and peers that misbehave. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/node.h"
#include "common/system.h"

#define FD_LIMIT 128
/* The length of the rings and their counters, at the start of the memory that a pair shares. */
#define RINGS_LEN (38 * KIB)

static void large_both_ways(const struct node *node)
{
	for (uint64_t i = 0; i < 8; i++)
		(i % 2 == (uint64_t)rank ? send_pattern : recv_pattern)(node, !rank, 5 * MIB, i);
}

static void refuse_on_one_side(int number)
{
	struct node node;

	team(2);
	if (rank)
		refuse_syscall(number);
	node = node_open(NULL);
	barrier();
	insert_rank(&node, 0);
	insert_rank(&node, 1);
	large_both_ways(&node);
	team_close(&node);
}

SHM_TEST(long_messages_arrive_when_process_vm_readv_is_refused)
{
	refuse_on_one_side(SYS_process_vm_readv);
}

SHM_TEST(long_messages_arrive_when_process_vm_writev_is_refused)
{
	refuse_on_one_side(SYS_process_vm_writev);
}

TEST(messages_arrive_when_one_side_is_refused_membarrier)
{
	refuse_on_one_side(SYS_membarrier);
}

TEST(system_calls_may_be_taken_away_in_the_middle_of_a_job)
{
	struct node node = team_open(2, NULL);

	large_both_ways(&node);
	refuse_syscall(SYS_membarrier);
	refuse_syscall(SYS_process_vm_readv);
	refuse_syscall(SYS_process_vm_writev);
	barrier();
	large_both_ways(&node);
	team_close(&node);
}

struct held_fds {
	int fds[FD_LIMIT];
	int count;
};

/* Lowers the descriptor limit, and uses up all descriptors but @spare. */
static void exhaust_fds(struct held_fds *held, int spare)
{
	const struct rlimit limit = { FD_LIMIT, FD_LIMIT };

	OK(setrlimit(RLIMIT_NOFILE, &limit));
	held->count = 0;
	while ((held->fds[held->count] = dup(STDOUT_FILENO)) >= 0)
		held->count++;
	EQUAL(errno, EMFILE);
	while (spare--)
		close(held->fds[--held->count]);
}

static void release_fds(const struct held_fds *held)
{
	for (int i = 0; i < held->count; i++)
		close(held->fds[i]);
}

TEST(opening_an_endpoint_without_descriptors_fails_cleanly)
{
	struct node node = node_open(&(struct setup){ .disabled = true });
	const size_t fds = count_descriptors();
	int ret = -FI_EMFILE, spare;

	for (spare = 0; ret; spare++) {
		struct fid_ep *ep = NULL;
		struct held_fds taken;

		EQUAL(ret, -FI_EMFILE);
		exhaust_fds(&taken, spare);
		ret = fi_endpoint(node.domain, node.info, &ep, NULL);
		if (!ret) {
			OK(fi_ep_bind(ep, &node.av->fid, 0));
			OK(fi_ep_bind(ep, &node.cq->fid, FI_SEND | FI_RECV));
			ret = fi_enable(ep);
			OK(fi_close(&ep->fid));
		}
		release_fds(&taken);
		EQUAL(count_descriptors(), fds);
	}
	CHECK(spare > 1);
	node_close(&node);
}

/*
 * Rank 1 sends twice. First @short_rank has only @spare descriptors, too few for the handshake;
 * then enough.
 */
static void connect_short_of_descriptors(int short_rank, int spare)
{
	struct node node = node_open(NULL);
	struct held_fds taken = { 0 };
	fi_addr_t peer;

	barrier();
	peer = insert_rank(&node, !rank);
	if (rank == short_rank)
		exhaust_fds(&taken, spare);
	barrier();
	if (rank) {
		OK(fi_tsend(node.ep, NULL, 0, NULL, peer, 1, &node));
		EXPECT(&node, &node, FI_EMFILE);
	}
	barrier();
	release_fds(&taken);
	barrier();
	(rank ? send_pattern : recv_pattern)(&node, rank ? peer : ANY, 100, 2);
	team_close(&node);
}

/*
 * Unmapped users also appear with nobody's uid, and weft needs a descriptor to tell the two apart.
 */
static const char *const users[] = { "own", "nobody", NULL };

TEST_EACH(a_connection_without_descriptors_fails_and_later_works, users)
{
	without_device("xdp");
	without_device("verbs");
	/*
	 * Over udp, a connection takes a descriptor only to ask the kernel for the peer's user, as
	 * it does with no key.
	 */
	if (over_net)
		without_default_key();
	if (variant_has("nobody") && can_become_nobody())
		become_nobody();
	team(2);
	for (int spare = 0; spare < (over_net ? 1 : 2); spare++) {
		connect_short_of_descriptors(0, spare);
		connect_short_of_descriptors(1, spare);
	}
}

TEST(a_reader_can_block_without_descriptors)
{
	struct node node = node_open(&(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;
	struct held_fds taken;

	exhaust_fds(&taken, 0);
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 20), -FI_EAGAIN);
	release_fds(&taken);
	node_close(&node);
}

TEST(an_endpoint_can_send_to_itself_without_descriptors)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);
	struct held_fds taken;

	exhaust_fds(&taken, 0);
	exchange(&node, self);
	release_fds(&taken);
	node_close(&node);
}

static void expect_refusal(void)
{
	struct node node = node_open(NULL);

	barrier();
	OK(fi_send(node.ep, NULL, 0, NULL, insert_rank(&node, !rank), &node));
	EXPECT(&node, &node, FI_EACCES);
	team_close(&node);
}

TEST(another_user_is_refused)
{
	without_default_key();
	if (!can_become_nobody())
		test_skip("only root can become another user");
	team(2);
	if (rank)
		become_nobody();
	expect_refusal();
}

TEST(a_user_that_a_namespace_cannot_name_is_refused)
{
	without_default_key();
	become_unmapped_user(__func__);
	team(2);
	expect_refusal();
}

/* The kernel applies RLIMIT_NOFILE to a user's descriptors in flight too. Root is exempt. */
TEST(all_connect_at_once_within_a_small_descriptor_limit)
{
	enum { RANKS = 32, LIMIT = 3 * RANKS };
	struct node node;

	/* The kernel counts descriptors in flight for each user, across tests. */
	run_alone();
	if (can_become_nobody())
		become_nobody();
	load_provider();
	/* Over tcp, a shortage at any step of a handshake must only delay it. */
	limit_descriptors(device_is("tcp") ? 2 * RANKS : LIMIT);
	node = team_open(RANKS, NULL);
	for (fi_addr_t to = 0; to < RANKS; to++)
		OK(fi_tinject(node.ep, NULL, 0, to, 0));
	for (fi_addr_t from = 0; from < RANKS; from++)
		recv_pattern(&node, from, 0, 0);
	team_close(&node);
}

static int connect_to_own_socket(void)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_in own;
	int len;

	memcpy(&own, board->names[0], sizeof(own));
	len = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft:%u",
		       ntohs(own.sin_port));
	OK(connect(fd, (struct sockaddr *)&name,
		   (socklen_t)(sizeof(name.sun_family) + 1 + (size_t)len)));
	return fd;
}

TEST(nonsense_or_silence_on_the_socket_harms_no_one)
{
	struct node node = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	struct fid_ep *ep = node_add_ep(&node);
	const int silent = connect_to_own_socket();
	const size_t fds = count_descriptors();
	uint8_t bytes[200];

	for (size_t len = 1; len <= sizeof(bytes); len++) {
		const int fd = connect_to_own_socket();

		fill(bytes, sizeof(bytes), len);
		if (len % 2)
			memcpy(bytes, "weft\1\0\1\0", 8);
		EQUAL(send(fd, bytes, len, MSG_NOSIGNAL), len);
		CHECK(recv(fd, bytes, sizeof(bytes), 0) > 0);
		EQUAL(recv(fd, bytes, sizeof(bytes), 0), 0);
		close(fd);
	}
	/* The silent connection may have been accepted since the descriptors were counted. */
	AWAIT_AT_MOST(count_descriptors, fds + 1);
	OK(fi_tinject(ep, NULL, 0, insert_rank(&node, 0), 1));
	recv_pattern(&node, ANY, 0, 1);
	close(silent);
	OK(fi_close(&ep->fid));
	node_close(&node);
}

/*
 * Overwrites @bytes of the first @len bytes of @mapping. It uses a second mapping, since the
 * provider may unmap the first meanwhile.
 */
static void scribble(void *mapping, size_t len, size_t bytes, uint64_t seed)
{
	uint8_t *memory = mremap(mapping, 0, len, MREMAP_MAYMOVE);

	CHECK(memory != MAP_FAILED);
	for (size_t i = 0; i < bytes; i++)
		memory[bytes == len ? i : next_random(&seed) % len] = (uint8_t)next_random(&seed);
	OK(munmap(memory, len));
}

SHM_TEST(garbage_over_a_ring_fails_that_peer_alone)
{
	struct node node = team_open(3, NULL);
	int send, receive;

	if (rank != 1)
		exchange(&node, 2 - (fi_addr_t)rank);
	for (uint64_t seed = 0; seed < 4 && rank < 2; seed++) {
		exchange(&node, !rank);
		if (rank) {
			OK(fi_trecv(node.ep, NULL, 0, NULL, 0, 1, 0, &receive));
			meet(0);
			scribble(find_mapping("memfd:weft-ring", 0), RINGS_LEN, RINGS_LEN, seed);
			CHECK(next_completion(&node).entry.err);
		} else {
			OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &receive));
			OK(tsend_flags(&node, NULL, 0, 1, 2, &send, FI_MATCH_COMPLETE));
			meet(1);
			CHECK(next_completion(&node).entry.err && next_completion(&node).entry.err);
		}
		meet(!rank);
	}
	if (rank != 1)
		(rank ? send_pattern : recv_pattern)(&node, 2 - (fi_addr_t)rank, MIB, 3);
	team_close(&node);
}

SHM_TEST(garbage_over_the_doorbell_loses_no_message)
{
	struct node node = team_open(2, &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;

	exchange(&node, !rank);
	for (uint64_t seed = 0; seed < 3; seed++) {
		if (!rank)
			OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &node));
		barrier();
		if (!rank) {
			EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, (int)WAIT_LIMIT * 1000), 1);
			continue;
		}
		nap(0.1);
		/*
		 * The first round erases the request for a wake-up, so only weft's periodic check
		 * finds the message.
		 */
		for (size_t i = 0; i < 2 && !seed; i++)
			memset(find_mapping("memfd:weft-bell", i), 0, 512);
		for (size_t i = 0; i < 2 && seed; i++)
			scribble(find_mapping("memfd:weft-bell", i), 512, 512, seed);
		OK(fi_inject(node.ep, NULL, 0, 0));
	}
	team_close(&node);
}

/*
 * A few stray bytes may change a payload or a tag undetected, but must never cause a write past a
 * buffer.
 */
SHM_TEST(stray_bytes_in_a_busy_ring_never_write_outside_a_buffer)
{
	enum { ROOM = 3000, GUARD = 4096, RECEIVES = 16 };
	uint8_t *out = pattern(70000, 0), *in = pattern(ROOM + GUARD, 0);
	uint64_t random = 1;
	int errors = 0;

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	fill(in + ROOM, GUARD, 1);
	for (int round = 0; round < 300; round++) {
		struct node node = node_open(NULL);
		const fi_addr_t self = insert_rank(&node, 0);
		struct completion comp;

		exchange(&node, self);
		for (int i = 0; i < RECEIVES; i++) {
			OK(fi_trecv(node.ep, in, ROOM, NULL, ANY, 0, UINT64_MAX, NULL));
			OK(fi_tsend(node.ep, out,
				    i % 4 ? next_random(&random) % 40 :
					    next_random(&random) % 70000,
				    NULL, self, 0, NULL));
		}
		scribble(find_mapping("memfd:weft-ring", 0), 3 * KIB, 30, next_random(&random));
		for (int turn = 0; turn < 100; turn++)
			errors += try_completion(&node, &comp) && comp.entry.err == EPROTO;
		node_close(&node);
		CHECK(has_pattern(in + ROOM, GUARD, 1));
	}
	CHECK(errors > 0);
	free(in);
	free(out);
}
