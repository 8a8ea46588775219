/* SPDX-License-Identifier: BSD-2-Clause */
/* Sleeping, waking, threads, and progress with nobody polling. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/node.h"
#include "common/system.h"

#define FOREVER (-1)

static const struct setup with_wait_fd = { .cq.wait_obj = FI_WAIT_FD };
static const struct setup threaded = { .cq.wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE };

/*
 * A ping-pong in which both ranks sleep at every step. weft's periodic check makes up for a lost
 * wake-up, which so shows only as a pause of about 250 ms. One pause may be the machine's doing,
 * but not many.
 */
static void blocking_ping_pong(void (*sleep_for)(const struct node *, const void *))
{
	static const size_t lens[] = { 8, 8, 8, 8, 8, 5000, 8, 8, 8, 8, 700 * KIB };
	uint64_t random = 1 + (uint64_t)rank;
	uint8_t *buf = pattern(MIB, 0);
	struct node node;
	int pauses = 0;

	/* A slow round counts as a lost wake-up, and the race needs a CPU for each rank. */
	run_alone();
	setenv("FI_WEFT_SPIN_US", "2", 1);
	node = team_open(2, &with_wait_fd);
	for (size_t i = 0; i < 4000; i++) {
		const double start = seconds();
		const size_t len = lens[i / 2 % COUNT(lens)];

		while (seconds() < start + (double)(next_random(&random) % 8) * 1e-6)
			continue;
		if (i % 2 == (size_t)rank)
			OK(fi_send(node.ep, buf, len, NULL, !rank, buf));
		else
			OK(fi_recv(node.ep, buf, len, NULL, ANY, buf));
		sleep_for(&node, buf);
		pauses += seconds() - start > 0.2;
		CHECK(pauses < 10);
	}
	team_close(&node);
	free(buf);
}

TEST(no_wake_up_is_lost_in_sread)
{
	blocking_ping_pong(sleep_in_sread);
}

TEST(no_wake_up_is_lost_after_trywait)
{
	blocking_ping_pong(sleep_in_poll);
}

SHM_TEST(no_wake_up_is_lost_while_waiting_for_room)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	blocking_ping_pong(sleep_in_sread);
}

TEST(no_wake_up_is_lost_when_membarrier_is_refused)
{
	refuse_syscall(SYS_membarrier);
	blocking_ping_pong(sleep_in_sread);
}

static void blocked_reader(enum fi_progress progress)
{
	struct node node;

	/* The test measures CPU use. */
	run_alone();
	node = team_open(2, &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC, .progress = progress });
	for (int i = 0; i < 100; i++)
		exchange(&node, !rank);
	if (rank) {
		meet(0);
		nap(1.5);
		OK(fi_inject(node.ep, NULL, 0, 0));
	} else {
		const double start = seconds(), used = processor_seconds();

		OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &node));
		meet(1);
		sleep_in_sread(&node, &node);
		CHECK(processor_seconds() - used < (seconds() - start) / (emulated() ? 10 : 100));
	}
	team_close(&node);
}

TEST(a_blocked_reader_uses_under_one_percent_of_a_core)
{
	blocked_reader(FI_PROGRESS_MANUAL);
}

TEST(a_blocked_reader_uses_under_one_percent_with_automatic_progress)
{
	blocked_reader(FI_PROGRESS_AUTO);
}

TEST(sread_times_out_and_reports_errors_with_any_wait_object)
{
	static const enum fi_wait_obj kinds[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct node node = node_open(&(struct setup){ .cq.wait_obj = kinds[i] });
		const double start = seconds();
		struct fi_cq_tagged_entry entry;

		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, 30), -FI_EAGAIN);
		CHECK(seconds() - start >= 0.03);
		OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &node));
		OK(fi_cancel(&node.ep->fid, &node));
		EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, FOREVER), -FI_EAVAIL);
		node_close(&node);
	}
}

TEST(the_descriptor_is_quiet_after_trywait_until_something_happens)
{
	struct node node = node_open(&with_wait_fd);
	const fi_addr_t self = insert_rank(&node, 0);
	struct pollfd fd = { .events = POLLIN };
	struct fid *fid = &node.cq->fid;

	exchange(&node, self);
	OK(fi_control(fid, FI_GETWAIT, &fd.fd));
	OK(fi_trywait(node.fabric, &fid, 1));
	EQUAL(poll(&fd, 1, 400), 0);
	OK(fi_cq_signal(node.cq));
	EQUAL(poll(&fd, 1, 0), 1);
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);
	OK(fi_trywait(node.fabric, &fid, 1));
	EQUAL(poll(&fd, 1, 0), 0);

	OK(fi_send(node.ep, NULL, 0, NULL, self, &node));
	EQUAL(poll(&fd, 1, 0), 1);
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);
	EXPECT(&node, &node, 0);
	node_close(&node);
}

static pthread_t start_thread(void *(*run)(void *), void *arg)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, run, arg));
	return thread;
}

static void *read_until_signalled(void *arg)
{
	const struct node *node = arg;
	struct fi_cq_tagged_entry entry;

	EQUAL(fi_cq_sread(node->cq, &entry, 1, NULL, FOREVER), -FI_EAGAIN);
	board->words[0]++;
	return NULL;
}

TEST(signal_releases_a_blocked_reader_even_in_a_serialized_domain)
{
	struct node node = node_open(&with_wait_fd);

	for (int i = 0; i < 200; i++) {
		const pthread_t reader = start_thread(read_until_signalled, &node);

		nap(i % 20 * 20e-6);
		EQUAL(board->words[0], i);
		OK(fi_cq_signal(node.cq));
		OK(pthread_join(reader, NULL));
	}
	node_close(&node);
}

static void *read_until_signalled_twice(void *arg)
{
	read_until_signalled(arg);
	return read_until_signalled(arg);
}

TEST(a_signal_releases_each_blocked_reader_once)
{
	struct node node = node_open(&threaded);
	pthread_t readers[2];

	for (size_t i = 0; i < COUNT(readers); i++)
		readers[i] = start_thread(read_until_signalled_twice, &node);
	for (uint64_t round = 1; round <= 2; round++) {
		await_asleep(COUNT(readers));
		OK(fi_cq_signal(node.cq));
		while (board->words[0] < 2 * round)
			nap(1e-3);
	}
	for (size_t i = 0; i < COUNT(readers); i++)
		OK(pthread_join(readers[i], NULL));
	node_close(&node);
}

TEST(a_cancelled_reader_leaves_the_queue_fit_to_sleep_on)
{
	struct node node = node_open(&threaded);
	const pthread_t reader = start_thread(read_until_signalled, &node);
	struct fid *fid = &node.cq->fid;

	await_asleep(1);
	OK(pthread_cancel(reader));
	OK(pthread_join(reader, NULL));
	OK(fi_cq_signal(node.cq));
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);
	OK(fi_trywait(node.fabric, &fid, 1));
	node_close(&node);
}

TEST(a_reader_that_only_yields_can_be_cancelled)
{
	struct node node = node_open(&(struct setup){ .cq.wait_obj = FI_WAIT_YIELD });
	const pthread_t reader = start_thread(read_until_signalled, &node);

	OK(pthread_cancel(reader));
	OK(pthread_join(reader, NULL));
	EQUAL(board->words[0], 0);
	node_close(&node);
}

struct goal {
	struct fid_cntr *cntr;
	uint64_t threshold;
	int result;
};

static void *wait_for_goal(void *arg)
{
	struct goal *goal = arg;

	goal->result = fi_cntr_wait(goal->cntr, goal->threshold, FOREVER);
	return NULL;
}

TEST(each_thread_on_a_counter_wakes_at_its_own_threshold)
{
	struct node node = node_open(&threaded);
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct goal goals[4];
	pthread_t threads[COUNT(goals)];
	struct fid_cntr *cntr;

	OK(fi_cntr_open(node.domain, &attr, &cntr, NULL));
	for (int round = 0; round < 100; round++) {
		OK(fi_cntr_set(cntr, 0));
		for (size_t i = 0; i < COUNT(goals); i++) {
			goals[i] = (struct goal){ cntr, i + 1, 1 };
			threads[i] = start_thread(wait_for_goal, &goals[i]);
		}
		nap(500e-6);
		for (size_t i = 0; i < COUNT(goals); i++) {
			OK(fi_cntr_add(cntr, 1));
			OK(pthread_join(threads[i], NULL));
			EQUAL(goals[i].result, 0);
		}
	}

	goals[0].threshold = UINT64_MAX;
	threads[0] = start_thread(wait_for_goal, &goals[0]);
	while (pthread_tryjoin_np(threads[0], NULL)) {
		OK(fi_cntr_adderr(cntr, 1));
		nap(1e-3);
	}
	EQUAL(goals[0].result, -FI_EAVAIL);
	OK(fi_close(&cntr->fid));
	node_close(&node);
}

/*
 * Reads completions until *@flag is set. Each context is a flag, set by whichever thread reads its
 * completion.
 */
static void wait_for_flag(const struct node *node, const atomic_bool *flag)
{
	while (!*flag) {
		struct fi_cq_tagged_entry entries[4];
		const ssize_t count = fi_cq_sread(node->cq, entries, COUNT(entries), NULL, 1);

		CHECK(count > 0 || count == -FI_EAGAIN);
		for (ssize_t i = 0; i < count; i++)
			*(atomic_bool *)entries[i].op_context = true;
	}
}

static void *run_ping_pong_thread(void *arg)
{
	static const size_t lens[] = { 8, 300, 8, 9000, 8, 200 * KIB };
	static atomic_uint threads;
	const struct node *node = arg;
	const uint64_t tag = threads++;

	for (size_t i = 0; i < 300; i++) {
		const size_t len = lens[(i + tag) % COUNT(lens)];
		uint8_t *out = pattern(len, tag + i), *in = pattern(len, 0);
		atomic_bool sent = false, received = false;

		POST(node, fi_tsend(node->ep, out, len, NULL, !rank, tag, &sent));
		OK(fi_trecv(node->ep, in, len, NULL, !rank, tag, 0, &received));
		wait_for_flag(node, &sent);
		wait_for_flag(node, &received);
		CHECK(has_pattern(in, len, tag + i));
		free(in);
		free(out);
	}
	return NULL;
}

TEST(threads_share_one_endpoint)
{
	struct node node;
	pthread_t threads[4];

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	node = team_open(2, &threaded);
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = start_thread(run_ping_pong_thread, &node);
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	team_close(&node);
}

/* Each iteration merges the busy queue's engine with a new one, so the data calls change locks. */
static void *rearrange(void *arg)
{
	const struct node *node = arg;

	while (!board->words[0]) {
		struct fi_cq_attr attr = { 0 };
		fi_addr_t addr = insert_rank(node, 0);
		struct fid_cq *cq;
		struct fid_ep *ep;

		OK(fi_cq_open(node->domain, &attr, &cq, NULL));
		OK(fi_endpoint(node->domain, node->info, &ep, NULL));
		OK(fi_ep_bind(ep, &node->av->fid, 0));
		OK(fi_ep_bind(ep, &node->cq->fid, FI_RECV));
		OK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT));
		OK(fi_enable(ep));
		OK(fi_av_remove(node->av, &addr, 1, 0));
		OK(fi_close(&ep->fid));
		OK(fi_close(&cq->fid));
		board->words[1]++;
	}
	return NULL;
}

TEST(control_calls_run_beside_data_calls_in_a_serialized_domain)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);
	const pthread_t thread = start_thread(rearrange, &node);

	for (uint64_t i = 0; board->words[1] < 200; i++) {
		send_pattern(&node, self, i % 100, i);
		recv_pattern(&node, self, i % 100, i);
	}
	board->words[0] = true;
	OK(pthread_join(thread, NULL));
	node_close(&node);
}

TEST(automatic_progress_moves_data_while_nobody_calls)
{
	struct node node;
	uint8_t *buf;

	setenv("FI_WEFT_SHM_CMA", "0", 1);
	node = team_open(2, &(struct setup){ .progress = FI_PROGRESS_AUTO,
					     .bind_flags = FI_SELECTIVE_COMPLETION });
	buf = pattern(4 * MIB, rank ? 0 : 1);
	/*
	 * Rank 1 replies only after receiving, so the reply arrives only if rank 0 makes progress
	 * with no calls.
	 */
	if (rank) {
		recv_pattern(&node, 0, 4 * MIB, 1);
		send_pattern(&node, 0, 4 * MIB, 2);
		meet(0);
	} else {
		uint8_t *in = pattern(4 * MIB, 0);

		OK(fi_tsend(node.ep, buf, 4 * MIB, NULL, 1, 1, NULL));
		OK(trecv_flags(&node, in, 4 * MIB, ANY, 2, in, FI_COMPLETION));
		meet(1);
		EXPECT(&node, in, 0);
		CHECK(has_pattern(in, 4 * MIB, 2));
		free(in);
	}
	team_close(&node);
	free(buf);
}

TEST(messages_from_many_quiet_and_busy_peers_all_arrive)
{
	enum { PEERS = 70 };
	struct node node = node_open(NULL);
	const fi_addr_t receiver = insert_rank(&node, 0);
	struct fid_ep *eps[PEERS];
	uint64_t random = 1;

	for (size_t i = 0; i < PEERS; i++)
		eps[i] = node_add_ep(&node);
	/*
	 * The few busy peers keep changing, so channels enter the active set, are evicted, and
	 * enter it again.
	 */
	for (uint64_t i = 0; i < (SCALED_DOWN ? 6000 : 30000); i++) {
		const size_t from = (i / 1000 * 5 + next_random(&random) % (i % 50 ? 10 : PEERS)) %
				    PEERS;

		POST(&node, fi_tinject(eps[from], NULL, 0, receiver, i));
		recv_pattern(&node, ANY, 0, i);
	}
	for (size_t i = 0; i < PEERS; i++)
		OK(fi_close(&eps[i]->fid));
	node_close(&node);
}
