/* SPDX-License-Identifier: BSD-2-Clause */
/* What receives can ask for: masks and sources, probes, many messages in one buffer, cancelling. */
#include <stdlib.h>
#include <string.h>

#include "common/node.h"
#include "common/system.h"
#include "functional/sizes.h"

TEST(directed_and_wildcard_receives_match_in_posting_order)
{
	static const struct {
		fi_addr_t from;
		uint64_t tag, ignore;
		int turn; /* number of the message that matches it, or -1 */
	} receives[] = {
		{ 2, 5, 0, -1 },	  { 1, 6, 0, 5 },
		{ 0, 0, UINT64_MAX, -1 }, { ANY, 7, 0, -1 },
		{ ANY, 5, 0, 0 },	  { 1, 4, 1, 1 },
		{ 1, 5, 0, 2 },		  { ANY, 0, UINT64_MAX, 3 },
		{ ANY, 5, 0, 4 },
	};
	struct node node = team_open(3, NULL);
	int turns[COUNT(receives)];

	for (size_t i = 0; !rank && i < COUNT(receives); i++)
		OK(fi_trecv(node.ep, &turns[i], sizeof(int), NULL, receives[i].from,
			    receives[i].tag, receives[i].ignore, (void *)&receives[i]));
	barrier();
	for (int turn = 0; turn < 6 && rank < 2; turn++) {
		size_t i = 0;

		while (receives[i].turn != turn)
			i++;
		if (rank) {
			POST(&node, fi_tinject(node.ep, &turn, sizeof(turn), 0, turn == 5 ? 6 : 5));
		} else {
			EXPECT(&node, &receives[i], 0);
			EQUAL(turns[i], turn);
		}
	}
	team_close(&node);
}

TEST(without_directed_recv_the_source_is_ignored)
{
	struct node node = node_open(NULL);
	struct fid_ep *ep;

	node.info->caps &= ~FI_DIRECTED_RECV;
	ep = node_add_ep(&node);
	OK(fi_recv(ep, NULL, 0, NULL, 12345, ep));
	OK(fi_inject(node.ep, NULL, 0, insert_ep(&node, ep)));
	EXPECT(&node, ep, 0);
	OK(fi_close(&ep->fid));
	node_close(&node);
}

static struct completion probe(const struct node *node, uint64_t tag, struct fi_context *context,
			       uint64_t flags, int error)
{
	OK(trecv_flags(node, NULL, 0, ANY, tag, context, flags));
	return EXPECT(node, context, error);
}

static void probe_four(const struct node *node, size_t len)
{
	uint8_t *buf = pattern(len, 0);
	struct fi_context first, second, other;
	struct completion comp;

	await_arrival(node, 1, 2);
	probe(node, 3, &other, FI_PEEK, FI_ENOMSG);
	comp = probe(node, 1, &first, FI_PEEK | FI_CLAIM, 0);
	EQUAL(comp.entry.len, len);
	EQUAL(comp.entry.tag, 1);
	EQUAL(comp.entry.data, 0);
	EQUAL(comp.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
	EQUAL(comp.source, 1);
	EQUAL(probe(node, 1, &second, FI_PEEK | FI_CLAIM, 0).entry.data, 1);
	comp = probe(node, 1, &other, FI_PEEK | FI_DISCARD, 0);
	EQUAL(comp.entry.data, 2);
	EQUAL(comp.entry.len, len);
	probe(node, 1, &other, FI_PEEK, FI_ENOMSG);

	EQUAL(probe(node, 1, &second, FI_CLAIM | FI_DISCARD, 0).entry.data, 1);
	OK(trecv_flags(node, buf, len, ANY, 1, &first, FI_CLAIM));
	EQUAL(EXPECT(node, &first, 0).entry.data, 0);
	CHECK(has_pattern(buf, len, 2));
	EQUAL(trecv_flags(node, buf, len, ANY, 1, &first, FI_CLAIM), -FI_EINVAL);
	recv_pattern(node, 1, len, 2);
	free(buf);
}

TEST(peek_claim_and_discard_work_at_every_size)
{
	struct node node = team_open(2, NULL);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		if (rank) {
			uint8_t *buf = pattern(sizes[i], 2);

			for (uint64_t n = 0; n < 4; n++)
				POST(&node, fi_tsenddata(node.ep, buf, sizes[i], NULL, n, 0,
							 n < 3 ? 1 : 2, buf));
			for (int n = 0; n < 4; n++)
				EXPECT(&node, buf, 0);
			free(buf);
		} else {
			probe_four(&node, sizes[i]);
		}
		barrier();
	}
	team_close(&node);
}

static void post_multi(const struct node *node, void *buf, size_t len, size_t min, uint64_t flags)
{
	const struct iovec iov = { buf, len };
	const struct fi_msg msg = { &iov, NULL, 1, ANY, buf, 0 };

	OK(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min, sizeof(min)));
	OK(fi_recvmsg(node->ep, &msg, FI_MULTI_RECV | flags));
}

static void fill_multi(const struct node *node, size_t total, bool posted)
{
	uint8_t *buf = pattern(total + 9, 0);
	size_t offsets[COUNT(sizes)], at = 0;

	for (size_t i = 0; i < COUNT(sizes); at += sizes[i++])
		offsets[i] = at;
	if (posted)
		post_multi(node, buf, total + 9, 10, 0);
	meet(1);
	if (!posted) {
		recv_pattern(node, 1, 0, 1);
		post_multi(node, buf, total + 9, 10, 0);
	}
	/*
	 * A short message may complete before a long one that came first, but FI_MULTI_RECV is on
	 * the last completion.
	 */
	for (size_t left = COUNT(sizes); left--;) {
		const struct completion comp = EXPECT(node, buf, 0);
		const size_t i = comp.entry.data;

		EQUAL(comp.entry.flags,
		      FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA | (left ? 0 : FI_MULTI_RECV));
		CHECK(i < COUNT(sizes) && comp.entry.buf == buf + offsets[i]);
		EQUAL(comp.entry.len, sizes[i]);
		CHECK(has_pattern(comp.entry.buf, sizes[i], 7));
	}
	if (posted)
		recv_pattern(node, 1, 0, 1);
	free(buf);
}

TEST(a_multi_recv_buffer_is_packed_and_released_last)
{
	struct node node = team_open(2, &(struct setup){ .caps = FI_MULTI_RECV });
	uint8_t *out = pattern(4 * MIB, 7);
	size_t total = 0;

	for (size_t i = 0; i < COUNT(sizes); i++)
		total += sizes[i];
	for (int posted = 0; posted < 2 && !rank; posted++)
		fill_multi(&node, total, posted);
	for (int round = 0; round < 2 && rank; round++) {
		meet(0);
		for (size_t i = 0; i < COUNT(sizes); i++)
			POST(&node, fi_senddata(node.ep, out, sizes[i], NULL, i, 0, out));
		POST(&node, fi_tinject(node.ep, NULL, 0, 0, 1));
		for (size_t i = 0; i < COUNT(sizes); i++)
			EXPECT(&node, out, 0);
	}
	team_close(&node);
	free(out);
}

TEST(a_multi_recv_buffer_is_released_whatever_ends_it)
{
	struct node node = node_open(
		&(struct setup){ .caps = FI_MULTI_RECV, .bind_flags = FI_SELECTIVE_COMPLETION });
	const fi_addr_t self = insert_rank(&node, 0);
	uint8_t buf[100], out[60] = { 0 };

	post_multi(&node, buf, sizeof(buf), 50, 0);
	OK(fi_inject(node.ep, out, sizeof(out), self));
	EQUAL(EXPECT(&node, buf, 0).entry.flags, FI_MULTI_RECV);

	post_multi(&node, buf, sizeof(buf), 0, 0);
	OK(fi_inject(node.ep, out, sizeof(out), self));
	OK(fi_inject(node.ep, out, sizeof(out), self));
	EQUAL(EXPECT(&node, buf, FI_ETRUNC).entry.olen, 20);
	EQUAL(EXPECT(&node, buf, 0).entry.flags, FI_MULTI_RECV);

	post_multi(&node, buf, sizeof(buf), 0, 0);
	OK(fi_cancel(&node.ep->fid, buf));
	CHECK(EXPECT(&node, buf, FI_ECANCELED).entry.flags & FI_MULTI_RECV);
	EXPECT_QUIET(&node);
	node_close(&node);
}

TEST(cancel_takes_back_one_receive_that_nothing_has_matched)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);
	char contexts[21];

	for (size_t i = 0; i < COUNT(contexts); i++)
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 1, 0, &contexts[i]));
	for (size_t i = 0; i < COUNT(contexts); i += 2) {
		OK(fi_cancel(&node.ep->fid, &contexts[i]));
		EQUAL(EXPECT(&node, &contexts[i], FI_ECANCELED).entry.flags, FI_RECV | FI_TAGGED);
	}
	for (size_t i = 1; i < COUNT(contexts); i += 2) {
		OK(fi_tinject(node.ep, NULL, 0, self, 1));
		EXPECT(&node, &contexts[i], 0);
		OK(fi_cancel(&node.ep->fid, &contexts[i]));
	}
	EXPECT_QUIET(&node);
	node_close(&node);
}

TEST(cancel_takes_back_a_send_that_has_not_left)
{
	struct node node = team_open(2, &(struct setup){ .disabled = true });
	int kept, cancelled;

	if (rank) {
		OK(fi_enable(node.ep));
		OK(fi_tsend(node.ep, NULL, 0, NULL, 0, 1, &cancelled));
		OK(fi_tsend(node.ep, NULL, 0, NULL, 0, 2, &kept));
		OK(fi_cancel(&node.ep->fid, &cancelled));
		EXPECT(&node, &cancelled, FI_ECANCELED);
		meet(0);
		EXPECT(&node, &kept, 0);
	} else {
		meet(1);
		OK(fi_enable(node.ep));
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, &kept));
		EQUAL(EXPECT(&node, &kept, 0).entry.tag, 2);
	}
	team_close(&node);
}

static void flood(const struct node *node, size_t count)
{
	uint8_t *buf = pattern(count + KIB, 3);

	/*
	 * Message i is the pattern from byte i on, so that a million messages need no buffers of
	 * their own.
	 */
	for (size_t i = 0; i < count; i++)
		POST(node, fi_tsend(node->ep, buf + i, KIB, NULL, 0, i, NULL));
	send_pattern(node, 0, 100 * KIB, count);
	meet_with_progress(node, 0);
	exchange(node, 0);
	meet(0);
	free(buf);
}

static void drain_flood(const struct node *node, size_t count)
{
	enum { WINDOW = 256 };
	uint8_t *wanted = pattern(count + KIB, 3), *in = pattern(WINDOW * KIB, 0);
	const size_t before = resident_bytes();

	recv_pattern(node, 1, 100 * KIB, count);
	/*
	 * These peeks have to be quick too, and any index that they build counts against the memory
	 * bound.
	 */
	for (size_t i = count; i--;)
		EQUAL(await_arrival(node, i % 2 ? 1 : ANY, i).entry.len, KIB);
	CHECK(SANITIZED || resident_bytes() < before + 128 * MIB);

	for (size_t i = 0; i < count + WINDOW; i++) {
		uint8_t *slot = in + i % WINDOW * KIB;

		if (i >= WINDOW) {
			EQUAL(EXPECT(node, slot, 0).entry.tag, i - WINDOW);
			CHECK(!memcmp(slot, wanted + i - WINDOW, KIB));
		}
		if (i < count) {
			const struct iovec iov = { slot, KIB };
			const struct fi_msg_tagged msg = { &iov, NULL,	     1,	   ANY,
							   0,	 UINT64_MAX, slot, 0 };

			OK(fi_trecvmsg(node->ep, &msg, FI_COMPLETION));
		}
	}
	meet_with_progress(node, 1);
	exchange(node, 1);
	meet(1);
	free(in);
	free(wanted);
}

TEST(a_million_unexpected_messages_stay_small_and_let_a_wanted_one_past)
{
	/*
	 * Over a network a million messages take minutes on a busy host, and a fifth of them still
	 * exceed the memory bound.
	 */
	const size_t most = over_net ? 200000 : 1000000;
	const size_t count = SCALED_DOWN || loss_percent ? 50000 : most;
	struct node node = team_open(2, &(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });

	if (rank)
		flood(&node, count);
	else
		drain_flood(&node, count);
	team_close(&node);
}

TEST(injects_past_the_budget_wait_in_a_copy_and_credit_comes_back)
{
	enum { MESSAGES = 3000 };
	struct node node;
	uint8_t buf[KIB];

	setenv("FI_WEFT_UNEXPECTED_MAX", "0", 1);
	node = team_open(2, NULL);
	for (uint64_t i = 0; rank && i < MESSAGES; i++) {
		fill(buf, sizeof(buf), i);
		POST(&node, fi_tinject(node.ep, buf, sizeof(buf), 0, i));
	}
	exchange(&node, !rank);
	for (uint64_t i = 0; !rank && i < MESSAGES; i++)
		recv_pattern(&node, 1, sizeof(buf), i);
	exchange(&node, !rank);
	/* With no receive posted, this send completes only if the credits have been returned. */
	if (rank)
		send_pattern(&node, 0, 60 * KIB, 1);
	team_close(&node);
}

TEST(cancel_takes_back_a_long_send_unless_a_receive_has_it)
{
	struct node node = team_open(2, NULL);
	struct fi_context claim;
	uint8_t *buf = pattern(MIB, rank ? 2 : 0);
	int cancelled, kept;

	if (rank) {
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 1, &cancelled));
		OK(fi_tsend(node.ep, buf, MIB, NULL, 0, 2, &kept));
		meet(0);
		OK(fi_cancel(&node.ep->fid, &kept));
		OK(fi_cancel(&node.ep->fid, &cancelled));
		EXPECT(&node, &cancelled, FI_ECANCELED);
		meet(0);
		EXPECT(&node, &kept, 0);
	} else {
		await_arrival(&node, 1, 2);
		probe(&node, 2, &claim, FI_PEEK | FI_CLAIM, 0);
		meet(1);
		meet(1);
		probe(&node, 1, &(struct fi_context){ 0 }, FI_PEEK, FI_ENOMSG);
		OK(trecv_flags(&node, buf, MIB, ANY, 2, &claim, FI_CLAIM));
		EXPECT(&node, &claim, 0);
		CHECK(has_pattern(buf, MIB, 2));
	}
	team_close(&node);
	free(buf);
}

TEST(empty_messages_use_a_multi_recv_buffer_up)
{
	struct node node = node_open(&(struct setup){ .caps = FI_MULTI_RECV });
	const fi_addr_t self = insert_rank(&node, 0);
	uint8_t buf[100];

	post_multi(&node, buf, sizeof(buf), 0, 0);
	for (size_t left = sizeof(buf); left--;) {
		OK(fi_inject(node.ep, NULL, 0, self));
		EQUAL(EXPECT(&node, buf, 0).entry.flags & FI_MULTI_RECV, left ? 0 : FI_MULTI_RECV);
	}
	node_close(&node);
}
