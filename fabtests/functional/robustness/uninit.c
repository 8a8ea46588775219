/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A correct program that leaves its buffers and its padding uninitialised.
 *
 * The tests branch on every byte that weft gives them. fabtests/checkers/test runs them under
 * valgrind's memcheck and under MemorySanitizer, where any report is a failure.
 */
#include <stdlib.h>
#include <string.h>

#include "common/cm.h"
#include "common/disk.h"
#include "common/mcast.h"
#include "common/stats.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_GET_VBITS(bytes, bits, len) 0
#endif

#define SPARE 16
#define LONGEST (2 * MIB)

/*
 * Lengths that go inline, in the ring, in a bounce buffer, and by rendezvous in one piece and in
 * several.
 */
static const size_t lengths[] = { 1, 8, 40, 64, 1500, 40000, 100000, LONGEST };

static const char *const settings[] = { "plain", "keyed", "without cross-memory attach", NULL };

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern intptr_t __msan_test_shadow(const volatile void *bytes, size_t len) __attribute__((weak));

/*
 * Checks that weft hides none of the program's own faults: a byte that it has not written stays
 * uninitialised.
 */
static void check_still_uninitialised(const uint8_t *byte)
{
	uint8_t bits = 0;

	if (__msan_test_shadow)
		EQUAL(__msan_test_shadow(byte, 1), 0);
	else if (VALGRIND_GET_VBITS(byte, &bits, 1) == 1)
		EQUAL(bits, 0xff);
}

static __attribute__((noinline)) uint8_t *uninitialised(size_t len)
{
	uint8_t *volatile bytes = malloc(len);

	CHECK(bytes);
	return bytes;
}

static void check_and_free(uint8_t *bytes, size_t len, uint64_t seed)
{
	CHECK(has_pattern(bytes, len, seed));
	check_still_uninitialised(bytes + len);
	free(bytes);
}

static struct setup setup_of_variant(void)
{
	if (variant_has("without"))
		setenv("FI_WEFT_SHM_CMA", "0", 1);
	return (struct setup){ .auth_key = variant_has("keyed") ? "the key of a checked job" :
								  NULL };
}

static void expect_received(const struct node *node, const void *context, size_t len)
{
	struct fi_cq_tagged_entry *entry = (void *)uninitialised(sizeof(*entry));
	fi_addr_t *source = (void *)uninitialised(sizeof(*source));
	ssize_t ret;

	while ((ret = fi_cq_readfrom(node->cq, entry, 1, source)) == -FI_EAGAIN)
		continue;
	EQUAL(ret, 1);
	CHECK(entry->op_context == context && (entry->flags & FI_RECV) && entry->len == len);
	CHECK(entry->tag == len && *source == 1);
	free(source);
	free(entry);
}

TEST_EACH(memory_checkers_see_messages_fill_uninitialised_buffers, settings)
{
	const struct setup setup = setup_of_variant();
	struct node node = team_open(2, &setup);

	for (size_t i = 0; i < 2 * COUNT(lengths); i++) {
		const size_t len = lengths[i / 2];
		const bool unexpected = i % 2;
		uint8_t *bytes;

		if (rank) {
			meet_with_progress(&node, 0);
			send_pattern(&node, 0, len, len);
			continue;
		}
		bytes = uninitialised(len + SPARE);
		if (unexpected) {
			meet_with_progress(&node, 1);
			await_arrival(&node, 1, len);
		}
		OK(fi_trecv(node.ep, bytes, len + SPARE, NULL, ANY, len, 0, bytes));
		if (!unexpected)
			meet_with_progress(&node, 1);
		expect_received(&node, bytes, len);
		check_and_free(bytes, len, len);
	}
	team_close(&node);
}

TEST_EACH(memory_checkers_let_messages_have_uninitialised_padding, settings)
{
	const struct setup setup = setup_of_variant();
	struct node node = team_open(2, &setup);

	for (size_t i = 0; i < COUNT(lengths); i++) {
		uint8_t *bytes = uninitialised(lengths[i]);

		if (rank) {
			*bytes = 42;
			POST(&node, fi_tsend(node.ep, bytes, lengths[i], NULL, 0, i, bytes));
		} else {
			OK(fi_trecv(node.ep, bytes, lengths[i], NULL, 1, i, 0, bytes));
		}
		EXPECT(&node, bytes, 0);
		EQUAL(*bytes, 42);
		free(bytes);
	}
	team_close(&node);
}

static void write_then_read(const struct node *node, struct remote at, size_t len)
{
	uint8_t *out = pattern(len, len), *in = uninitialised(len + SPARE);

	POST(node, fi_write(node->ep, out, len, NULL, 1, at.addr, at.key, out));
	EXPECT(node, out, 0);
	POST(node, fi_read(node->ep, in, len, NULL, 1, at.addr, at.key, in));
	EXPECT(node, in, 0);
	check_and_free(in, len, len);
	free(out);
}

static void write_then_fetch_word(const struct node *node, struct remote at)
{
	uint64_t *old = (void *)uninitialised(sizeof(*old));
	const uint64_t five = 5;

	POST(node,
	     fi_inject_atomic(node->ep, &five, 1, 1, at.addr, at.key, FI_UINT64, FI_ATOMIC_WRITE));
	POST(node, fi_fetch_atomic(node->ep, &five, 1, NULL, old, NULL, 1, at.addr, at.key,
				   FI_UINT64, FI_SUM, old));
	EXPECT(node, old, 0);
	EQUAL(*old, 5);
	free(old);
}

TEST_EACH(memory_checkers_see_writes_reads_and_atomics_fill_uninitialised_memory, settings)
{
	const struct setup setup = with_mr_mode("", setup_of_variant());
	struct node node = team_open(2, &setup);

	for (size_t i = 0; i <= COUNT(lengths); i++) {
		const bool atomic = i == COUNT(lengths);
		const size_t len = atomic ? sizeof(uint64_t) : lengths[i];
		uint8_t *bytes = uninitialised(len + SPARE);
		struct fid_mr *mr = mr_open(&node, &(struct iovec){ bytes, len + SPARE }, 1, REMOTE,
					    NULL);
		const struct remote at = exchange_keys(&node, mr);

		if (!rank && atomic)
			write_then_fetch_word(&node, at);
		else if (!rank)
			write_then_read(&node, at, len);
		meet_with_progress(&node, !rank);
		release_key(&node, at);
		OK(fi_close(&mr->fid));
		if (rank && atomic)
			EQUAL(word_at(bytes), 10);
		if (rank && !atomic)
			check_and_free(bytes, len, len);
		else
			free(bytes);
	}
	team_close(&node);
}

TEST(memory_checkers_see_reads_of_a_persistent_region_fill_uninitialised_buffers)
{
	const struct disk_file file = disk_file_open(64 * KIB);
	const struct setup setup = with_mr_mode("", (struct setup){ .caps = FI_RMA_PMEM });
	struct node node = team_open(2, &setup);
	struct fid_mr *mr = rank ? mr_open_ext(&node, &(struct iovec){ file.bytes, file.len }, 1,
					       NULL, FI_RMA_PMEM, NULL) :
				   NULL;
	const struct remote at = share_with_rank_0(&node, mr);

	if (!rank)
		write_then_read(&node, at, 40000);
	meet_with_progress(&node, !rank);
	if (mr) {
		uint8_t *bytes = uninitialised(40000 + SPARE);

		OK(mr_ops(&node)->read(mr, 0, bytes, 40000));
		check_and_free(bytes, 40000, 40000);
		OK(fi_close(&mr->fid));
	}
	team_close(&node);
}

TEST(memory_checkers_find_names_errors_and_statistics_initialised)
{
	struct node node = team_open(2, &(struct setup){ .cq.wait_obj = FI_WAIT_FD });
	char *name = (char *)uninitialised(NAME_BYTES), *text = (char *)uninitialised(NAME_BYTES);
	int *fd = (void *)uninitialised(sizeof(*fd));
	size_t len = NAME_BYTES;
	struct completion comp;

	OK(fi_av_lookup(node.av, !rank, name, &len));
	CHECK(fi_av_straddr(node.av, name, text, &(size_t){ NAME_BYTES }) == text);
	CHECK(strlen(text) > 0 && !memcmp(name, board->names[!rank], len));
	OK(fi_control(&node.cq->fid, FI_GETWAIT, fd));
	CHECK(*fd >= 0);
	exchange(&node, !rank);
	CHECK(!strcmp(stats_of(&node, !rank).peer.state, "up"));
	meet_with_progress(&node, !rank);
	if (rank)
		perish();
	OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &node));
	team_reap(1);
	comp = next_completion(&node);
	CHECK(comp.entry.err);
	check_error_names_peer(&node, &comp, 1);
	node_close(&node);
	free(fd);
	free(text);
	free(name);
}

TEST(memory_checkers_find_connection_events_initialised)
{
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(NULL);
	exchange(&cm.node, 0);
	meet_with_progress(&cm.node, !rank);
	cm_close(&cm);
}

MCAST_TEST_EACH(memory_checkers_find_multicast_datagrams_initialised, settings)
{
	const struct setup setup = setup_of_variant();
	struct mcast_member member;
	struct fid_mc *group;

	enter_loopback_netns();
	member = mcast_open(&setup);
	group = mcast_join(&member, GROUP4, 0);
	mcast_send(&member.node, group, 100, 1);
	mcast_recv(&member.node, 100, 1);
	OK(fi_close(&group->fid));
	mcast_close(&member);
}
