/* SPDX-License-Identifier: BSD-2-Clause */
/* Persistent regions, flushes, atomic writes and commits, while the disk works. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/replica.h"
#include "common/system.h"

#define PAGE (4 * KIB)
#define ALL FI_WEFT_WHOLE_REGION
#define FENCED_COMMIT (FI_FENCE | FI_COMMIT_COMPLETE)

static int good;

static void refused_as(const struct node *node, void *bytes, int error, const char *words)
{
	struct fid_mr *mr;
	const char *log;
	int ret;

	CHECK(bytes != MAP_FAILED);
	start_capture();
	ret = fi_mr_reg(node->domain, bytes, 2 * PAGE, REMOTE, 0, 1, FI_RMA_PMEM, &mr, NULL);
	log = stop_capture();
	if (ret != -error || !strstr(log, words))
		test_fail(__FILE__, __LINE__, "\"%s\" gives %d: %s", words, ret, log);
}

static void *map_file(int fd, int flags)
{
	OK(ftruncate(fd, 2 * PAGE));
	return mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, flags, fd, 0);
}

/*
 * Maps one page with a hole after it. The hole is long, so that another thread's mapping does not
 * fill its start.
 */
static void *map_page_before_hole(int fd)
{
	uint8_t *pages = mmap(NULL, 1024 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(pages != MAP_FAILED);
	OK(munmap(pages + PAGE, 1024 * MIB - PAGE));
	return pages;
}

TEST(memory_that_cannot_persist_is_refused_with_the_reason)
{
	const struct disk_file file = disk_file_open(2 * PAGE);
	char in_memory[] = "/dev/shm/weft-test.XXXXXX";
	const int shm = mkstemp(in_memory);
	struct node node;
	size_t fds;

	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	node = node_open(&(struct setup){ .caps = FI_RMA | FI_RMA_PMEM });
	CHECK(node.info->caps & FI_RMA_PMEM);
	refused_as(&node, map_file(shm, MAP_SHARED), FI_EINVAL, "tmpfs");
	OK(unlink(in_memory));
	refused_as(&node, map_file(memfd_create("test", 0), MAP_SHARED), FI_EINVAL, "no name");
	fds = count_descriptors();
	refused_as(&node, map_pages(2 * PAGE), FI_EINVAL, "anonymous");
	refused_as(&node, mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		   FI_EINVAL, "anonymous");
	refused_as(&node, map_file(file.fd, MAP_PRIVATE), FI_EINVAL, "private");

	CHECK(mmap(file.bytes + PAGE, PAGE, PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
		   0) != MAP_FAILED);
	refused_as(&node, file.bytes, FI_EINVAL, "anonymous");
	refused_as(&node, map_page_before_hole(file.fd), FI_EFAULT, "not mapped");
	OK(unlink(file.path));
	refused_as(&node, map_file(file.fd, MAP_SHARED), FI_EINVAL, "no name");
	AWAIT_AT_MOST(count_descriptors, fds);
	node_close(&node);
}

TEST(a_persistent_region_leaves_the_locks_on_its_file)
{
	const struct disk_file file = disk_file_open(PAGE);
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	const struct iovec whole = { file.bytes, PAGE };
	struct flock lock = { .l_type = F_WRLCK };

	OK(fcntl(file.fd, F_SETLK, &lock));
	OK(fi_close(&mr_open_ext(&node, &whole, 1, NULL, FI_RMA_PMEM, NULL)->fid));
	OK(fcntl(file.fd, F_OFD_GETLK, &lock));
	EQUAL(lock.l_pid, getpid());
	node_close(&node);
}

static void commit_sum(const struct side *side, struct remote at, uint64_t term, void *context)
{
	uint64_t *own = (uint64_t *)side->own.bytes;
	void *desc = side->own.desc;
	const struct fi_ioc operand = { own, 1 };
	struct fi_ioc result = { own + 1, 1 };
	const struct fi_rma_ioc target = { at.addr, 1, at.key };
	const struct fi_msg_atomic msg = { &operand, &desc,	1,	side->other, &target,
					   1,	     FI_UINT64, FI_SUM, context,     0 };

	own[0] = term;
	POST(&side->node,
	     fi_fetch_atomicmsg(side->node.ep, &msg, &result, &desc, 1, FI_COMMIT_COMPLETE));
}

TEST_IN_EVERY_MODE(a_committed_write_is_synced_and_reads_back)
{
	static const size_t lens[] = { 1, 8, 3000, 50000, MIB + 5 };
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	for (size_t i = 0; !rank && i < COUNT(lens); i++) {
		const size_t at = 8 * i + i % 2 * PAGE, len = lens[i];

		fill(side->own.bytes, len, i);
		post_write(side, len, remote_offset(r.at, at), &r, FI_COMMIT_COMPLETE);
		EQUAL(EXPECT(&side->node, &r, 0).entry.flags, FI_RMA | FI_WRITE);
		EQUAL(r.disk->syncs, i + 1);
		CHECK(r.disk->start <= at);
		CHECK(r.disk->start + r.disk->len >= at + len);
		CHECK(has_pattern(r.file.bytes + at, len, i));
		POST(&side->node, read_flags(side, 2 * MIB, len, remote_offset(r.at, at), &r,
					     FI_COMMIT_COMPLETE));
		EXPECT(&side->node, &r, 0);
		CHECK(has_pattern(side->own.bytes + 2 * MIB, len, i));
	}
	for (uint64_t i = 0; !rank && i < 3; i++) {
		/* The last atomic adds 0, and is synced all the same. */
		commit_sum(side, remote_offset(r.at, 3 * MIB), i < 2, &r);
		EXPECT(&side->node, &r, 0);
		EQUAL(word_at(side->own.bytes + 8), i);
		EQUAL(r.disk->syncs, COUNT(lens) + i + 1);
	}
	replica_close(&r);
}

static void expect_sync(const struct replica *r, unsigned int syncs, size_t start, size_t len)
{
	expect_completions(&r->side.node, 1);
	EQUAL(r->disk->syncs, syncs);
	EQUAL(r->disk->start, start);
	EQUAL(r->disk->len, len);
}

TEST(one_flush_serves_many_writes_and_syncs_only_what_is_dirty)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	if (!rank) {
		for (size_t i = 0; i < 64; i++)
			post_write(side, 100, remote_offset(r.at, MIB + i * PAGE), &good, 0);
		post_write(side, 100, remote_offset(r.at, 3 * MIB), &good, 0);
		expect_completions(&side->node, 65);
		POST(&side->node, rma_ops(&side->node)
					  ->flush(side->node.ep, side->other, 0, ALL, r.at.key,
						  FI_WEFT_FLUSH_VISIBLE, 0, &good));
		post_flush(side, r.at, MIB, &good);
		post_flush(side, remote_offset(r.at, MIB), 0, &good);
		expect_completions(&side->node, 3);
		EQUAL(r.disk->syncs, 0);

		post_flush(side, r.at, 2 * MIB, &good);
		expect_sync(&r, 1, MIB, 64 * PAGE);
		post_flush(side, r.at, 2 * MIB, &good);
		expect_sync(&r, 1, MIB, 64 * PAGE);
		post_flush(side, remote_offset(r.at, 12345678), ALL, &good);
		expect_sync(&r, 2, 3 * MIB, PAGE);
	}
	replica_close(&r);
}

TEST_IN_EVERY_MODE(a_flush_through_a_memory_window_syncs_its_part_of_each_piece)
{
	struct replica r = replica_open(NULL);
	const struct node *node = &r.side.node;
	const struct iovec pieces[] = { { r.file.bytes + MIB, PAGE },
					{ r.file.bytes + PAGE, 4 * PAGE } };
	struct fid_mr *mr = NULL, *window = NULL;
	struct remote at;

	if (rank) {
		mr = mr_open_ext(node, pieces, 2, NULL, FI_RMA_PMEM, NULL);
		OK(mr_ops(node)->window_open(mr, PAGE - 10, 3 * PAGE, FLUSHABLE, 0, &window, NULL));
	}
	at = share_with_rank_0(node, window);
	if (!rank) {
		post_write(&r.side, 30, at, &good, 0);
		expect_completions(node, 1);
		OK(memcmp(r.file.bytes + MIB + PAGE - 10, r.side.own.bytes, 10));
		OK(memcmp(r.file.bytes + PAGE, r.side.own.bytes + 10, 20));
		post_flush(&r.side, remote_offset(at, 10), 100, &good);
		expect_sync(&r, 1, PAGE, PAGE);
		post_flush(&r.side, at, ALL, &good);
		expect_sync(&r, 2, MIB, PAGE);
		release_key(node, at);
	}
	meet_with_progress(node, !rank);
	if (window) {
		OK(fi_close(&window->fid));
		OK(fi_close(&mr->fid));
	}
	replica_close(&r);
}

TEST(a_slow_sync_stalls_nothing_else_and_later_flushes_share_the_next)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	char flushes[10];

	if (!rank) {
		disk_hold(r.disk);
		for (size_t i = 0; i < COUNT(flushes); i++) {
			post_write(side, i == 5 ? 2 * MIB : 100, remote_offset(r.at, i * PAGE),
				   NULL, 0);
			post_flush(side, r.at, ALL, &flushes[i]);
			EXPECT(&side->node, NULL, 0);
			disk_await(r.disk, &side->node, 1);
		}
		POST(&side->node, read_flags(side, 0, MIB, r.at, NULL, 0));
		EXPECT(&side->node, NULL, 0);
	}
	exchange(&side->node, side->other);
	if (!rank) {
		EXPECT_QUIET(&side->node);
		disk_release(r.disk);
		for (size_t i = 0; i < COUNT(flushes); i++)
			EQUAL(EXPECT(&side->node, &flushes[i], 0).entry.flags, FI_RMA | FI_WRITE);
		EQUAL(r.disk->syncs, 2);
	}
	replica_close(&r);
}

TEST_IN_EVERY_MODE(an_atomic_write_waits_for_earlier_flushes_and_keeps_its_place)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	const struct remote flag = remote_offset(r.at, 2 * MIB);

	if (!rank) {
		disk_hold(r.disk);
		post_write(side, MIB, r.at, &good, 0);
		post_flush(side, r.at, MIB, &good);
		post_atomic_write(side, flag, 77, &good);
		post_flush(side, flag, 8, &good);
		POST(&side->node, read_flags(side, 2 * MIB, 8, flag, &good, 0));
		expect_completions(&side->node, 1);
		disk_await(r.disk, &side->node, 1);
		EXPECT_QUIET(&side->node);
		EQUAL(word_at(r.file.bytes + 2 * MIB), 0);

		r.disk->allowed++;
		expect_completions(&side->node, 3);
		EQUAL(word_at(side->own.bytes + 2 * MIB), 77);
		disk_await(r.disk, &side->node, 2);
		EXPECT_QUIET(&side->node);
		disk_release(r.disk);
		expect_sync(&r, 2, 2 * MIB, PAGE);
	}
	replica_close(&r);
}

/*
 * The writer is stopped from before the target sees the first of its four operations until the
 * target has done them all.
 */
TEST(a_commit_costs_one_round_trip)
{
	const struct disk_file file = disk_file_open(MIB);
	struct disk *disk = disk_open();
	const struct setup setup = with_mr_mode("", (struct setup){ .progress = FI_PROGRESS_AUTO });
	struct fid_mr *mr = NULL;
	struct node node;

	team(3);
	if (rank == 2)
		disk_watch(disk);
	node = team_join(&setup);
	if (rank == 2) {
		mr = mr_open_ext(&node, &(struct iovec){ file.bytes, MIB }, 1, NULL, FI_RMA_PMEM,
				 NULL);
		publish_key(mr);
	}
	if (rank)
		exchange(&node, 3 - rank);
	barrier();
	if (!rank) {
		team_stop(2);
		meet(1);
		meet(1);
		team_stop(1);
		team_resume(2);
		disk_await(disk, &node, 2);
		EQUAL(word_at(file.bytes + PAGE), 5);
		team_resume(1);
	} else if (rank == 1) {
		const struct side side = { node, 2, .own.bytes = map_pages(PAGE) };
		const struct remote at = import_key(&node, 2);

		meet(0);
		post_write(&side, 100, at, &good, 0);
		post_flush(&side, at, 100, &good);
		post_atomic_write(&side, remote_offset(at, PAGE), 5, &good);
		post_flush(&side, remote_offset(at, PAGE), 8, &good);
		EXPECT_QUIET(&node);
		meet(0);
		expect_completions(&node, 4);
	}
	barrier();
	if (mr)
		OK(fi_close(&mr->fid));
	team_close(&node);
}

static void *watch_word(void *word)
{
	for (uint64_t seen = 0; seen != UINT64_MAX; seen = word_at(word))
		EQUAL(seen, (seen & 0xff) * 0x0101010101010101);
	return NULL;
}

TEST(an_atomic_write_is_never_torn)
{
	struct replica r = replica_open(NULL);
	uint8_t *const words[] = { r.file.bytes, r.side.shared.bytes };
	const struct remote at[] = { r.at, r.side.peer };

	for (size_t i = 0; i < COUNT(words); i++) {
		pthread_t watcher;

		if (rank) {
			OK(pthread_create(&watcher, NULL, watch_word, words[i]));
			meet_with_progress(&r.side.node, 0);
			OK(pthread_join(watcher, NULL));
			continue;
		}
		for (uint64_t n = 0; n < 8 * UINT64_C(255); n++)
			post_atomic_write(&r.side, at[i], n % 255 * 0x0101010101010101, &good);
		post_atomic_write(&r.side, at[i], UINT64_MAX, &good);
		expect_completions(&r.side.node, 8 * 255 + 1);
		meet_with_progress(&r.side.node, 1);
	}
	replica_close(&r);
}

static void *store_and_die(void *arg)
{
	const struct replica *r = arg;
	pthread_mutex_t *mutex = (pthread_mutex_t *)r->side.own.bytes;

	OK(mr_ops(&r->side.node)->write(r->mr, 0, &(uint64_t){ 1 }, 8));
	OK(pthread_mutex_lock(mutex));
	OK(mr_ops(&r->side.node)->write(r->mr, 8, &(uint64_t){ 2 }, 8));
	OK(mr_ops(&r->side.node)->write(r->mr, 16, &(uint64_t){ -4095 }, 8));
	return NULL;
}

TEST(storing_a_word_leaves_robust_mutexes_and_joins_working)
{
	struct replica r = replica_open(NULL);
	pthread_mutex_t *mutex = (pthread_mutex_t *)r.side.own.bytes;
	pthread_mutexattr_t robust;
	pthread_t thread;

	if (rank) {
		OK(pthread_mutexattr_init(&robust));
		OK(pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST));
		OK(pthread_mutex_init(mutex, &robust));
		OK(pthread_create(&thread, NULL, store_and_die, &r));
		OK(pthread_join(thread, NULL));
		EQUAL(pthread_mutex_lock(mutex), EOWNERDEAD);
		OK(pthread_mutex_consistent(mutex));
		OK(pthread_mutex_unlock(mutex));
		EQUAL(word_at(r.file.bytes), 1);
		EQUAL(word_at(r.file.bytes + 8), 2);
		EQUAL(word_at(r.file.bytes + 16), -4095);
	}
	replica_close(&r);
}

#define SUMS (SCALED_DOWN ? 500 : 20000)

struct adder {
	struct node node;
	struct fid_mr *mr;
	pthread_t thread;
};

static void *add_to_own_region(void *arg)
{
	const struct adder *adder = arg;
	const struct node *node = &adder->node;
	const fi_addr_t self = insert_ep(node, node->ep);
	const uint64_t one = 1;

	for (int i = 0; i < SUMS; i++) {
		POST(node, fi_atomic(node->ep, &one, 1, NULL, self, 0, fi_mr_key(adder->mr),
				     FI_UINT64, FI_SUM, NULL));
		EXPECT(node, NULL, 0);
	}
	return NULL;
}

TEST(atomics_through_two_regions_of_one_file_lose_no_update)
{
	const struct disk_file file = disk_file_open(PAGE);
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct adder adders[2];

	for (size_t i = 0; i < COUNT(adders); i++) {
		adders[i].node = node_open(&setup);
		adders[i].mr = mr_open_ext(&adders[i].node, &(struct iovec){ file.bytes, PAGE }, 1,
					   NULL, FI_RMA_PMEM, NULL);
	}
	for (size_t i = 0; i < COUNT(adders); i++)
		OK(pthread_create(&adders[i].thread, NULL, add_to_own_region, &adders[i]));
	for (size_t i = 0; i < COUNT(adders); i++) {
		OK(pthread_join(adders[i].thread, NULL));
		OK(fi_close(&adders[i].mr->fid));
		node_close(&adders[i].node);
	}
	EQUAL(word_at(file.bytes), COUNT(adders) * SUMS);
}

TEST(a_fenced_commit_first_syncs_earlier_writes_to_every_region)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	const struct iovec half = { r.file.bytes + 2 * MIB, 2 * MIB };
	struct fid_mr *mr = rank ? mr_open_ext(&side->node, &half, 1, NULL, FI_RMA_PMEM, NULL) :
				   NULL;
	const struct remote second = share_with_rank_0(&side->node, mr);

	if (!rank) {
		disk_hold(r.disk);
		post_write(side, 100, r.at, &good, 0);
		post_write(side, 100, second, &good, 0);
		post_write(side, 100, side->peer, &good, 0);
		post_write(side, 8, remote_offset(r.at, MIB), &good, FENCED_COMMIT | FI_INJECT);
		memset(side->own.bytes, 0, 8);
		expect_completions(&side->node, 3);
		r.disk->allowed++;
		disk_await(r.disk, &side->node, 2);
		EXPECT_QUIET(&side->node);
		EQUAL(word_at(r.file.bytes + MIB), 0);
		disk_release(r.disk);
		expect_sync(&r, 3, MIB, PAGE);
		CHECK(has_pattern(r.file.bytes + MIB, 8, 1));

		post_write(side, 100, second, &good, 0);
		POST(&side->node,
		     tsend_flags(&side->node, "done", 4, 1, 9, &good, FENCED_COMMIT | FI_INJECT));
		expect_completions(&side->node, 2);
	} else {
		await_arrival(&side->node, 0, 9);
		EQUAL(r.disk->syncs, 4);
		POST(&side->node, trecv_flags(&side->node, side->own.bytes, 4, 0, 9, &good, 0));
		expect_completions(&side->node, 1);
	}
	meet_with_progress(&side->node, !rank);
	if (mr)
		OK(fi_close(&mr->fid));
	replica_close(&r);
}

TEST(a_fence_waits_for_a_flush)
{
	struct replica r = replica_open(NULL);

	if (!rank) {
		disk_hold(r.disk);
		post_write(&r.side, 100, r.at, &good, 0);
		post_flush(&r.side, r.at, ALL, &good);
		post_write(&r.side, 8, remote_offset(r.at, MIB), &good, FI_FENCE);
		expect_completions(&r.side.node, 1);
		disk_await(r.disk, &r.side.node, 1);
		EXPECT_QUIET(&r.side.node);
		EQUAL(word_at(r.file.bytes + MIB), 0);
		disk_release(r.disk);
		expect_completions(&r.side.node, 2);
	}
	replica_close(&r);
}

static void *release_when_asleep(void *disk)
{
	await_asleep(1);
	disk_release(disk);
	return NULL;
}

TEST(the_target_sees_a_commit_only_after_the_sync_and_is_woken_for_it)
{
	struct replica r = replica_open(
		&(struct setup){ .tx_flags = FI_COMMIT_COMPLETE, .cq.wait_obj = FI_WAIT_FD });
	const struct node *node = &r.side.node;
	pthread_t thread;

	if (!rank) {
		disk_hold(r.disk);
		POST(node, fi_writedata(node->ep, "text", 4, NULL, 7, 1, r.at.addr, r.at.key, &r));
		EXPECT(node, &r, 0);
	} else {
		disk_await(r.disk, node, 1);
		EXPECT_QUIET(node);
		OK(pthread_create(&thread, NULL, release_when_asleep, r.disk));
		sleep_in_poll(node, NULL);
		OK(pthread_join(thread, NULL));
	}
	exchange(node, !rank);
	replica_close(&r);
}

TEST(closing_a_region_waits_for_its_syncs_and_syncs_the_rest)
{
	struct replica r = replica_open(NULL);
	int closed = FI_ENOKEY;

	if (!rank) {
		disk_hold(r.disk);
		post_write(&r.side, 100, r.at, &good, 0);
		post_flush(&r.side, r.at, ALL, &good);
		disk_await(r.disk, &r.side.node, 1);
		post_write(&r.side, 100, remote_offset(r.at, MIB), &closed, FI_COMMIT_COMPLETE);
		post_write(&r.side, 100, remote_offset(r.at, 2 * MIB), &good, 0);
		expect_completions(&r.side.node, 2);
	}
	meet_with_progress(&r.side.node, !rank);
	if (rank) {
		OK(fi_close(&r.mr->fid));
		r.mr = NULL;
		EQUAL(r.disk->allowed, UINT_MAX);
		EQUAL(r.disk->start + r.disk->len, 2 * MIB + PAGE);
	} else {
		while (fi_read(r.side.node.ep, r.side.own.bytes, 1, NULL, 1, 0, r.at.key, NULL) ||
		       !next_completion(&r.side.node).entry.err)
			progress(&r.side.node);
		disk_release(r.disk);
		expect_completions(&r.side.node, 2);
	}
	replica_close(&r);
}

TEST(regions_that_come_and_go_leave_nothing_behind)
{
	struct replica r = replica_open(NULL);
	const struct iovec page = { r.file.bytes, PAGE };
	size_t fds;

	exchange(&r.side.node, !rank);
	fds = count_descriptors();
	for (int i = 0; i < 100; i++) {
		struct fid_mr *mr =
			rank ? mr_open_ext(&r.side.node, &page, 1, NULL, FI_RMA_PMEM, NULL) : NULL;
		const struct remote at = share_with_rank_0(&r.side.node, mr);

		if (!rank) {
			post_write(&r.side, 100, at, &good, i % 2 ? FI_COMMIT_COMPLETE : 0);
			expect_completions(&r.side.node, 1);
		}
		meet_with_progress(&r.side.node, !rank);
		if (mr)
			OK(fi_close(&mr->fid));
	}
	meet_with_progress(&r.side.node, !rank);
	EQUAL(r.disk->syncs, 100);
	AWAIT_AT_MOST(count_descriptors, fds + 1);
	meet_with_progress(&r.side.node, !rank);
	if (!rank) {
		post_write(&r.side, 8, r.at, &good, FENCED_COMMIT);
		expect_sync(&r, 101, 0, PAGE);
	}
	replica_close(&r);
}

TEST(flushes_and_atomic_writes_are_counted_and_can_be_triggered)
{
	struct replica r = replica_open(NULL);
	const struct node *node = &r.side.node;
	struct fid_cntr *trigger_cntr = cntr_open(node), *landed = cntr_open(node);
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold = { trigger_cntr, 1 } };

	if (rank)
		OK(fi_mr_bind(r.mr, &landed->fid, FI_REMOTE_WRITE));
	meet_with_progress(node, !rank);
	if (!rank) {
		OK(rma_ops(node)->atomic_write(node->ep, 3, 1, r.at.addr, r.at.key,
					       FI_TRIGGER | FI_COMMIT_COMPLETE, &context));
		post_flush(&r.side, r.at, ALL, NULL);
		EXPECT(node, NULL, 0);
		EQUAL(word_at(r.file.bytes), 0);
		OK(fi_cntr_add(trigger_cntr, 1));
		EXPECT(node, &context, 0);
		EQUAL(word_at(r.file.bytes), 3);
		EQUAL(r.disk->syncs, 1);
	}
	meet_with_progress(node, !rank);
	EQUAL(fi_cntr_read(landed), rank);
	if (rank)
		OK(fi_close(&r.mr->fid));
	side_close_with(&r.side, (struct fid_cntr *[]){ trigger_cntr, landed, NULL });
}
