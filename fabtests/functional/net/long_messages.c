/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long messages between hosts, whose payload may be on its way before the receiver has decided what
 * to do with it. Rank 1 sends to rank 0.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define LONGEST (8 * MIB)
#define GUARD (4 * KIB)

enum { TAG = 1, TAG_AFTER };

static const size_t lens[] = { 20 * KIB, 64 * KIB + 1, 300 * KIB, MIB, LONGEST };
static const char *const keyings[] = { "plain", "keyed", NULL };

static struct node open_pair(void)
{
	const char *key = variant_has("keyed") ? "a key of more than sixteen bytes" : NULL;

	return testbed_open("01",
			    &(struct setup){ .auth_key = key, .cq.wait_obj = FI_WAIT_UNSPEC });
}

/* Receives a message of @len into @room bytes, and checks that nothing beyond them changes. */
static void receive(const struct node *node, size_t len, size_t room, struct fi_context *context,
		    uint64_t flags, bool posted_first)
{
	uint8_t *buf = map_pages(len + GUARD);
	struct completion comp;

	OK(trecv_flags(node, buf, room, 1, TAG, context, flags));
	if (posted_first)
		meet(1);
	comp = EXPECT(node, context, room < len ? FI_ETRUNC : 0);
	EQUAL(comp.entry.len, room);
	EQUAL(comp.entry.olen, len - room);
	CHECK(has_pattern(buf, room, TAG) && all_zero(buf + room, len + GUARD - room));
	OK(munmap(buf, len + GUARD));
}

static void probe(const struct node *node, struct fi_context *context, uint64_t flags, size_t len)
{
	OK(trecv_flags(node, NULL, 0, 1, TAG, context, flags | FI_COMPLETION));
	if (flags & FI_PEEK)
		EQUAL(EXPECT(node, context, 0).entry.len, len);
	else
		EXPECT(node, context, 0);
}

static void expect_no_message(const struct node *node)
{
	struct fi_context context;

	OK(trecv_flags(node, NULL, 0, 1, TAG, &context, FI_PEEK));
	EXPECT(node, &context, FI_ENOMSG);
}

enum fate { RECEIVED, TRUNCATED, EMPTIED, CLAIMED, DISCARDED, CLAIMED_AND_DISCARDED, FATES };

static void take_unexpected(const struct node *node, size_t len, enum fate fate)
{
	struct fi_context context;

	EQUAL(await_arrival(node, 1, TAG).entry.len, len);
	if (fate == CLAIMED || fate == CLAIMED_AND_DISCARDED) {
		probe(node, &context, FI_PEEK | FI_CLAIM, len);
		expect_no_message(node);
	}
	if (fate == DISCARDED || fate == CLAIMED_AND_DISCARDED) {
		probe(node, &context, (fate == DISCARDED ? FI_PEEK : FI_CLAIM) | FI_DISCARD, len);
	} else {
		receive(node, len,
			fate == TRUNCATED ? len / 2 + 1 :
			fate == EMPTIED	  ? 0 :
					    len,
			&context, fate == CLAIMED ? FI_CLAIM : 0, false);
	}
}

/* Sends a long message with a short one behind it, and overwrites the buffer once it may. */
static void send_long_then_short(const struct node *node, size_t len)
{
	uint8_t *buf = pattern(len, TAG);

	OK(fi_tsend(node->ep, buf, len, NULL, 0, TAG, buf));
	POST(node, fi_tinject(node->ep, NULL, 0, 0, TAG_AFTER));
	EXPECT(node, buf, 0);
	memset(buf, 0, len);
	free(buf);
}

/*
 * The receiver acts either as soon as the message shows, when its payload may still be arriving, or
 * after the next message has come.
 */
NET_TEST_EACH(a_long_unexpected_message_is_received_truncated_claimed_or_discarded, keyings)
{
	struct node node = open_pair();

	for (size_t i = 0; i < COUNT(lens) * FATES * 2; i++) {
		const size_t len = lens[i / 2 / FATES];
		const bool late = i % 2;

		if (len == LONGEST && (late || SCALED_DOWN))
			continue;
		if (rank) {
			send_long_then_short(&node, len);
		} else {
			if (late)
				recv_pattern(&node, 1, 0, TAG_AFTER);
			take_unexpected(&node, len, i / 2 % FATES);
			if (!late)
				recv_pattern(&node, 1, 0, TAG_AFTER);
			expect_no_message(&node);
		}
		meet_with_progress(&node, !rank);
	}
	EQUAL(ep_stats_of(&node).unexpected_bytes, 0);
	team_close(&node);
}

NET_TEST_EACH(a_long_message_is_truncated_by_a_receive_that_was_posted_first, keyings)
{
	struct node node = open_pair();
	struct fi_context context;

	for (size_t i = 0; i < COUNT(lens) * 3; i++) {
		const size_t len = lens[i / 3], rooms[] = { 1, len / 3, len - 1 };

		if (rank) {
			meet_with_progress(&node, 0);
			send_long_then_short(&node, len);
		} else {
			receive(&node, len, rooms[i % 3], &context, 0, true);
			recv_pattern(&node, 1, 0, TAG_AFTER);
		}
	}
	team_close(&node);
}

/* Rank 1 tells whether its send was cancelled. One that was too far on must arrive instead. */
static void cancel_send(const struct node *node, size_t len, bool late)
{
	uint8_t *buf = pattern(len, TAG);
	struct completion comp;

	OK(fi_tsend(node->ep, buf, len, NULL, 0, TAG, buf));
	if (late)
		meet_with_progress(node, 0);
	fi_cancel(&node->ep->fid, buf);
	comp = next_completion(node);
	CHECK(comp.entry.op_context == buf);
	CHECK(comp.entry.err == FI_ECANCELED || (!comp.entry.err && len <= 64 * KIB));
	board->words[0] = comp.entry.err;
	memset(buf, 0, len);
	free(buf);
}

/* A send above an explicit FI_WEFT_EAGER_MAX can be cancelled until a receive has matched it. */
NET_TEST_EACH(a_long_send_that_is_cancelled_is_never_received, keyings)
{
	struct node node;

	setenv("FI_WEFT_EAGER_MAX", "64K", 1);
	node = open_pair();
	exchange(&node, !rank);
	for (size_t i = 0; i < COUNT(lens) * 2; i++) {
		const size_t len = lens[i / 2];

		if (rank) {
			cancel_send(&node, len, i % 2);
		} else if (i % 2) {
			await_arrival(&node, 1, TAG);
			meet(1);
		}
		exchange(&node, !rank);
		if (!rank && !board->words[0])
			recv_pattern(&node, 1, len, TAG);
		if (!rank)
			expect_no_message(&node);
		meet_with_progress(&node, !rank);
	}
	(rank ? send_pattern : recv_pattern)(&node, !rank, MIB, 3);
	EQUAL(ep_stats_of(&node).unexpected_bytes, 0);
	team_close(&node);
}

NET_TEST(long_unexpected_messages_stay_within_the_budget_and_are_received_in_any_order)
{
	enum { MESSAGES = 48 };
	uint8_t *buf = pattern(MIB + MESSAGES * sizeof(uint64_t), 0);
	struct node node;
	size_t resident;

	setenv("FI_WEFT_UNEXPECTED_MAX", "2000000", 1);
	node = open_pair();
	(rank ? send_pattern : recv_pattern)(&node, !rank, MIB, MESSAGES);
	resident = resident_bytes();
	meet_with_progress(&node, !rank);
	for (uint64_t tag = 0; rank && tag < MESSAGES; tag++)
		POST(&node, fi_tsend(node.ep, buf + tag * sizeof(tag), MIB, NULL, 0, tag, NULL));
	for (int i = 0; rank && i < MESSAGES; i++)
		EXPECT(&node, NULL, 0);
	if (!rank) {
		uint8_t *room;

		await_arrival(&node, 1, MESSAGES - 1);
		CHECK(SANITIZED || resident_bytes() < resident + 8 * MIB);
		room = pattern(MIB, 1);
		for (uint64_t tag = MESSAGES; tag--;) {
			OK(fi_trecv(node.ep, room, MIB, NULL, 1, tag, 0, room));
			EXPECT(&node, room, 0);
			OK(memcmp(room, buf + tag * sizeof(tag), MIB));
		}
		free(room);
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
	free(buf);
}

/* Each receive is posted before its message, while that is arriving, or after it. */
NET_TEST_EACH(long_messages_match_in_order_whenever_their_receives_are_posted, keyings)
{
	enum { MESSAGES = 150, WINDOW = 3 };
	uint8_t *source = pattern(MIB, 0), *room = pattern(MIB, 1);
	uint64_t random = 1, delays = 2;
	struct node node = open_pair();

	for (size_t i = 0; i < MESSAGES; i++) {
		const size_t len = 1 + next_random(&random) % (i % 5 ? MIB / 2 : 100);

		if (rank) {
			POST(&node, fi_tsend(node.ep, source + i, len, NULL, 0, TAG, NULL));
			if (i >= WINDOW)
				EXPECT(&node, NULL, 0);
			continue;
		}
		if (i % 30 >= 15)
			progress_for(&node, (double)(next_random(&delays) % 300) * 1e-6);
		OK(fi_trecv(node.ep, room, MIB, NULL, 1, TAG, 0, room));
		EQUAL(EXPECT(&node, room, 0).entry.len, len);
		OK(memcmp(room, source + i, len));
	}
	for (int i = 0; rank && i < WINDOW; i++)
		EXPECT(&node, NULL, 0);
	team_close(&node);
	free(room);
	free(source);
}

static const char *const zero_copy_calls[] = { "pipe2", "vmsplice", "splice", NULL };

TCP_NET_TEST_EACH(long_messages_arrive_when_a_call_for_zero_copy_is_refused, zero_copy_calls)
{
	const int call = variant_has("pipe2")	 ? SYS_pipe2 :
			 variant_has("vmsplice") ? SYS_vmsplice :
						   SYS_splice;
	struct node node = open_pair();

	if (rank)
		refuse_syscall(call);
	for (size_t i = 0; i < COUNT(lens); i++)
		(rank ? send_pattern : recv_pattern)(&node, !rank, lens[i], TAG);
	team_close(&node);
}

static const char *const receivers[] = { "polls", "sleeps", "posts late", "polls, keyed", NULL };

/* The sender makes no call from its post until the receiver has the message. */
NET_TEST_EACH(a_sender_that_computes_does_not_hold_up_its_long_message, receivers)
{
	struct node node = open_pair();

	for (size_t i = 0; i < COUNT(lens); i++) {
		uint8_t *buf = pattern(lens[i], rank ? i : ~i);

		if (rank) {
			meet_with_progress(&node, 0);
			OK(fi_tsend(node.ep, buf, lens[i], NULL, 0, TAG, buf));
			meet(0);
			EXPECT(&node, buf, 0);
		} else {
			if (variant_has("late")) {
				meet_with_progress(&node, 1);
				await_arrival(&node, 1, TAG);
				progress_for(&node, 0.01);
			}
			OK(fi_trecv(node.ep, buf, lens[i], NULL, 1, TAG, 0, buf));
			if (!variant_has("late"))
				meet(1);
			if (variant_has("sleeps"))
				sleep_in_sread(&node, buf);
			else
				EXPECT(&node, buf, 0);
			CHECK(has_pattern(buf, lens[i], i));
			meet(1);
		}
		free(buf);
	}
	team_close(&node);
}
