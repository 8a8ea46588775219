/* SPDX-License-Identifier: BSD-2-Clause */
/* The order of one-sided operations, and their liveness under load. */
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/system.h"

#define ORDERS \
	(FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | \
	 FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW | \
	 FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)

enum { SPAN = 1200 * 1024 };

enum verb { WRITE, READ, ADD, FETCH_ADD, VERBS };

/*
 * Posts an operation on the last @len bytes of the peer's SPAN, and applies it to @model (the
 * peer's memory) and @wanted (our own). Returns how many bytes of our own memory it uses.
 */
static size_t post_at_end(const struct side *side, enum verb verb, size_t len, size_t from,
			  uint8_t *model, uint8_t *wanted)
{
	const struct node *node = &side->node;
	const struct remote at = remote_offset(side->peer, SPAN - len);
	uint8_t *own = side->own.bytes + from;
	void *desc = side->own.desc;

	model += SPAN - len;
	fill(own, len, from);
	memcpy(wanted + from, verb == READ ? model : own, len);
	if (verb == FETCH_ADD)
		memcpy(wanted + from + len, model, len);
	if (verb == WRITE)
		memcpy(model, own, len);
	for (size_t i = 0; verb >= ADD && i < len; i++)
		model[i] = (uint8_t)(model[i] + own[i]);

	if (verb == WRITE)
		POST(node, write_flags(side, from, len, at, NULL, 0));
	else if (verb == READ)
		POST(node, read_flags(side, from, len, at, NULL, 0));
	else if (verb == ADD)
		POST(node, fi_atomic(node->ep, own, len, desc, side->other, at.addr, at.key,
				     FI_UINT8, FI_SUM, NULL));
	else
		POST(node, fi_fetch_atomic(node->ep, own, len, desc, own + len, desc, side->other,
					   at.addr, at.key, FI_UINT8, FI_SUM, NULL));
	return verb == FETCH_ADD ? 2 * len : len;
}

/*
 * Every kind of operation, short and long, follows every other with no wait. Both ranks do this at
 * once.
 */
static void pairs_of_operations(void)
{
	struct side side = side_open(4 * (size_t)SPAN, &(struct setup){ .order = ORDERS });
	uint8_t *model = calloc(1, SPAN), *wanted = calloc(4, SPAN);

	CHECK(model && wanted && side.node.info->ep_attr->max_order_waw_size == SIZE_MAX);
	for (unsigned int i = 0; i < 2 * VERBS * VERBS; i++) {
		const enum verb first = i % VERBS, second = i / VERBS % VERBS;
		const size_t longest = i < VERBS * VERBS ? SPAN : 40000;
		size_t used = post_at_end(&side, first, first < ADD ? longest : 20000, 0, model,
					  wanted);

		used += post_at_end(&side, second, 8, used, model, wanted);
		used += post_at_end(&side, second, second < ADD ? longest : 3000, used, model,
				    wanted);
		used += post_at_end(&side, READ, 100, used, model, wanted);
		for (int done = 0; done < 4; done++)
			EXPECT(&side.node, NULL, 0);
		CHECK(!memcmp(side.own.bytes, wanted, used));
	}
	free(wanted);
	free(model);
	side_close(&side);
}

TEST_IN_EVERY_MODE(a_small_operation_stays_behind_a_large_one)
{
	pairs_of_operations();
}

SHM_TEST(a_small_operation_stays_behind_a_large_one_that_uses_sar)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	pairs_of_operations();
}

TEST_IN_EVERY_MODE(a_fenced_write_sends_what_an_earlier_read_brought)
{
	struct side side = side_open(2 * MIB, NULL);
	const struct node *node = &side.node;

	fill(side.shared.bytes, MIB, 1);
	meet_with_progress(node, !rank);
	for (size_t len = 8; !rank && len <= MIB; len = len == 8 ? MIB : SIZE_MAX) {
		POST(node, read_flags(&side, 0, len, side.peer, NULL, 0));
		POST(node, write_flags(&side, 0, len / 2, remote_offset(side.peer, MIB), &side,
				       FI_FENCE));
		POST(node, write_flags(&side, len / 2, len / 2,
				       remote_offset(side.peer, MIB + len / 2), NULL, 0));
		POST(node, read_flags(&side, MIB, len, remote_offset(side.peer, MIB), NULL, 0));
		EXPECT(node, NULL, 0);
		EXPECT(node, &side, 0);
		EXPECT(node, NULL, 0);
		EXPECT(node, NULL, 0);
		CHECK(has_pattern(side.own.bytes + MIB, len, 1));
	}
	side_close(&side);
}

static void write_and_send(const struct side *side, size_t len, uint64_t flags)
{
	const struct node *node = &side->node;

	fill(side->own.bytes, len, len);
	POST(node, write_flags(side, 0, len, side->peer, NULL, 0));
	POST(node, tsend_flags(node, NULL, 0, 1, 1, NULL, flags));
	CHECK((next_completion(node).entry.flags & FI_RMA) || !flags);
	EXPECT(node, NULL, 0);
}

static void message_after_write(uint64_t order, uint64_t flags)
{
	struct side side = side_open(8 * MIB, &(struct setup){ .order = order });

	for (size_t len = 8; len <= 8 * MIB; len *= 16) {
		if (rank) {
			recv_pattern(&side.node, 0, 0, 1);
			CHECK(has_pattern(side.shared.bytes, len, len));
		} else {
			write_and_send(&side, len, flags);
		}
		meet_with_progress(&side.node, !rank);
	}
	side_close(&side);
}

TEST(a_fenced_message_comes_after_earlier_writes)
{
	message_after_write(0, FI_FENCE);
}

TEST(any_message_comes_after_earlier_writes_if_that_order_is_asked_for)
{
	message_after_write(FI_ORDER_SAW, 0);
}

TEST(a_fenced_write_waits_for_a_long_message_and_can_be_cancelled)
{
	struct side side = side_open(MIB, NULL);
	const struct node *node = &side.node;
	char contexts[3];

	exchange(node, side.other);
	fill(side.own.bytes, MIB, 5);
	if (!rank) {
		POST(node, tsend_flags(node, side.own.bytes, MIB, 1, 5, &contexts[0], 0));
		POST(node,
		     write_flags(&side, 0, 8, remote_offset(side.peer, 8), &contexts[1], FI_FENCE));
		POST(node, write_flags(&side, 0, 8, side.peer, &contexts[2], FI_FENCE));
		EXPECT_QUIET(node);
		OK(fi_cancel(&node->ep->fid, &contexts[1]));
		EXPECT(node, &contexts[1], FI_ECANCELED);
	}
	meet_with_progress(node, !rank);
	if (rank) {
		CHECK(all_zero(side.shared.bytes, 16));
		recv_pattern(node, 0, MIB, 5);
	} else {
		EXPECT(node, &contexts[0], 0);
		EXPECT(node, &contexts[2], 0);
	}
	meet_with_progress(node, !rank);
	CHECK(!rank ||
	      (has_pattern(side.shared.bytes, 8, 5) && all_zero(side.shared.bytes + 8, 8)));
	side_close(&side);
}

static void flood(size_t count)
{
	static const size_t lens[] = { 8, 2048, 8, 30000, 8, 8, 200000 };
	struct side side = side_open(MIB, NULL);
	const struct node *node = &side.node;
	const struct remote word = remote_offset(side.peer, MIB - 8);
	uint64_t *own = (void *)(side.own.bytes + MIB - 16);

	own[0] = 1;
	fill(side.shared.bytes, 200000, 2);
	meet_with_progress(node, !rank);
	for (size_t i = 0; i < count; i++) {
		POST(node, read_flags(&side, 0, lens[i % (i % 64 ? 3 : COUNT(lens))], side.peer,
				      NULL, 0));
		POST(node,
		     fi_fetch_atomic(node->ep, own, 1, side.own.desc, own + 1, side.own.desc,
				     side.other, word.addr, word.key, FI_UINT64, FI_SUM, NULL));
	}
	for (size_t i = 0; i < 2 * count; i++)
		EXPECT(node, NULL, 0);
	EQUAL(own[1], count - 1);
	CHECK(has_pattern(side.own.bytes, 200000, 2));
	side_close(&side);
}

TEST_IN_EVERY_MODE(two_peers_that_flood_each_other_with_reads_and_fetches_finish)
{
	flood(*variant || SCALED_DOWN ? 3000 : 100000);
}
