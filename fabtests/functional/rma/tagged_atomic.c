/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics on the buffers of tagged receives. */
#include <string.h>

#include "common/region.h"

#define TAG 0x1234500000000001ULL
#define LONGEST ((size_t)8192)

/*
 * Posts a tagged atomic on @count words at @offset of the peer's receive. side->own holds the
 * operands, then the compare values, then the results, LONGEST words apart.
 */
static ssize_t post_tagged_atomic(const struct side *side, enum fi_op op, bool fetch, size_t count,
				  uint64_t offset, void *context, uint64_t flags)
{
	uint64_t *own = (void *)side->own.bytes;
	const struct fi_ioc operands = { own, count }, compares = { own + LONGEST, count };
	struct fi_ioc results = { own + 2 * LONGEST, count };
	const struct fi_rma_ioc target = { offset, count, TAG };
	void *desc = side->own.desc;
	const struct fi_msg_atomic msg = { &operands, &desc,	 1,  side->other, &target,
					   1,	      FI_UINT64, op, context,	  99 };

	flags |= FI_TAGGED;
	if (op == FI_CSWAP)
		return fi_compare_atomicmsg(side->node.ep, &msg, &compares, &desc, 1, &results,
					    &desc, 1, flags);
	if (fetch)
		return fi_fetch_atomicmsg(side->node.ep, &msg, &results, &desc, 1, flags);
	return fi_atomicmsg(side->node.ep, &msg, flags);
}

static void receive(const struct side *side, size_t len, void *context)
{
	POST(&side->node, fi_trecv(side->node.ep, side->shared.bytes, len, side->shared.desc,
				   side->other, TAG - 1, 1, context));
}

static void run_target(const struct side *side, enum fi_op op, size_t count, bool expected)
{
	uint64_t *words = (void *)side->shared.bytes;
	const size_t len = (count + 2) * sizeof(*words);
	struct completion comp;

	for (size_t i = 0; i < count + 2; i++)
		words[i] = 10 * i;
	if (expected)
		receive(side, len, words);
	meet_with_progress(&side->node, 0);
	if (!expected) {
		EQUAL(await_arrival(&side->node, 0, TAG).entry.len, count * sizeof(*words));
		receive(side, len, words);
	}
	comp = EXPECT(&side->node, words, 0);
	EQUAL(comp.entry.flags, FI_RECV | FI_TAGGED | FI_ATOMIC | FI_REMOTE_CQ_DATA);
	CHECK(comp.entry.tag == TAG && comp.entry.data == 99 &&
	      comp.entry.len == count * sizeof(*words));
	CHECK(!words[0] && words[count + 1] == 10 * (count + 1));
	for (size_t i = 1; i <= count; i++) {
		const uint64_t swapped = op == FI_CSWAP && i % 2 ? i : 10 * i;

		EQUAL(words[i], op == FI_SUM ? 11 * i : swapped);
	}
}

static void run_initiator(const struct side *side, enum fi_op op, bool fetch, size_t count)
{
	uint64_t *own = (void *)side->own.bytes;

	for (size_t i = 0; i < count; i++) {
		own[i] = i + 1;
		own[LONGEST + i] = i % 2 ? 0 : 10 * (i + 1);
		own[2 * LONGEST + i] = 0;
	}
	meet_with_progress(&side->node, 1);
	POST(&side->node,
	     post_tagged_atomic(side, op, fetch, count, sizeof(*own), own, FI_REMOTE_CQ_DATA));
	EQUAL(EXPECT(&side->node, own, 0).entry.flags,
	      FI_ATOMIC | FI_TAGGED | (fetch ? FI_READ : FI_WRITE));
	for (size_t i = 0; i < count; i++)
		EQUAL(own[2 * LONGEST + i], fetch ? 10 * (i + 1) : 0);
}

TEST_IN_EVERY_MODE(a_tagged_atomic_updates_its_receive_buffer_expected_or_not)
{
	static const enum fi_op ops[] = { FI_SUM, FI_SUM, FI_ATOMIC_READ, FI_CSWAP };
	static const size_t counts[] = { 1, 300, LONGEST };
	struct side side = side_open(MIB, NULL);

	for (size_t i = 0; i < 2 * COUNT(ops) * COUNT(counts); i++) {
		const size_t op = i / 2 % COUNT(ops), count = counts[i / 2 / COUNT(ops)];

		if (rank)
			run_target(&side, ops[op], count, i % 2);
		else
			run_initiator(&side, ops[op], op > 0, count);
	}
	side_close(&side);
}

TEST(tagged_atomics_keep_their_order_and_hold_nothing_else_up)
{
	struct side side = side_open(MIB, NULL);
	const struct node *node = &side.node;
	uint64_t *own = (void *)side.own.bytes;

	own[0] = 5;
	if (!rank) {
		POST(node, post_tagged_atomic(&side, FI_SUM, false, 1, 0, NULL, FI_INJECT));
		own[0] = 0;
		POST(node, post_tagged_atomic(&side, FI_ATOMIC_READ, true, 1, 0, NULL, 0));
		POST(node, read_flags(&side, 8, 8, side.peer, own, 0));
		EXPECT(node, own, 0);
	}
	meet_with_progress(node, !rank);
	for (int i = 0; rank && i < 2; i++)
		receive(&side, 8, NULL);
	EXPECT(node, NULL, 0);
	EXPECT(node, NULL, 0);
	CHECK(rank || own[2 * LONGEST] == 5);
	side_close(&side);
}

TEST(a_tagged_atomic_that_does_not_fit_fails_on_both_sides)
{
	static const struct {
		uint64_t offset;
		int error;
		const char *words;
	} cases[] = { { 56, FI_ETRUNC, "outside" },
		      { UINT64_MAX - 7, FI_ETRUNC, "outside" },
		      { UINT64_C(1) << 48, FI_ETRUNC, "outside" },
		      { 4, FI_EINVAL, "aligned" } };
	struct side side = side_open(MIB, NULL);

	fill(side.own.bytes, 16, 1);
	for (size_t i = 0; i < COUNT(cases); i++) {
		if (rank)
			receive(&side, 64, &side);
		else
			POST(&side.node, post_tagged_atomic(&side, FI_SUM, i % 2, 2,
							    cases[i].offset, &side, 0));
		EXPECT_REMOTE_ERROR(&side.node, &side, cases[i].error, cases[i].words);
	}
	CHECK(all_zero(side.shared.bytes, KIB));
	side_close(&side);
}

TEST(a_waiting_tagged_atomic_can_be_cancelled_discarded_or_orphaned)
{
	struct side side = side_open(MIB, NULL);
	const struct node *node = &side.node;
	struct fi_context context;

	if (rank) {
		await_arrival(node, 0, TAG);
		meet_with_progress(node, 0);
		meet_with_progress(node, 0);
		await_arrival(node, 0, TAG);
		OK(trecv_flags(node, NULL, 0, 0, TAG, &context, FI_PEEK | FI_DISCARD));
		EXPECT(node, &context, 0);
		meet_with_progress(node, 0);
		await_arrival(node, 0, TAG);
		perish();
	}
	POST(node, post_tagged_atomic(&side, FI_SUM, true, 1, 0, &context, 0));
	meet_with_progress(node, 1);
	OK(fi_cancel(&node->ep->fid, &context));
	EXPECT(node, &context, FI_ECANCELED);
	meet_with_progress(node, 1);
	POST(node, post_tagged_atomic(&side, FI_SUM, true, 1, 0, &context, 0));
	EXPECT_REMOTE_ERROR(node, &context, FI_ECANCELED, "discarded");
	meet_with_progress(node, 1);
	POST(node, post_tagged_atomic(&side, FI_SUM, true, 1, 0, &context, 0));
	EXPECT(node, &context, FI_ECONNRESET);
	team_reap(1);
	side_close(&side);
}

TEST(an_endpoint_without_atomics_keeps_its_receives_from_tagged_ones)
{
	struct side side = side_open(MIB, NULL);
	struct node plain = node_open(NULL);
	uint64_t secret = 42;

	side.other = insert_rank(&side.node, rank);
	OK(trecv_flags(&plain, &secret, sizeof(secret), ANY, TAG, NULL, 0));
	POST(&side.node, post_tagged_atomic(&side, FI_ATOMIC_READ, true, 1, 0, &side, 0));
	EXPECT_REMOTE_ERROR(&side.node, &side, FI_EOPNOTSUPP, "capabilities");
	CHECK(all_zero(side.own.bytes, MIB));
	EXPECT_QUIET(&plain);
	node_close(&plain);
	side_close(&side);
}

TEST(a_tagged_atomic_stays_behind_a_long_write)
{
	struct side side = side_open(16 * MIB, NULL);
	uint64_t *own = (void *)side.own.bytes;

	if (rank) {
		POST(&side.node,
		     fi_trecv(side.node.ep, side.shared.bytes + 8 * MIB, 8, NULL, 0, TAG, 0, NULL));
	} else {
		own[MIB] = 5;
		POST(&side.node,
		     write_flags(&side, MIB, 15 * MIB, remote_offset(side.peer, MIB), NULL, 0));
		POST(&side.node, post_tagged_atomic(&side, FI_ATOMIC_READ, true, 1, 0, NULL, 0));
		EXPECT(&side.node, NULL, 0);
	}
	EXPECT(&side.node, NULL, 0);
	CHECK(rank || own[2 * LONGEST] == 5);
	side_close(&side);
}
