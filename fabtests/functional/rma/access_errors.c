/* SPDX-License-Identifier: BSD-2-Clause */
/* Accesses that fail the target's access check, and regions that are closed during an access. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/region.h"
#include "common/system.h"

#define ROOM (2 * MIB)

static ssize_t add(const struct side *side, struct remote at, bool fetch, void *context)
{
	uint8_t *own = side->own.bytes;
	void *desc = side->own.desc;

	if (fetch)
		return fi_fetch_atomic(side->node.ep, own, 1, desc, own + 8, desc, side->other,
				       at.addr, at.key, FI_UINT64, FI_SUM, context);
	return fi_atomic(side->node.ep, own, 1, desc, side->other, at.addr, at.key, FI_UINT64,
			 FI_SUM, context);
}

/*
 * Checks that writes or reads, as @rights says, and atomics at @at all fail with @error, and that a
 * valid read right behind each succeeds.
 */
static void refused(const struct side *side, struct remote at, uint64_t rights, int error,
		    const char *words)
{
	static const size_t lens[] = { 8, 3000, 50000, MIB };
	const struct node *node = &side->node;
	char bad;

	fill(side->own.bytes, MIB, 1);
	for (size_t i = 0; i < COUNT(lens) + 2; i++) {
		if (i >= COUNT(lens))
			POST(node,
			     add(side, at, i > COUNT(lens) || rights == FI_REMOTE_READ, &bad));
		else
			POST(node, (rights == FI_REMOTE_READ ? read_flags : write_flags)(
					   side, 0, lens[i], at, &bad, 0));
		POST(node, read_flags(side, MIB, 8, side->peer, NULL, 0));
		EXPECT_REMOTE_ERROR(node, &bad, error, words);
		EXPECT(node, NULL, 0);
	}
	CHECK(has_pattern(side->own.bytes, MIB, 1));
}

static void both_refused(const struct side *side, struct remote at, int error, const char *words)
{
	refused(side, at, FI_REMOTE_WRITE, error, words);
	refused(side, at, FI_REMOTE_READ, error, words);
}

static void close_unchanged(struct side *side)
{
	meet_with_progress(&side->node, !rank);
	CHECK(all_zero(side->shared.bytes, side->shared.len));
	side_close(side);
}

TEST_IN_EVERY_MODE(a_wrong_range_or_alignment_is_refused)
{
	struct side side = side_open(ROOM, NULL);
	const uint64_t key = side.peer.key;

	if (!rank) {
		both_refused(&side, remote_offset(side.peer, ROOM), FI_EACCES, "outside");
		both_refused(&side, remote_offset(side.peer, ROOM - 7), FI_EACCES, "outside");
		both_refused(&side, remote_offset(side.peer, (uint64_t)-8), FI_EACCES, "outside");
		both_refused(&side, (struct remote){ UINT64_MAX - 3, key }, FI_EACCES, "outside");
		for (uint64_t offset = 1; offset < 8; offset++) {
			POST(&side.node,
			     add(&side, remote_offset(side.peer, offset), offset % 2, &side));
			EXPECT_REMOTE_ERROR(&side.node, &side, FI_EINVAL, "aligned");
		}
	}
	close_unchanged(&side);
}

TEST_IN_EVERY_MODE(a_missing_right_or_a_closed_region_is_refused)
{
	static const uint64_t rights[] = { FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct side side = side_open(ROOM, NULL);

	for (size_t i = 0; i < COUNT(rights); i++) {
		struct fid_mr *mr = mr_open(&side.node, &(struct iovec){ side.shared.bytes, ROOM },
					    1, rights[i] | LOCAL, NULL);
		const struct remote remote = exchange_keys(&side.node, mr);

		if (!rank)
			refused(&side, remote, rights[!i], FI_EACCES, "not registered for");
		meet_with_progress(&side.node, !rank);
		OK(fi_close(&mr->fid));
		meet_with_progress(&side.node, !rank);
		if (!rank)
			both_refused(&side, remote, FI_ENOKEY, "no region");
		meet_with_progress(&side.node, !rank);
		release_key(&side.node, remote);
	}
	close_unchanged(&side);
}

TEST_IN_EVERY_MODE(one_bad_target_keeps_the_others_unwritten)
{
	struct side side = side_open(ROOM, NULL);
	void *desc = side.own.desc;

	fill(side.own.bytes, ROOM, 1);
	for (size_t len = 8; !rank && len < ROOM; len *= 64) {
		const struct iovec iov = { side.own.bytes, 2 * len };
		const struct fi_rma_iov targets[] = { { side.peer.addr, len, side.peer.key },
						      { side.peer.addr + ROOM - 1, len,
							side.peer.key } };
		const struct fi_msg_rma msg = { &iov, &desc, 1, 1, targets, 2, &side, 0 };

		POST(&side.node, fi_writemsg(side.node.ep, &msg, FI_REMOTE_CQ_DATA));
		EXPECT_REMOTE_ERROR(&side.node, &side, FI_EACCES, "outside");
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!try_completion(&side.node, &(struct completion){ 0 }));
	close_unchanged(&side);
}

TEST_IN_EVERY_MODE(another_domain_has_no_part_in_keys_or_descriptors)
{
	struct side side = side_open(ROOM, NULL);
	const struct setup setup = with_mr_mode(variant,
						(struct setup){ .progress = FI_PROGRESS_AUTO });
	struct node second = node_open(&setup);
	const struct region foreign = region_open(&second, KIB, LOCAL);
	struct fid_cntr *cntr = cntr_open(&second);
	const struct node *node = &side.node;
	struct side wrong_domain = side;

	meet_with_progress(node, !rank);
	wrong_domain.other = insert_rank(node, !rank);
	POST(node, write_flags(&wrong_domain, 0, 8, side.peer, &side, 0));
	EXPECT_REMOTE_ERROR(node, &side, FI_ENOKEY, "no region");

	EQUAL(fi_write(node->ep, foreign.bytes, 8, foreign.desc, side.other, side.peer.addr,
		       side.peer.key, NULL),
	      -FI_EACCES);
	EQUAL(fi_send(node->ep, foreign.bytes, 8, foreign.desc, side.other, NULL), -FI_EACCES);
	EQUAL(fi_trecv(node->ep, foreign.bytes, 8, foreign.desc, ANY, 0, 0, NULL), -FI_EACCES);
	EQUAL(fi_mr_bind(side.shared.mr, &cntr->fid, FI_REMOTE_WRITE), -FI_EINVAL);
	EQUAL(fi_mr_bind(side.shared.mr, &second.ep->fid, 0), -FI_EINVAL);
	meet_with_progress(node, !rank);
	OK(fi_close(&cntr->fid));
	region_close(&foreign);
	node_close(&second);
	close_unchanged(&side);
}

TEST(a_refused_inject_is_an_error_entry_and_an_error_count)
{
	struct side side = side_open(KIB, NULL);
	struct fid_cntr *cntr = cntr_open(&side.node);

	OK(fi_ep_bind(side.node.ep, &cntr->fid, FI_WRITE));
	for (size_t i = 0; i < 5000; i++)
		POST(&side.node, fi_inject_write(side.node.ep, "", 1, side.other, 0,
						 i % 2 ? side.peer.key : UINT64_MAX - i % 4));
	for (size_t i = 0; i < 2500; i++)
		EXPECT_REMOTE_ERROR(&side.node, NULL, FI_ENOKEY, "no region");
	EQUAL(fi_cntr_readerr(cntr), 2500);
	OK(fi_cntr_wait(cntr, 2500, -1));
	side_close_with(&side, (struct fid_cntr *[]){ cntr, NULL });
}

TEST(bad_one_sided_arguments_are_refused_at_once)
{
	struct side side = side_open(KIB, NULL);
	struct fid_ep *ep = side.node.ep;
	struct iovec iov[9] = { { side.own.bytes, 8 } };
	const struct fi_rma_iov targets[5] = { { 0, 9, side.peer.key } };
	struct fi_msg_rma msg = { iov, NULL, 1, side.other, targets, 1, NULL, 0 };

	exchange(&side.node, side.other);
	EQUAL(fi_writemsg(ep, &msg, 0), -FI_EINVAL);
	iov[0].iov_len = 9;
	EQUAL(fi_writemsg(ep, &msg, FI_PEEK), -FI_EBADFLAGS);
	EQUAL(fi_readmsg(ep, &msg, FI_TAGGED), -FI_EBADFLAGS);
	msg.rma_iov_count = COUNT(targets);
	EQUAL(fi_readmsg(ep, &msg, 0), -FI_EINVAL);
	EQUAL(fi_writev(ep, iov, NULL, COUNT(iov), side.other, 0, 0, NULL), -FI_EINVAL);
	EQUAL(fi_read(ep, NULL, 1, NULL, side.other, 0, 0, NULL), -FI_EINVAL);
	EQUAL(fi_write(ep, iov, 1, NULL, 7, 0, 0, NULL), -FI_EINVAL);
	EQUAL(fi_read(ep, iov, SIZE_MAX, NULL, side.other, 0, 0, NULL), -FI_EMSGSIZE);
	EXPECT_QUIET(&side.node);
	close_unchanged(&side);
}

enum hole { UNMAPPED, NO_ACCESS, READ_ONLY, PAST_END_OF_FILE, GUARD_MARKER };

/* MADV_GUARD_INSTALL, which older headers lack. */
#define GUARD_INSTALL 102

static void make_hole(uint8_t *at, enum hole hole)
{
	const int file = memfd_create("empty", MFD_CLOEXEC);

	if (hole == UNMAPPED)
		OK(munmap(at, 64 * KIB));
	else if (hole == PAST_END_OF_FILE)
		CHECK(mmap(at, 64 * KIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
		      at);
	/* On a kernel that has no guard markers, fall back to PROT_NONE. */
	else if (hole != GUARD_MARKER || madvise(at, 64 * KIB, GUARD_INSTALL))
		OK(mprotect(at, 64 * KIB, hole == READ_ONLY ? PROT_READ : PROT_NONE));
	close(file);
}

static void probe_hole(const struct side *side, struct remote remote, enum hole hole)
{
	const struct node *node = &side->node;

	refused(side, remote_offset(remote, MIB), FI_REMOTE_WRITE, FI_EFAULT, "not mapped");
	for (size_t len = 16; len <= MIB; len *= 16) {
		POST(node,
		     write_flags(side, 0, len, remote_offset(remote, MIB - len / 2), NULL, 0));
		EXPECT_REMOTE_ERROR(node, NULL, FI_EFAULT, "not mapped");
		POST(node,
		     read_flags(side, MIB, len, remote_offset(remote, MIB - len / 2), NULL, 0));
		EXPECT(node, NULL, hole == READ_ONLY ? 0 : FI_EFAULT);
		POST(node, write_flags(side, MIB, len, remote_offset(remote, MIB - len), NULL, 0));
		EXPECT(node, NULL, 0);
	}
}

static void holes(enum hole last)
{
	struct side side = side_open(ROOM, NULL);

	/* Make the channel create its own mappings first, or one of them could land in the hole. */
	POST(&side.node, write_flags(&side, 0, MIB, side.peer, NULL, 0));
	EXPECT(&side.node, NULL, 0);
	for (enum hole hole = 0; hole <= last; hole++) {
		const struct iovec pages = { map_pages(ROOM), ROOM };
		struct remote remote;
		struct fid_mr *mr;

		make_hole((uint8_t *)pages.iov_base + MIB, hole);
		mr = mr_open(&side.node, &pages, 1, REMOTE, NULL);
		/*
		 * A refresh while the hole is filled must not make weft forget that the region can
		 * have holes.
		 */
		CHECK(mmap(pages.iov_base, ROOM, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.iov_base);
		OK(fi_mr_refresh(mr, NULL, 0, 0));
		make_hole((uint8_t *)pages.iov_base + MIB, hole);
		remote = exchange_keys(&side.node, mr);
		if (!rank)
			probe_hole(&side, remote, hole);
		meet_with_progress(&side.node, !rank);
		CHECK(all_zero(pages.iov_base, MIB));
		release_key(&side.node, remote);
		OK(fi_close(&mr->fid));
	}
	close_unchanged(&side);
}

static const char *const modes_with_holes[] = { "", "SCALABLE", "MMU_NOTIFY", "VIRT_ADDR,RAW",
						NULL };

TEST_EACH(a_hole_in_a_region_is_refused, modes_with_holes)
{
	holes(GUARD_MARKER);
}

TEST(a_hole_is_refused_on_a_kernel_with_no_query_for_mappings)
{
	without_device("verbs");
	refuse_syscall(SYS_ioctl);
	holes(PAST_END_OF_FILE);
}

TEST(a_hole_is_refused_on_a_kernel_that_cannot_populate_pages)
{
	/* The memory of a key needs madvise(). */
	without_default_key();
	refuse_syscall(SYS_madvise);
	holes(READ_ONLY);
}

TEST(the_whole_address_space_can_be_a_region)
{
	struct side side = side_open(ROOM, NULL);
	struct fid_mr *mr = mr_open(&side.node, &(struct iovec){ NULL, UINTPTR_MAX }, 1, REMOTE,
				    NULL);
	const struct remote all = exchange_keys(&side.node, mr);

	board->words[rank] = (uintptr_t)side.shared.bytes;
	board->words[2 + rank] = (uintptr_t)find_mapping("[vvar]", 0);
	meet_with_progress(&side.node, !rank);
	if (!rank) {
		/*
		 * [vvar] is listed as readable, but parts of it raise SIGBUS. These reads must not
		 * crash the target.
		 */
		for (size_t at = 0; at < 32 * KIB; at += 4 * KIB) {
			POST(&side.node,
			     read_flags(&side, 0, 8, remote_offset(all, board->words[3] + at), NULL,
					0));
			next_completion(&side.node);
		}
		both_refused(&side, all, FI_EFAULT, "not mapped");
		both_refused(&side, remote_offset(all, UINT64_MAX - ROOM - 7), FI_EFAULT,
			     "not mapped");
		POST(&side.node,
		     write_flags(&side, 0, MIB, remote_offset(all, board->words[1]), NULL, 0));
		EXPECT(&side.node, NULL, 0);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || has_pattern(side.shared.bytes, MIB, 1));
	OK(fi_close(&mr->fid));
	side_close(&side);
}

/*
 * Rank 0 closes its region during a long transfer, and at once uses the memory for something else.
 * Returns whether the close came before the transfer had finished.
 */
static bool close_during(const struct side *side, bool write, bool stop)
{
	const struct node *node = &side->node;
	const size_t len = side->own.len;
	struct region closing = region_open(node, len, REMOTE);
	const struct remote remote = exchange_keys(node, closing.mr);

	if (rank) {
		memset(side->own.bytes, 1, len);
		POST(node, (write ? write_flags : read_flags)(side, 0, len, remote, NULL, 0));
		POST(node, fi_tinject(node->ep, NULL, 0, 0, 1));
		board->words[0] = (uint64_t)next_completion(node).entry.err;
	} else {
		recv_pattern(node, 1, 0, 1);
		if (stop)
			team_stop(1);
		OK(fi_close(&closing.mr->fid));
		closing.mr = NULL;
		memset(closing.bytes, 0, len);
		if (stop)
			team_resume(1);
	}
	meet_with_progress(node, !rank);
	CHECK(all_zero(closing.bytes, len) && (!board->words[0] || board->words[0] == FI_ENOKEY));
	region_close(&closing);
	return board->words[0];
}

static const char *const close_variants[] = { "write", "read", "write, stopped", "read, stopped",
					      NULL };

SHM_TEST_EACH(closing_a_region_under_cross_memory_attach_is_safe, close_variants)
{
	struct side side;

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	variant = "";
	side = side_open(64 * MIB, NULL);
	exchange(&side.node, side.other);
	for (int tries = 0; !close_during(&side, variant_has("write"), variant_has("stopped"));)
		CHECK(++tries < 20);
	fill(side.own.bytes, MIB, 3);
	POST(&side.node, write_flags(&side, 0, MIB, side.peer, NULL, 0));
	POST(&side.node, read_flags(&side, MIB, MIB, side.peer, NULL, 0));
	EXPECT(&side.node, NULL, 0);
	EXPECT(&side.node, NULL, 0);
	CHECK(has_pattern(side.own.bytes + MIB, MIB, 3));
	side_close(&side);
}

/*
 * Closes regions at random moments. Each access must succeed or fail with FI_ENOKEY, and the pages
 * must not be touched after the close.
 */
static void race_with_close(void)
{
	struct side side;
	const struct node *node = &side.node;
	uint64_t seed = 7;

	/* The race that this test looks for needs two CPUs at the same instant. */
	run_alone();
	side = side_open(4 * MIB, NULL);
	for (int round = 0; round < 100; round++) {
		const struct region closing = region_open(node, 4 * MIB, REMOTE);
		const struct remote remote = exchange_keys(node, closing.mr);
		const size_t len = 1 + next_random(&seed) % (4 * MIB >> round % 8);
		const uint64_t polls = next_random(&seed) % 300;

		for (int i = 0; rank && i < 4; i++)
			POST(node, (round % 2 ? write_flags : read_flags)(&side, 0, len, remote,
									  NULL, 0));
		for (int i = 0; rank && i < 4; i++) {
			const int error = next_completion(node).entry.err;

			CHECK(!error || error == FI_ENOKEY);
		}
		for (uint64_t i = 0; i < polls; i++)
			progress(node);
		OK(fi_close(&closing.mr->fid));
		OK(mprotect(closing.bytes, closing.len, PROT_NONE));
		meet_with_progress(node, !rank);
		OK(munmap(closing.bytes, closing.len));
	}
	side_close(&side);
}

TEST(closing_a_region_at_any_moment_is_safe)
{
	race_with_close();
}

SHM_TEST(closing_a_region_under_a_sar_transfer_is_safe)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	race_with_close();
}

TEST(rma_operations_fail_when_their_target_dies)
{
	struct side side = side_open(ROOM, NULL);
	const struct node *node = &side.node;

	exchange(node, side.other);
	while (rank)
		progress(node);
	team_stop(1);
	POST(node, read_flags(&side, 0, MIB, side.peer, NULL, 0));
	POST(node, write_flags(&side, 0, MIB, side.peer, NULL, 0));
	POST(node, write_flags(&side, 0, 8, side.peer, NULL, 0));
	POST(node, add(&side, side.peer, true, NULL));
	POST(node, write_flags(&side, 0, 8, side.peer, NULL, FI_FENCE));
	team_kill(1);
	for (int i = 0; i < 5; i++)
		EXPECT(node, NULL, FI_ECONNRESET);
	EXPECT_QUIET(node);
	side_close(&side);
}

TEST(a_target_outlives_an_initiator_that_dies_in_the_middle)
{
	struct side side = side_open(64 * MIB, NULL);
	const struct node *node = &side.node;

	exchange(node, side.other);
	for (int i = 0; rank && i < 50; i++) {
		POST(node,
		     (i % 2 ? write_flags : read_flags)(&side, 0, 64 * MIB, side.peer, NULL, 0));
		/*
		 * Without cross-memory attach, a message arrives only after all the writes in front
		 * of it, so send it early.
		 */
		if (i == (over_net ? 0 : 49))
			POST(node, fi_tinject(node->ep, NULL, 0, 0, 1));
	}
	while (rank)
		progress(node);
	recv_pattern(node, 1, 0, 1);
	POST(node, trecv_flags(node, NULL, 0, 1, 2, &side, 0));
	team_kill(1);
	EXPECT(node, &side, FI_ECONNRESET);
	side_close(&side);
}

TEST(a_reader_gets_nothing_that_was_stored_after_the_close)
{
	struct side side;
	const struct node *node = &side.node;

	/* One check is waived if rank 0 is delayed by 20 ms. */
	run_alone();
	side = side_open(ROOM, NULL);
	exchange(node, side.other);
	if (rank) {
		meet(0);
		POST(node, read_flags(&side, 0, MIB, side.peer, NULL, 0));
		POST(node, fi_tinject(node->ep, NULL, 0, 0, 1));
		meet(0);
		meet(0);
		CHECK(next_completion(node).entry.err == FI_ENOKEY || board->words[0]);
		CHECK(all_zero(side.own.bytes, MIB));
	} else {
		const double start = seconds();

		meet(1);
		meet(1);
		recv_pattern(node, 1, 0, 1);
		team_stop(1);
		/* After 20 ms, async progress may have completed the read before the close. */
		board->words[0] = seconds() - start > 0.02;
		OK(fi_close(&side.shared.mr->fid));
		side.shared.mr = NULL;
		fill(side.shared.bytes, MIB, 1);
		team_resume(1);
		meet(1);
	}
	side_close(&side);
}

TEST(a_target_gets_nothing_that_was_stored_after_its_initiator_closed)
{
	struct side side;

	setenv("FI_WEFT_LINGER_MS", "1", 1);
	side = side_open(ROOM, NULL);
	exchange(&side.node, side.other);
	if (!rank) {
		team_stop(1);
		POST(&side.node, write_flags(&side, 0, MIB, side.peer, NULL, 0));
		OK(fi_close(&side.node.ep->fid));
		side.node.ep = NULL;
		fill(side.own.bytes, MIB, 1);
		team_resume(1);
	}
	meet_with_progress(&side.node, !rank);
	close_unchanged(&side);
}
