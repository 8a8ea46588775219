/* SPDX-License-Identifier: BSD-2-Clause */
/* Long payloads: by RDMA where the adapter takes the memory, and otherwise in packets. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/disk.h"
#include "common/system.h"
#include "verbs/common.h"

/* A payload length that takes several RDMA operations, and ends inside a page. */
#define LONG (2 * MIB + 4097)
#define ODD 13
/* The least number of sends that LONG bytes would take as packets. */
#define PACKETS (LONG / (8 * KIB))

static struct side open_side(size_t len)
{
	const struct setup setup = with_mr_mode("SCALABLE", (struct setup){ 0 });
	struct side side = side_on(team_open(2, &setup), len);

	await_verbs(&side.node);
	return side;
}

/* Rank 0 sends, writes and reads LONG bytes at odd offsets, and both ranks check them. */
static void send_write_and_read(const struct side *side, uint64_t seed)
{
	const struct node *node = &side->node;
	const struct remote at = remote_offset(side->peer, ODD);
	int context;

	if (rank) {
		OK(fi_trecv(node->ep, side->own.bytes + ODD, LONG, NULL, 0, seed, 0, &context));
		EXPECT(node, &context, 0);
		CHECK(has_pattern(side->own.bytes + ODD, LONG, seed));
	} else {
		fill(side->own.bytes + 1, LONG, seed);
		OK(tsend_flags(node, side->own.bytes + 1, LONG, 1, seed, &context, 0));
		EXPECT(node, &context, 0);
		OK(write_flags(side, 1, LONG, at, &context, 0));
		EXPECT(node, &context, 0);
		memset(side->own.bytes, 0, side->own.len);
		OK(read_flags(side, 2, LONG, at, &context, 0));
		EXPECT(node, &context, 0);
		CHECK(has_pattern(side->own.bytes + 2, LONG, seed));
		CHECK(all_zero(side->own.bytes, 2) && all_zero(side->own.bytes + 2 + LONG, 64));
	}
	meet_with_progress(node, !rank);
	CHECK(!rank || (has_pattern(side->shared.bytes + ODD, LONG, seed) &&
			all_zero(side->shared.bytes, ODD)));
}

static const char *const calls[] = { "extended", "plain", NULL };

TEST_EACH(long_payloads_go_by_rdma_and_no_region_is_exposed, calls)
{
	struct side side;
	uint64_t sends;

	use_devices("verbs");
	OK(setenv("FI_WEFT_VERBS_EXTENDED", variant_has("plain") ? "0" : "1", 1));
	side = open_side(LONG + KIB);
	sends = adapter_counter("rdma_sends");
	send_write_and_read(&side, 1);
	CHECK(adapter_counter("rdma_sends") - sends < PACKETS / 2);
	EQUAL(adapter_counts().remote_mrs[0], rank ? 0 : 2);
	EQUAL(adapter_counts().remote_mrs[1], rank ? 0 : 1);
	EQUAL(adapter_counts().live_mrs, 1);
	side_close(&side);
}

TEST(memory_that_is_mapped_anew_is_never_stale)
{
	struct side side;

	use_devices("verbs");
	side = open_side(LONG + KIB);
	for (uint64_t seed = 1; seed <= 2; seed++) {
		send_write_and_read(&side, seed);
		for (int i = 0; i < 2; i++)
			CHECK(mmap((i ? side.own : side.shared).bytes, LONG + KIB,
				   PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS,
				   -1, 0) != MAP_FAILED);
		barrier();
	}
	side_close(&side);
}

TEST(encrypted_payloads_never_go_by_rdma)
{
	struct side side;
	uint64_t sends;

	use_devices("verbs");
	OK(setenv("FI_WEFT_AUTH_KEY", "the key of this test", 1));
	side = open_side(LONG + KIB);
	sends = adapter_counter("rdma_sends");
	send_write_and_read(&side, 1);
	CHECK(adapter_counter("rdma_sends") - sends >= 3 * PACKETS);
	CHECK(stats_of(&side.node, side.other).peer.keys_used);
	EQUAL(adapter_counts().remote_access_qps, 0);
	EQUAL(adapter_counts().remote_mrs[0] + adapter_counts().remote_mrs[1], 0);
	side_close(&side);
}

static const char *const reg_failures[] = { "file", "memlock", NULL };

TEST_EACH(memory_that_the_adapter_refuses_goes_in_packets, reg_failures)
{
	struct side side;

	use_devices("verbs");
	if (variant_has("memlock")) {
		OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ MIB, MIB }));
		become_nobody();
	}
	side = open_side(LONG + KIB);
	for (int i = 0; variant_has("file") && i < 2; i++)
		CHECK(mmap((i ? side.own : side.shared).bytes, LONG + KIB, PROT_READ | PROT_WRITE,
			   MAP_FIXED | MAP_SHARED, disk_file_open(LONG + KIB).fd, 0) != MAP_FAILED);
	barrier();
	send_write_and_read(&side, 1);
	CHECK(adapter_counts().failed_mrs || (rank && variant_has("memlock")));
	CHECK(uses_device(&side.node, side.other, "verbs"));
	side_close(&side);
}

TEST(a_refused_access_moves_nothing_by_rdma)
{
	struct side side;
	int context;

	use_devices("verbs");
	side = open_side(LONG);
	fill(side.own.bytes, LONG, 1);
	if (!rank) {
		OK(write_flags(&side, 0, LONG, remote_offset(side.peer, 1), &context, 0));
		CHECK(next_completion(&side.node).entry.err);
		OK(read_flags(&side, 0, LONG, remote_offset(side.peer, 1), &context, 0));
		CHECK(next_completion(&side.node).entry.err);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(has_pattern(side.own.bytes, LONG, 1) && all_zero(side.shared.bytes, LONG));
	EQUAL(adapter_counts().live_mrs, 1);
	EQUAL(adapter_counts().rc_qps, 1);
	side_close(&side);
}

static const char *const directions[] = { "write", "read", NULL };

TEST_EACH(closing_a_region_stops_the_adapter, directions)
{
	const size_t len = 64 * MIB;
	struct side side;
	int context;

	use_devices("verbs");
	side = open_side(len);
	if (!rank) {
		memset(side.own.bytes, 1, len);
		OK((variant_has("write") ? write_flags : read_flags)(&side, 0, len, side.peer,
								     &context, 0));
		CHECK(next_completion(&side.node).entry.err);
		/*
		 * The target wrote 2s to the memory after closing the region, and a read must not
		 * have seen them.
		 */
		CHECK(!memchr(side.own.bytes, 2, len));
	} else {
		while (adapter_counts().live_mrs < 2)
			progress(&side.node);
		OK(fi_close(&side.shared.mr->fid));
		side.shared.mr = NULL;
		EQUAL(adapter_counts().live_mrs, 1);
		memset(side.shared.bytes, 2, len);
	}
	meet_with_progress(&side.node, !rank);
	await_verbs(&side.node);
	CHECK(!rank || !memchr(side.shared.bytes, 1, len));
	side_close(&side);
}

static uint8_t *watched_byte;

static void overwrite(void)
{
	EQUAL(*watched_byte, 1);
	*watched_byte = 2;
}

TEST(a_long_write_whose_rdma_fails_is_not_carried_out_again)
{
	struct side side;
	int context;

	use_devices("verbs");
	adapter_watch_completions();
	side = open_side(LONG);
	watched_byte = side.shared.bytes;
	if (rank)
		adapter_fail_rdma(overwrite);
	barrier();
	if (!rank) {
		memset(side.own.bytes, 1, LONG);
		OK(write_flags(&side, 0, LONG, side.peer, &context, 0));
		EXPECT_REMOTE_ERROR(&side.node, &context, FI_EIO, "interrupted");
		OK(write_flags(&side, 1, LONG - 1, remote_offset(side.peer, 1), &context, 0));
		EXPECT(&side.node, &context, 0);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || (*watched_byte == 2 && !memchr(watched_byte, 0, LONG)));
	side_close(&side);
}

static void do_nothing(void)
{
}

TEST(a_long_read_whose_rdma_fails_goes_in_packets)
{
	struct side side;
	int context;

	use_devices("verbs");
	adapter_watch_completions();
	side = open_side(LONG);
	fill(side.shared.bytes, LONG, 1);
	if (rank)
		adapter_fail_rdma(do_nothing);
	barrier();
	if (!rank) {
		OK(read_flags(&side, 0, LONG, side.peer, &context, 0));
		EXPECT(&side.node, &context, 0);
		CHECK(has_pattern(side.own.bytes, LONG, 1));
	}
	meet_with_progress(&side.node, !rank);
	for (const double end = seconds() + WAIT_LIMIT; adapter_counts().rc_qps < 2; nap(0.01))
		CHECK(seconds() < end);
	side_close(&side);
}

#define DAX "/dev/dax0.0"
#define DAX_LEN (2 * MIB)
/* A record length that takes more than one packet. */
#define RECORD 5000
#define COMMITS 8

static int good;

static void commit(const struct side *side, size_t number)
{
	const struct remote record = remote_offset(side->peer, number * RECORD);

	fill(side->own.bytes, RECORD, number);
	post_write(side, RECORD, record, &good, 0);
	post_flush(side, record, RECORD, &good);
	post_atomic_write(side, side->peer, number, &good);
	post_flush(side, side->peer, sizeof(uint64_t), &good);
	expect_completions(&side->node, 4);
}

/*
 * Opens a pair in which rank 1's region is on the DAX device, and rank 0 has committed to it once.
 */
static struct side open_dax(void)
{
	struct side side = open_side(DAX_LEN);

	if (rank) {
		struct iovec whole = { side.shared.bytes, DAX_LEN };

		OK(fi_close(&side.shared.mr->fid));
		CHECK(mmap(whole.iov_base, DAX_LEN, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED,
			   open(DAX, O_RDWR | O_CLOEXEC), 0) != MAP_FAILED);
		memset(whole.iov_base, 0, DAX_LEN);
		side.shared.mr = mr_open_ext(&side.node, &whole, 1, NULL, FI_RMA_PMEM, NULL);
	}
	side.peer = share_with_rank_0(&side.node, side.shared.mr);
	if (!rank)
		commit(&side, 1);
	meet_with_progress(&side.node, !rank);
	return side;
}

#ifdef HAVE_IBV_WR_FLUSH
#define NATIVE true
#else
#define NATIVE false
#endif

TEST(commits_to_dax_need_no_target_where_the_library_can_flush)
{
	struct side side;

	use_devices("verbs");
	OK(setenv("FI_WEFT_TIMEOUT_MS", "0", 1));
	side = open_dax();
	if (!rank && NATIVE)
		team_stop(1);
	for (size_t number = 2; !rank && number <= COMMITS; number++)
		commit(&side, number);
	if (!rank && NATIVE)
		team_resume(1);
	meet_with_progress(&side.node, !rank);
	for (size_t number = 1; rank && number <= COMMITS; number++)
		CHECK(has_pattern(side.shared.bytes + number * RECORD, RECORD, number));
	CHECK(!rank || word_at(side.shared.bytes) == COMMITS);
	CHECK(!rank || ep_stats_of(&side.node).requests == (NATIVE ? 4 : 4 * COMMITS));
	side_close(&side);
}

TEST(what_the_adapter_cannot_write_to_dax_keeps_its_order)
{
	const size_t len = 64 * KIB;
	struct side side;

	use_devices("verbs");
	side = open_dax();
	for (uint64_t seed = 1; !rank && seed <= COMMITS; seed++) {
		fill(side.own.bytes, len, seed);
		post_atomic_write(&side, side.peer, UINT64_MAX / 2, &good);
		post_write(&side, len, side.peer, &good, 0);
		post_atomic_write(&side, remote_offset(side.peer, len - 8), seed, &good);
		POST(&side.node, read_flags(&side, len, len, side.peer, &good, 0));
		expect_completions(&side.node, 4);
		CHECK(has_pattern(side.own.bytes + len, len - 8, seed));
		EQUAL(word_at(side.own.bytes + 2 * len - 8), seed);
	}
	side_close(&side);
}

TEST(a_write_to_dax_does_not_overtake_a_message)
{
	struct side side;

	use_devices("verbs");
	side = open_dax();
	if (rank)
		OK(fi_recv(side.node.ep, side.shared.bytes, sizeof(uint64_t), NULL, FI_ADDR_UNSPEC,
			   &good));
	barrier();
	if (!rank) {
		OK(fi_inject(side.node.ep, &(uint64_t){ 2 }, sizeof(uint64_t), 1));
		post_atomic_write(&side, side.peer, 3, &good);
		for (const double end = seconds() + 0.2; seconds() < end;)
			progress(&side.node);
	}
	barrier();
	expect_completions(&side.node, 1);
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || word_at(side.shared.bytes) == 3);
	side_close(&side);
}

#ifdef HAVE_IBV_WR_FLUSH

static void let_target_overwrite(void)
{
	meet(1);
	meet(1);
}

static const char *const write_kinds[] = { "write", "atomic", NULL };

TEST_EACH(a_write_to_dax_by_cached_rkey_whose_outcome_is_unknown_fails, write_kinds)
{
	static int failed = FI_EIO;
	struct side side;

	use_devices("verbs");
	adapter_watch_completions();
	side = open_dax();
	watched_byte = side.shared.bytes + 64;
	if (rank) {
		meet(0);
		overwrite();
		meet(0);
	} else {
		adapter_fail_rdma(let_target_overwrite);
		memset(side.own.bytes, 1, RECORD);
		if (variant_has("atomic"))
			post_atomic_write(&side, remote_offset(side.peer, 64),
					  UINT64_MAX / UINT8_MAX, &failed);
		else
			post_write(&side, RECORD, remote_offset(side.peer, 64), &failed, 0);
		expect_completions(&side.node, 1);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || *watched_byte == 2);
	/* The registration behind the cached rkey is gone, so no delayed packet can land either. */
	EQUAL(adapter_counts().live_mrs, 1);
	barrier();
	if (!rank) {
		OK(rma_ops(&side.node)->resume(side.node.ep, side.other));
		commit(&side, 2);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || word_at(side.shared.bytes) == 2);
	side_close(&side);
}

#endif

static const char *const endings[] = { "closed", "counted", "counted by the endpoint", NULL };

TEST_EACH(the_target_handles_dax_writes_again_when_it_has_to, endings)
{
	struct fid_cntr *cntr = NULL;
	struct side side;
	int context;

	use_devices("verbs");
	side = open_dax();
	if (rank && variant_has("closed")) {
		OK(fi_close(&side.shared.mr->fid));
		side.shared.mr = NULL;
	} else if (rank && variant_has("counted")) {
		cntr = cntr_open(&side.node);
		OK(variant_has("endpoint") ?
			   fi_ep_bind(side.node.ep, &cntr->fid, FI_REMOTE_WRITE) :
			   fi_mr_bind(side.shared.mr, &cntr->fid, FI_REMOTE_WRITE));
	}
	barrier();
	if (!rank && variant_has("closed")) {
		post_atomic_write(&side, side.peer, 2, &context);
		CHECK(next_completion(&side.node).entry.err);
	} else if (!rank) {
		commit(&side, 2);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || word_at(side.shared.bytes) == (variant_has("closed") ? 1 : 2));
	CHECK(!cntr || fi_cntr_read(cntr) == 2);
	side_close_with(&side, (struct fid_cntr *[]){ cntr, NULL });
}
