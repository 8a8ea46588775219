/* SPDX-License-Identifier: BSD-2-Clause */
/* Ending a process whose endpoints are open, from wherever a program may do that. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/region.h"
#include "common/system.h"
#include "common/testbed.h"

enum { RECEIVER, SENDER };

/* With FI_WEFT_UNEXPECTED_MAX=0, most of this many injects stay at their sender until it exits. */
#define INJECTS 600
#define LEN (4 * KIB)

static void inject_all(const struct node *node)
{
	uint8_t buf[LEN];

	for (uint64_t tag = 0; tag < INJECTS; tag++) {
		fill(buf, LEN, tag);
		POST(node, fi_tinject(node->ep, buf, LEN, RECEIVER, tag));
	}
}

static void recv_all(const struct node *node)
{
	for (uint64_t tag = 0; tag < INJECTS; tag++)
		recv_pattern(node, ANY, LEN, tag);
}

/*
 * Returns only in the sender, after its injects. The receiver posts nothing until the sender has
 * exited.
 */
static struct node inject_to_late_receiver(const struct setup *setup)
{
	struct node node;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	node = team_open(2, setup);
	if (rank == SENDER) {
		inject_all(&node);
		node_leave_open(&node);
		return node;
	}
	team_reap(SENDER);
	recv_all(&node);
	node_close(&node);
	exit(EXIT_SUCCESS);
}

static void exit_slowly(int signal)
{
	/*
	 * Meanwhile the service thread sees that the program makes no progress, and tries to take
	 * its lock.
	 */
	nap(0.1);
	exit(EXIT_SUCCESS);
}

static _Noreturn void poll_until_signal(const struct node *node)
{
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = exit_slowly }, NULL));
	ualarm(10000, 0);
	for (;;)
		progress(node);
}

TEST(exit_from_a_signal_handler_inside_a_call_ends_the_process)
{
	struct node node;

	setenv("FI_WEFT_YIELD_POLLS", "0", 1);
	team(5);
	if (!rank)
		return;
	node = node_open(NULL);
	start_capture();
	poll_until_signal(&node);
}

TEST(exit_from_a_signal_handler_delivers_for_the_endpoints_that_it_did_not_interrupt)
{
	struct node other;

	setenv("FI_WEFT_YIELD_POLLS", "0", 1);
	inject_to_late_receiver(NULL);
	other = node_open(NULL);
	for (int i = 0; i < 20; i++)
		node_add_ep(&other);
	start_capture();
	poll_until_signal(&other);
}

static void *send_for_ever(void *arg)
{
	const struct node *node = arg;
	struct completion comp;

	for (;;) {
		const ssize_t ret = fi_tinject(node->ep, NULL, 0, RECEIVER, INJECTS);

		CHECK(!ret || ret == -FI_EAGAIN);
		CHECK(!try_completion(node, &comp));
		board->words[0] = true;
		nap(1e-4);
	}
	return NULL;
}

TEST(exit_delivers_beside_a_thread_that_sends_and_gives_that_no_error)
{
	static struct node node;
	pthread_t thread;

	node = inject_to_late_receiver(&(struct setup){ .threading = FI_THREAD_SAFE });
	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, 0, NULL));
	OK(pthread_create(&thread, NULL, send_for_ever, &node));
	OK(pthread_detach(thread));
	while (!board->words[0])
		nap(1e-3);
}

/*
 * Only rank 0 can stop another rank, so it only controls: rank 1 receives and rank 2 sends, each
 * with the other at address 0. The receiver is stopped from hold_receiver() until the sender is
 * exiting. Returns only in ranks 1 and 2.
 */
static struct node open_with_controller(const struct setup *setup)
{
	struct node node;

	OK(setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1));
	team(3);
	if (!rank) {
		meet(2);
		team_stop(1);
		meet(2);
		while (!board->words[0])
			nap(1e-3);
		team_resume(1);
		team_reap(2);
		meet(1);
		team_reap(1);
		exit(EXIT_SUCCESS);
	}
	node = node_open(setup);
	node_leave_open(&node);
	meet(3 - rank);
	EQUAL(insert_rank(&node, 3 - rank), 0);
	return node;
}

static void hold_receiver(void)
{
	meet(0);
	meet(0);
}

/* Sets words[0] once exit() has reached weft, which is when a receive is first refused. */
static void *await_exit(void *ep)
{
	int context;

	while (!fi_trecv(ep, NULL, 0, NULL, ANY, UINT64_MAX, 0, &context))
		nap(1e-3);
	board->words[0] = true;
	return NULL;
}

static void release_receiver_at_exit(struct fid_ep *ep)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, await_exit, ep));
	OK(pthread_detach(thread));
}

static void *close_endpoint(void *ep)
{
	fi_close(&((struct fid_ep *)ep)->fid);
	return NULL;
}

TEST(exit_waits_for_a_close_in_another_thread)
{
	struct node node = open_with_controller(&(struct setup){ .threading = FI_THREAD_SAFE });
	pthread_t thread;

	if (rank == 1) {
		meet(0);
		recv_all(&node);
		node_close(&node);
		return;
	}
	inject_all(&node);
	hold_receiver();
	release_receiver_at_exit(node_add_ep(&node));
	OK(pthread_create(&thread, NULL, close_endpoint, node.ep));
	OK(pthread_detach(thread));
	await_asleep(1);
}

TEST(exit_in_a_forked_child_sends_nothing)
{
	struct node node = team_open(2, NULL);
	int status = -1;
	pid_t child;

	exchange(&node, !rank);
	if (rank == RECEIVER) {
		/* This receive would fail if the child's exit ended the connection. */
		OK(fi_trecv(node.ep, NULL, 0, NULL, SENDER, 1, 0, &node));
		meet(SENDER);
		EXPECT(&node, &node, 0);
	} else {
		meet(RECEIVER);
		child = fork();
		if (!child)
			exit(EXIT_SUCCESS);
		EQUAL(waitpid(child, &status, 0), child);
		EQUAL(status, 0);
		send_pattern(&node, RECEIVER, 0, 1);
	}
	team_close(&node);
}

/* An exit handler may have freed the buffers, so the test makes any access to them a crash. */
TEST(exit_touches_no_buffer_of_an_unfinished_operation)
{
	/* A shorter send could be whole in a TCP socket before the exit, and would then arrive. */
	const size_t len = device_is("tcp") ? 16 * MIB : MIB;
	const struct setup setup = with_mr_mode("SCALABLE",
						(struct setup){ .threading = FI_THREAD_SAFE });
	struct node node = open_with_controller(&setup);
	static struct region region; /* static, since it stays open at exit */
	struct remote peer;

	region = region_open(&node, len, REMOTE | LOCAL);
	publish_key(region.mr);
	meet(3 - rank);
	peer = import_key(&node, 3 - rank);
	if (rank == 1) {
		exchange(&node, 0);
		meet(2);
		while (!board->words[0])
			nap(1e-3);
		OK(fi_trecv(node.ep, region.bytes, len, NULL, 0, INJECTS, 0, NULL));
		POST(&node, fi_tsend(node.ep, region.bytes, len, NULL, 0, 1, NULL));
		POST(&node, fi_write(node.ep, region.bytes, 8, NULL, 0, peer.addr, peer.key, NULL));
		for (int i = 0; i < 3; i++)
			CHECK(next_completion(&node).entry.err);
		meet(0);
		recv_all(&node);
		return;
	}
	inject_all(&node);
	exchange(&node, 0);
	meet_with_progress(&node, 1);
	hold_receiver();
	OK(fi_trecv(node.ep, region.bytes, len, NULL, ANY, 1, 0, NULL));
	POST(&node, fi_tsend(node.ep, region.bytes, len, NULL, 0, INJECTS, NULL));
	POST(&node, fi_read(node.ep, region.bytes, len, NULL, 0, peer.addr, peer.key, NULL));
	POST(&node, fi_read(node.ep, region.bytes, 8, NULL, 0, peer.addr, peer.key, NULL));
	OK(mprotect(region.bytes, len, PROT_NONE));
	release_receiver_at_exit(node.ep);
}

static const char *const abandoned[] = { "short", "long, fenced", NULL };

/* The send and the inject are both still waiting for the connection at exit(). */
TEST_EACH(a_send_that_exit_abandons_fails_and_a_later_inject_is_not_taken_for_it, abandoned)
{
	const size_t len = variant_has("long") ? MIB : LEN;
	struct node node = open_with_controller(&(struct setup){
		.caps = FI_TAGGED | FI_MSG | FI_FENCE, .threading = FI_THREAD_SAFE });
	uint8_t *buf = map_pages(len);
	uint64_t word = (uint64_t)rank;
	const struct fi_msg_tagged inject = { .msg_iov = &(struct iovec){ &word, sizeof(word) },
					      .iov_count = 1,
					      .tag = 1 };

	if (rank == 1) {
		meet(0);
		OK(fi_trecv(node.ep, buf, len, NULL, ANY, 1, 0, buf));
		EXPECT(&node, buf, FI_ECONNRESET);
		OK(fi_trecv(node.ep, &word, sizeof(word), NULL, ANY, 1, 0, &word));
		EXPECT(&node, &word, 0);
		EQUAL(word, 2);
		node_close(&node);
		return;
	}
	hold_receiver();
	OK(fi_tsend(node.ep, buf, len, NULL, 0, 1, NULL));
	OK(variant_has("fenced") ? fi_tsendmsg(node.ep, &inject, FI_INJECT | FI_FENCE) :
				   fi_tinject(node.ep, &word, sizeof(word), 0, 1));
	OK(mprotect(buf, len, PROT_NONE));
	release_receiver_at_exit(node.ep);
}

/*
 * OpenSSL then cleans up in an exit handler that runs before weft's, while the handshake is yet to
 * be done.
 */
TEST(exit_delivers_with_a_key_in_a_program_that_has_started_openssl)
{
	void *crypto = dlopen("libcrypto.so.3", RTLD_NOW);
	int (*init)(uint64_t, const void *) = crypto ? dlsym(crypto, "OPENSSL_init_crypto") : NULL;
	struct node node;

	if (!init)
		test_skip("OpenSSL 3 is not installed");
	CHECK(init(0, NULL));
	OK(setenv("FI_WEFT_AUTH_KEY", "a key of more than sixteen bytes", 1));
	node = open_with_controller(&(struct setup){ .threading = FI_THREAD_SAFE });
	if (rank == 1) {
		meet(0);
		recv_all(&node);
		node_close(&node);
		return;
	}
	hold_receiver();
	inject_all(&node);
	release_receiver_at_exit(node.ep);
}

static const char *const deaths[] = { "_exit", "a kill", NULL };

NET_TEST_EACH(an_unclean_end_fails_receives_and_is_logged, deaths)
{
	/* The kernel goes on sending what a dead process has left in a TCP socket. */
	const size_t len = far_device_is("tcp") ? 16 * MIB : 64 * KIB;
	uint8_t *buf = pattern(len, 0);
	struct node node;
	int directed;

	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	OK(setenv("FI_LOG_PROV", "weft", 1));
	testbed_team("01");
	start_capture();
	node = team_join(NULL);
	stop_capture();
	exchange(&node, !rank);
	if (rank == SENDER) {
		meet(RECEIVER);
		/* The first congestion window holds only the start of this message. */
		OK(fi_tsend(node.ep, buf, len, NULL, RECEIVER, 1, buf));
		if (!far_device_is("tcp"))
			EXPECT(&node, buf, 0);
		meet(RECEIVER);
		meet(RECEIVER);
		if (variant_has("kill"))
			perish();
		_exit(EXIT_SUCCESS);
	}
	OK(fi_trecv(node.ep, buf, len, NULL, ANY, 1, 0, buf));
	OK(fi_trecv(node.ep, NULL, 0, NULL, SENDER, 2, 0, &directed));
	testbed_drop("ip saddr " NET4 "1");
	meet(SENDER);
	meet_with_progress(&node, SENDER);
	EXPECT_QUIET(&node);
	start_capture();
	meet(SENDER);
	while (waitid(P_PID, (id_t)board->pids[SENDER], &(siginfo_t){ 0 }, WEXITED | WNOWAIT))
		continue;
	testbed_clear_faults();
	EXPECT(&node, buf, FI_ECONNRESET);
	EXPECT(&node, &directed, FI_ECONNRESET);
	CHECK(strstr(stop_capture(), "lost "));
	node_close(&node);
	free(buf);
}
