/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Failed writes and syncs to persistent regions, and the later operations that a failure cancels.
 */
#include <fcntl.h>
#include <linux/loop.h>
#include <pthread.h>
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/mcast.h"
#include "common/replica.h"
#include "common/system.h"

#define PAGE (4 * KIB)
#define ALL FI_WEFT_WHOLE_REGION
#define FENCED_COMMIT (FI_FENCE | FI_COMMIT_COMPLETE)

static int good, cancelled = FI_ECANCELED, io_error = FI_EIO;

static void resume(const struct side *side)
{
	POST(&side->node, rma_ops(&side->node)->resume(side->node.ep, side->other));
}

static void expect_refused(const struct side *side, int error, const char *words)
{
	EXPECT_REMOTE_ERROR(&side->node, NULL, error, words);
	resume(side);
}

TEST_IN_EVERY_MODE(a_bad_flush_or_atomic_write_is_refused)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	const struct iovec volatile_pages = { side->shared.bytes, PAGE };
	struct fid_mr *mr = rank ? mr_open_ext(&side->node, &volatile_pages, 1, NULL, 0, NULL) :
				   NULL;
	const struct remote in_memory = share_with_rank_0(&side->node, mr);

	if (!rank) {
		post_flush(side, side->peer, 8, NULL);
		expect_refused(side, FI_EACCES, "not registered for");
		post_flush(side, remote_offset(r.at, 1), REPLICA_LEN, NULL);
		expect_refused(side, FI_EACCES, "outside");
		post_flush(side, remote_offset(r.at, 2), ALL - 1, NULL);
		expect_refused(side, FI_EACCES, "outside");
		post_flush(side, in_memory, ALL, NULL);
		expect_refused(side, FI_EOPNOTSUPP, "FI_RMA_PMEM");
		post_write(side, 8, in_memory, NULL, FI_COMMIT_COMPLETE);
		expect_refused(side, FI_EOPNOTSUPP, "FI_RMA_PMEM");
		post_atomic_write(side, remote_offset(r.at, 4), 1, NULL);
		expect_refused(side, FI_EINVAL, "aligned");
		post_atomic_write(side, remote_offset(r.at, REPLICA_LEN), 1, NULL);
		expect_refused(side, FI_EACCES, "outside");
		POST(&side->node, rma_ops(&side->node)
					  ->flush(side->node.ep, 1, in_memory.addr, 8,
						  in_memory.key, FI_WEFT_FLUSH_VISIBLE, 0, NULL));
		EXPECT(&side->node, NULL, 0);
		release_key(&side->node, in_memory);
	}
	meet_with_progress(&side->node, !rank);
	CHECK(all_zero(r.file.bytes, PAGE) && all_zero(side->shared.bytes, PAGE));
	if (mr)
		OK(fi_close(&mr->fid));
	replica_close(&r);
}

TEST(bad_arguments_for_a_flush_or_atomic_write_are_refused_at_once)
{
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	struct node without = node_open(NULL);
	const struct fi_weft_ops_rma *ops = rma_ops(&node);
	const fi_addr_t self = insert_ep(&node, node.ep);

	EQUAL(ops->size, sizeof(*ops));
	EQUAL(ops->flush(node.ep, self, 0, 1, 1, 0, 0, NULL), -FI_EINVAL);
	EQUAL(ops->flush(node.ep, self, 0, 1, 1, FI_WEFT_FLUSH_VISIBLE, FI_COMMIT_COMPLETE, NULL),
	      -FI_EBADFLAGS);
	EQUAL(ops->flush(node.ep, self + 1, 0, 1, 1, FI_WEFT_FLUSH_VISIBLE, 0, NULL), -FI_EINVAL);
	EQUAL(ops->atomic_write(node.ep, 1, self, 0, 1, FI_REMOTE_CQ_DATA, NULL), -FI_EBADFLAGS);
	EQUAL(ops->atomic_write(NULL, 1, self, 0, 1, 0, NULL), -FI_EINVAL);
	EQUAL(ops->resume((struct fid_ep *)node.cq, self), -FI_EINVAL);
	EQUAL(ops->atomic_write(without.ep, 1, insert_ep(&without, node.ep), 0, 1, 0, NULL),
	      -FI_EOPNOTSUPP);
	EXPECT_QUIET(&node);
	node_close(&without);
	node_close(&node);
}

static const char *const checked_calls[] = { "process_vm_readv", "get_robust_list", NULL };

TEST_EACH(a_sandbox_without_checked_copies_gets_no_persistent_region, checked_calls)
{
	const struct disk_file file = disk_file_open(PAGE);
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	struct fid_mr *mr;

	refuse_syscall(variant_has("readv") ? SYS_process_vm_readv : SYS_get_robust_list);
	EQUAL(fi_mr_reg(node.domain, file.bytes, PAGE, REMOTE, 0, 1, FI_RMA_PMEM, &mr, NULL),
	      -FI_EPERM);
	node_close(&node);
}

TEST(a_kernel_without_checkpointing_still_stores_the_highest_words)
{
	const uint64_t word = UINT64_MAX;
	struct replica r;

	refuse_syscall(SYS_set_tid_address);
	r = replica_open(NULL);
	if (!rank) {
		memcpy(r.side.own.bytes, &word, sizeof(word));
		post_write(&r.side, sizeof(word), r.at, &good, 0);
		EXPECT(&r.side.node, &good, 0);
		CHECK(!memcmp(r.file.bytes, &word, sizeof(word)));
	}
	replica_close(&r);
}

static void fail_a_sync(int cause, int error)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	const struct iovec page = { r.file.bytes + MIB, PAGE };
	struct fid_mr *mr = rank ? mr_open_ext(&side->node, &page, 1, NULL, FI_RMA_PMEM, NULL) :
				   NULL;
	const struct remote sibling = share_with_rank_0(&side->node, mr);

	if (!rank) {
		disk_hold(r.disk);
		r.disk->error = cause;
		post_write(side, 100, sibling, &good, 0);
		post_write(side, 100, r.at, &good, 0);
		post_flush(side, r.at, ALL, &error);
		post_atomic_write(side, side->peer, 1, &cancelled);
		post_flush(side, r.at, ALL, &cancelled);
		post_atomic_write(side, side->peer, 2, &cancelled);
		disk_release(r.disk);
		expect_completions(&side->node, 6);

		/*
		 * The kernel reports a write-back error once, and the next sync would succeed. weft
		 * must remember the error.
		 */
		r.disk->error = 0;
		for (int i = 0; i < 2; i++) {
			resume(side);
			post_flush(side, i ? r.at : sibling, ALL, &error);
			expect_completions(&side->node, 1);
		}
		post_write(side, 100, r.at, &error, 0);
		POST(&side->node, read_flags(side, 0, 100, r.at, &error, 0));
		post_atomic_write(side, side->peer, 3, &cancelled);
		resume(side);
		post_atomic_write(side, remote_offset(side->peer, 8), 4, &good);
		expect_completions(&side->node, 4);
	}
	meet_with_progress(&side->node, !rank);
	EQUAL(word_at(side->shared.bytes), 0);
	EQUAL(word_at(side->shared.bytes + 8), 4 * rank);
	if (mr)
		OK(fi_close(&mr->fid));
	replica_close(&r);
}

TEST(a_sync_with_an_io_error_suppresses_the_flag_and_its_file_keeps_failing)
{
	fail_a_sync(EIO, FI_EIO);
}

TEST(a_sync_on_a_full_disk_suppresses_the_flag_and_its_file_keeps_failing)
{
	fail_a_sync(ENOSPC, FI_ENOSPC);
}

/* Opens a loop device that keeps its blocks in @backing, and disappears when it is closed. */
static int open_loop_device(int backing)
{
	const struct loop_config config = { .fd = (uint32_t)backing,
					    .info.lo_flags = LO_FLAGS_AUTOCLEAR };
	const int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

	for (;;) {
		char path[32];
		int fd;

		snprintf(path, sizeof(path), "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
		fd = open(path, O_RDWR | O_CLOEXEC);
		if (fd < 0)
			test_skip("only root can make a loop device");
		if (!ioctl(fd, LOOP_CONFIGURE, &config)) {
			close(control);
			return fd;
		}
		EQUAL(errno, EBUSY);
		close(fd);
	}
}

SHM_TEST(a_failed_write_back_fails_the_flush_though_the_owners_sync_saw_it_first)
{
	const int backing = memfd_create("disk", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct side side = { node_open(&setup), .own.bytes = map_pages(PAGE) };
	struct iovec whole = { NULL, PAGE };
	struct remote at = { 0 };
	struct fid_mr *mr;

	OK(ftruncate(backing, MIB));
	whole.iov_base = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
			      open_loop_device(backing), 0);
	mr = mr_open_ext(&side.node, &whole, 1, NULL, FI_RMA_PMEM, NULL);
	at.key = fi_mr_key(mr);
	side.other = insert_ep(&side.node, side.node.ep);
	post_write(&side, 100, at, &good, FI_COMMIT_COMPLETE);
	expect_completions(&side.node, 1);

	OK(fcntl(backing, F_ADD_SEALS, F_SEAL_WRITE));
	post_write(&side, 100, at, &good, 0);
	expect_completions(&side.node, 1);
	EQUAL(msync(whole.iov_base, PAGE, MS_SYNC), -1);
	post_flush(&side, at, ALL, &io_error);
	expect_completions(&side.node, 1);
	OK(fi_close(&mr->fid));
	node_close(&side.node);
}

TEST(a_failed_write_cancels_flushes_and_flags_until_resumed)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	int outside = FI_EACCES;

	/*
	 * In the first round the target cancels the flush. In the second the initiator knows of the
	 * failure, and does.
	 */
	for (int known = 0; !rank && known < 2; known++) {
		team_stop(1);
		if (!known)
			post_write(side, 100, remote_offset(r.at, REPLICA_LEN), &outside, 0);
		post_flush(side, r.at, ALL, &cancelled);
		post_atomic_write(side, r.at, 1, &cancelled);
		team_resume(1);
		expect_completions(&side->node, known ? 2 : 3);
	}
	if (!rank) {
		EQUAL(word_at(r.file.bytes), 0);
		post_write(side, 100, remote_offset(r.at, REPLICA_LEN), &outside, 0);
		resume(side);
		POST(&side->node,
		     read_flags(side, 0, 8, remote_offset(r.at, REPLICA_LEN), &outside, 0));
		post_flush(side, r.at, ALL, &good);
		post_atomic_write(side, r.at, 2, &good);
		expect_completions(&side->node, 4);
		EQUAL(word_at(r.file.bytes), 2);
	}
	replica_close(&r);
}

TEST(a_fenced_commit_fails_for_what_went_before)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	int outside = FI_EACCES;

	if (!rank) {
		post_write(side, 100, remote_offset(r.at, REPLICA_LEN), &outside, 0);
		post_write(side, 8, r.at, &cancelled, FENCED_COMMIT);
		expect_completions(&side->node, 2);
		EQUAL(word_at(r.file.bytes), 0);
		post_write(side, 8, r.at, &good, FENCED_COMMIT);
		post_write(side, 100, remote_offset(r.at, MIB), &good, 0);
		expect_completions(&side->node, 2);
		r.disk->error = EIO;
		POST(&side->node,
		     tsend_flags(&side->node, "done", 4, 1, 9, &io_error, FENCED_COMMIT));
		expect_completions(&side->node, 1);
	}
	exchange(&side->node, side->other);
	POST(&side->node, trecv_flags(&side->node, NULL, 0, !rank, 9, &r, FI_PEEK));
	EXPECT(&side->node, &r, FI_ENOMSG);
	replica_close(&r);
}

TEST(a_truncated_file_gives_errors)
{
	static const size_t places[] = { MIB + 104, MIB + PAGE, 2 * MIB };
	static const size_t lens[] = { 8, 3000, MIB };
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	if (!rank) {
		post_write(side, 100, remote_offset(r.at, 2 * MIB), &good, 0);
		expect_completions(&side->node, 1);
		OK(ftruncate(r.file.fd, MIB + 100));
	}
	for (size_t i = 0; !rank && i < COUNT(places); i++) {
		const struct remote at = remote_offset(r.at, places[i]);

		for (size_t j = 0; j < COUNT(lens); j++) {
			post_write(side, lens[j], at, NULL, 0);
			expect_refused(side, FI_EIO, "ends before");
			POST(&side->node, read_flags(side, 0, lens[j], at, NULL, 0));
			expect_refused(side, FI_EIO, "ends before");
		}
		POST(&side->node, fi_atomic(side->node.ep, side->own.bytes, 1, NULL, 1, at.addr,
					    at.key, FI_UINT64, FI_SUM, NULL));
		expect_refused(side, FI_EIO, "ends before");
		post_atomic_write(side, at, 1, NULL);
		expect_refused(side, FI_EIO, "ends before");
	}
	if (!rank) {
		post_write(side, 100, remote_offset(r.at, MIB), &good, FI_COMMIT_COMPLETE);
		expect_completions(&side->node, 1);
		post_flush(side, r.at, ALL, NULL);
		expect_refused(side, FI_EIO, "ends before");
	}
	replica_close(&r);
}

TEST(a_removed_file_gives_errors)
{
	struct replica r = replica_open(NULL);

	if (!rank) {
		post_write(&r.side, 100, r.at, &good, 0);
		expect_completions(&r.side.node, 1);
		OK(unlink(r.file.path));
		post_flush(&r.side, r.at, ALL, NULL);
		expect_refused(&r.side, FI_EIO, "removed");
	}
	replica_close(&r);
}

static void *truncate_and_regrow(void *arg)
{
	const struct disk_file *file = arg;

	while (!board->words[0]) {
		OK(ftruncate(file->fd, 0));
		OK(ftruncate(file->fd, (off_t)file->len));
		board->words[1]++;
	}
	return NULL;
}

TEST(truncation_during_accesses_never_crashes_the_target)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	pthread_t thread;

	if (!rank) {
		OK(pthread_create(&thread, NULL, truncate_and_regrow, &r.file));
		for (size_t i = 0; i < 200; i++) {
			resume(side);
			post_atomic_write(side, r.at, i, NULL);
			post_write(side, 100000, r.at, NULL, 0);
			POST(&side->node, read_flags(side, MIB, 100000, r.at, NULL, 0));
			for (int j = 0; j < 3; j++) {
				const int error = next_completion(&side->node).entry.err;

				CHECK(!error || error == FI_EIO);
			}
		}
		board->words[0] = 1;
		OK(pthread_join(thread, NULL));
	}
	exchange(&side->node, side->other);
	replica_close(&r);
}

static const char *const word_stores[] = { "holding a robust mutex", "highest words", NULL };

TEST_EACH(truncation_during_the_store_of_a_word_never_crashes_the_target, word_stores)
{
	struct disk_file file = disk_file_open(PAGE);
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	const struct iovec whole = { file.bytes, PAGE };
	struct fid_mr *mr = mr_open_ext(&node, &whole, 1, NULL, FI_RMA_PMEM, NULL);
	const uint64_t word = variant_has("highest") ? UINT64_MAX : 5;
	pthread_mutexattr_t attr;
	pthread_mutex_t mutex;
	pthread_t thread;

	OK(pthread_mutexattr_init(&attr));
	if (variant_has("robust"))
		OK(pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST));
	OK(pthread_mutex_init(&mutex, &attr));
	OK(pthread_mutex_lock(&mutex));
	OK(pthread_create(&thread, NULL, truncate_and_regrow, &file));
	while (board->words[1] < (emulated() ? 100 : 3000)) {
		const int ret = mr_ops(&node)->write(mr, 0, &word, sizeof(word));

		CHECK(!ret || ret == -FI_EIO);
	}
	board->words[0] = 1;
	OK(pthread_join(thread, NULL));
	OK(mr_ops(&node)->write(mr, 8, &word, sizeof(word)));
	EQUAL(word_at(file.bytes + 8), word);
	OK(pthread_mutex_unlock(&mutex));
	OK(fi_close(&mr->fid));
	node_close(&node);
}

TEST(the_death_of_the_target_fails_flushes_that_wait)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	if (rank)
		meet_with_progress(&side->node, 0);
	disk_hold(r.disk);
	post_write(side, 100, r.at, &good, 0);
	post_flush(side, r.at, ALL, NULL);
	post_atomic_write(side, r.at, 1, NULL);
	post_write(side, 8, r.at, NULL, FENCED_COMMIT);
	expect_completions(&side->node, 1);
	disk_await(r.disk, &side->node, 1);
	team_kill(1);
	for (int i = 0; i < 3; i++)
		CHECK(next_completion(&side->node).entry.err);
	EXPECT_QUIET(&side->node);
	replica_close(&r);
}

TEST(the_target_outlives_a_writer_that_leaves_during_a_sync)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	if (!rank) {
		disk_hold(r.disk);
		post_write(side, 100, r.at, &good, FI_COMMIT_COMPLETE);
		post_flush(side, r.at, ALL, NULL);
		post_atomic_write(side, remote_offset(r.at, MIB), 1, NULL);
		disk_await(r.disk, &side->node, 1);
		OK(fi_close(&side->node.ep->fid));
		r.side.node.ep = node_add_ep(&side->node);
		POST(&side->node, read_flags(side, 0, 8, r.at, &good, 0));
		expect_completions(&side->node, 1);
		disk_release(r.disk);
		post_flush(side, r.at, ALL, &good);
		expect_completions(&side->node, 1);
	}
	replica_close(&r);
}

static const char *const namings[] = { "by service", "by service and by name", NULL };

/* The target's earlier instance may have lost the writes when it closed. */
NET_TEST_EACH(a_flush_does_not_cover_writes_to_an_earlier_instance_of_the_target, namings)
{
	static const char port[] = "7000";
	const struct disk_file file = disk_file_open(PAGE);
	struct setup setup = with_mr_mode("", (struct setup){ .node = "127.0.0.1",
							      .progress = FI_PROGRESS_AUTO });
	struct side side = { .own.bytes = map_pages(PAGE) };
	struct node target;
	struct remote at = { 0 };
	struct fid_mr *mr;

	enter_loopback_netns();
	side.node = node_open(&setup);
	setup.service = port;
	target = node_open(&setup);
	mr = mr_open_ext(&target, &(struct iovec){ file.bytes, PAGE }, 1, NULL, FI_RMA_PMEM, NULL);
	at.key = fi_mr_key(mr);
	if (variant_has("name")) {
		side.other = insert_ep(&side.node, target.ep);
		post_write(&side, 100, at, &good, 0);
		expect_completions(&side.node, 1);
	}
	EQUAL(fi_av_insertsvc(side.node.av, setup.node, port, &side.other, 0, NULL), 1);
	post_write(&side, 100, at, &good, 0);
	expect_completions(&side.node, 1);
	OK(fi_close(&target.ep->fid));
	target.ep = node_add_ep(&target);
	do
		POST(&side.node, read_flags(&side, 0, 8, at, NULL, 0));
	while (next_completion(&side.node).entry.err);

	post_flush(&side, at, ALL, NULL);
	expect_refused(&side, FI_ECANCELED, "connection ended");
	post_flush(&side, at, ALL, &good);
	expect_completions(&side.node, 1);
	OK(fi_close(&mr->fid));
	node_close(&side.node);
	node_close(&target);
}

TEST(a_cancelled_write_fails_later_flushes_whatever_is_queued_before_it)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	struct fid_cntr *trigger_cntr = cntr_open(&side->node);
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold = { trigger_cntr, 1 } };
	int taken_back = FI_ECANCELED;

	if (!rank) {
		post_write(side, 100, r.at, &context, FI_TRIGGER);
		OK(fi_cancel(&side->node.ep->fid, &context));
		EXPECT(&side->node, &context, FI_ECANCELED);
		post_flush(side, r.at, ALL, &cancelled);
		expect_completions(&side->node, 1);

		disk_hold(r.disk);
		post_write(side, 100, remote_offset(r.at, MIB), &good, FI_COMMIT_COMPLETE);
		resume(side);
		post_write(side, 100, r.at, &taken_back, 0);
		post_flush(side, r.at, ALL, &cancelled);
		post_atomic_write(side, r.at, 1, &cancelled);
		OK(fi_cancel(&side->node.ep->fid, &taken_back));
		disk_release(r.disk);
		expect_completions(&side->node, 4);
		EQUAL(word_at(r.file.bytes), 0);
	}
	OK(fi_close(&trigger_cntr->fid));
	replica_close(&r);
}

TEST(a_fenced_commit_that_fails_takes_those_behind_it_along)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;
	int outside = FI_EACCES;

	for (int own_fault = 0; !rank && own_fault < 2; own_fault++) {
		team_stop(1);
		post_write(side, 8, remote_offset(r.at, REPLICA_LEN), &outside,
			   own_fault ? FENCED_COMMIT : 0);
		for (int i = 0; i < 2; i++)
			post_write(side, 8, r.at, &cancelled, FENCED_COMMIT);
		team_resume(1);
		expect_completions(&side->node, 3);
		EQUAL(word_at(r.file.bytes), 0);
		post_write(side, 8, remote_offset(r.at, 8), &good, FENCED_COMMIT);
		expect_completions(&side->node, 1);
	}
	replica_close(&r);
}

TEST(a_sync_that_fails_at_close_fails_the_next_flush_of_the_same_file)
{
	struct replica r = replica_open(NULL);
	const struct side *side = &r.side;

	if (!rank) {
		post_write(side, 100, r.at, &good, 0);
		expect_completions(&side->node, 1);
	}
	meet_with_progress(&side->node, !rank);
	if (rank) {
		EQUAL(fi_mr_refresh(r.mr, NULL, 0, 0), -FI_EOPNOTSUPP);
		r.disk->error = EIO;
		OK(fi_close(&r.mr->fid));
		r.disk->error = 0;
		r.mr = mr_open_ext(&side->node, &(struct iovec){ r.file.bytes, REPLICA_LEN }, 1,
				   NULL, FI_RMA_PMEM, NULL);
	}
	r.at = share_with_rank_0(&side->node, r.mr);
	if (!rank) {
		post_flush(side, r.at, ALL, &io_error);
		post_atomic_write(side, r.at, 1, &cancelled);
		resume(side);
		post_flush(side, r.at, ALL, &good);
		expect_completions(&side->node, 3);
	}
	replica_close(&r);
}
