/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues, completion levels and counters. */
#include <stdlib.h>
#include <string.h>

#include "common/node.h"

TEST(every_format_fills_its_own_entries_and_no_more)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};

	for (size_t i = 2; i < 2 * COUNT(entry_sizes); i++) {
		const size_t size = entry_sizes[i / 2];
		struct node node =
			node_open(&(struct setup){ .cq.format = (enum fi_cq_format)(i / 2) });
		const fi_addr_t self = insert_rank(&node, 0);
		uint8_t *entries = pattern(4 * size, 0);
		fi_addr_t sources[3];
		char bufs[3][5];

		fill(entries + 3 * size, size, 9);
		for (uint64_t n = 0; n < 3; n++) {
			OK(fi_trecv(node.ep, bufs[n], sizeof(bufs[n]), NULL, ANY, n, 0, bufs[n]));
			OK(fi_tinjectdata(node.ep, "four", 4, n + 10, self, n));
		}
		/*
		 * Each format runs twice: with completions written straight into the array, and by
		 * way of the queue.
		 */
		if (i % 2)
			progress(&node);
		/* A read may return fewer entries than it could, as after async progress. */
		for (size_t got = 0, reads = 0; got < 3; reads++) {
			const ssize_t ret = fi_cq_readfrom(node.cq, entries + got * size, 3 - got,
							   sources + got);

			CHECK(ret > 0 || (ret == -FI_EAGAIN && reads < 1000));
			got += ret > 0 ? (size_t)ret : 0;
		}
		for (uint64_t n = 0; n < 3; n++) {
			const struct fi_cq_tagged_entry wanted = {
				bufs[n], FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
				4,	 bufs[n],
				n + 10,	 n
			};

			CHECK(!memcmp(entries + n * size, &wanted, size));
			EQUAL(sources[n], self);
		}
		CHECK(has_pattern(entries + 3 * size, size, 9));
		free(entries);
		node_close(&node);
	}
}

static void check_error_entry_length(uint32_t version, size_t len)
{
	struct node node = node_open(&(struct setup){ .version = version });
	const fi_addr_t self = insert_rank(&node, 0);
	const size_t old_len = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
	uint8_t *entry = calloc(1, len + 16);

	CHECK(entry);
	fill(entry + len, 16, 1);
	if (len > old_len)
		memset(entry + old_len, 0xee, sizeof(self));
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	OK(fi_inject(node.ep, "x", 1, self));
	EQUAL(fi_cq_read(node.cq, NULL, 0), -FI_EAVAIL);
	EQUAL(fi_cq_readerr(node.cq, (void *)entry, 0), 1);
	CHECK(has_pattern(entry + len, 16, 1));
	CHECK(len <= old_len || !memcmp(entry + old_len, &self, sizeof(self)));
	free(entry);
	node_close(&node);
}

TEST(an_error_entry_is_as_long_as_the_callers_version_says)
{
	const size_t first = offsetof(struct fi_cq_err_entry, err_data_size);

	check_error_entry_length(FI_VERSION(1, 4), first);
	check_error_entry_length(FI_VERSION(1, 17), first + sizeof(size_t));
	if (FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)))
		check_error_entry_length(FI_VERSION(1, 20),
					 first + sizeof(size_t) + sizeof(fi_addr_t));
}

static void check_buffer_is_left_alone(const struct node *node, int err)
{
	uint8_t stale[8];
	struct fi_cq_err_entry error[2] = { { .err_data = stale, .err_data_size = sizeof(stale) } };

	fill(stale, sizeof(stale), 1);
	while (fi_cq_read(node->cq, NULL, 0) != -FI_EAVAIL)
		continue;
	EQUAL(fi_cq_readerr(node->cq, error, 0), 1);
	EQUAL(error->err, err);
	EQUAL(error->err_data_size, 0);
	CHECK(has_pattern(stale, sizeof(stale), 1));
}

TEST(an_expected_error_writes_nothing_through_an_entry_that_was_not_cleared)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);

	OK(fi_trecvmsg(node.ep, &(struct fi_msg_tagged){ .addr = ANY }, FI_PEEK));
	check_buffer_is_left_alone(&node, FI_ENOMSG);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &node));
	OK(fi_cancel(&node.ep->fid, &node));
	check_buffer_is_left_alone(&node, FI_ECANCELED);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	OK(fi_inject(node.ep, "x", 1, self));
	check_buffer_is_left_alone(&node, FI_ETRUNC);
	node_close(&node);
}

TEST(a_full_queue_loses_nothing_and_keeps_errors_in_place)
{
	enum { MESSAGES = 20000 };
	struct node node = team_open(2, &(struct setup){ .cq.size = 4 });
	static char contexts[MESSAGES];

	for (size_t i = 0; !rank && i < MESSAGES; i++)
		OK(fi_recv(node.ep, &contexts[i], 1, NULL, ANY, &contexts[i]));
	barrier();
	for (size_t i = 0; rank && i < MESSAGES; i++)
		POST(&node, fi_send(node.ep, "ab", i % 1000 ? 1 : 2, NULL, 0, &contexts[i]));
	barrier();
	for (size_t i = 0; i < MESSAGES; i++)
		EXPECT(&node, &contexts[i], rank || i % 1000 ? 0 : FI_ETRUNC);
	EQUAL(fi_cq_readerr(node.cq, &(struct completion){ 0 }.entry, 0), -FI_EAGAIN);
	team_close(&node);
}

TEST(selective_completion_reports_what_was_asked_for_and_every_error)
{
	struct node node = node_open(&(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	const fi_addr_t self = insert_rank(&node, 0);
	char in = 0, asked;

	OK(fi_trecv(node.ep, &in, 1, NULL, ANY, 1, 0, &in));
	OK(fi_tsend(node.ep, "x", 1, NULL, self, 1, &in));
	EXPECT_QUIET(&node);
	EQUAL(in, 'x');
	OK(trecv_flags(&node, &in, 1, ANY, 1, &in, 0));
	OK(tsend_flags(&node, "yz", 2, self, 1, &asked, FI_COMPLETION));
	EXPECT(&node, &asked, 0);
	EXPECT(&node, &in, FI_ETRUNC);
	EXPECT_QUIET(&node);
	node_close(&node);
}

TEST(each_completion_level_waits_for_what_it_promises)
{
	static const size_t lens[] = { 0, 8, 3000, 20000 };
	uint8_t *buf = pattern(20000, 1);
	int injected, transmitted, delivered, matched;
	struct node node;

	OK(setenv("FI_WEFT_CROWDED_HZ", "1G", 1));
	node = team_open(2, NULL);
	exchange(&node, !rank);
	for (size_t i = 0; i < COUNT(lens); i++) {
		barrier();
		if (rank) {
			meet(0);
			for (int n = 0; n < 4; n++)
				recv_pattern(&node, 0, lens[i], 1);
			continue;
		}
		team_stop(1);
		OK(tsend_flags(&node, buf, lens[i], 1, 1, &injected, FI_INJECT_COMPLETE));
		OK(tsend_flags(&node, buf, lens[i], 1, 1, &transmitted, FI_TRANSMIT_COMPLETE));
		OK(tsend_flags(&node, buf, lens[i], 1, 1, &delivered, FI_DELIVERY_COMPLETE));
		OK(tsend_flags(&node, buf, lens[i], 1, 1, &matched, FI_MATCH_COMPLETE));
		EXPECT(&node, &injected, 0);
		/*
		 * Over shm a message reaches a stopped process's ring. Over udp a stopped process
		 * cannot acknowledge it.
		 */
		if (!over_net)
			EXPECT(&node, &transmitted, 0);
		EXPECT_QUIET(&node);
		team_resume(1);
		if (over_net)
			EXPECT(&node, &transmitted, 0);
		EXPECT(&node, &delivered, 0);
		EXPECT_QUIET(&node);
		meet(1);
		EXPECT(&node, &matched, 0);
	}
	team_close(&node);
	free(buf);
}

TEST(a_default_completion_level_applies_to_plain_sends)
{
	struct node node = node_open(&(struct setup){ .tx_flags = FI_MATCH_COMPLETE });
	const fi_addr_t self = insert_rank(&node, 0);

	exchange(&node, self);
	OK(fi_send(node.ep, NULL, 0, NULL, self, &node));
	EXPECT_QUIET(&node);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
	EXPECT(&node, NULL, 0);
	EXPECT(&node, &node, 0);
	node_close(&node);
}

TEST(counters_count_each_operation_once)
{
	struct node node = team_open(2, &(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	static const size_t lens[] = { 0, 8, 8, 4096, 30000, MIB };
	uint8_t *buf = pattern(MIB, 0);
	struct fid_cntr *cntr;

	/* The counter is bound after fi_enable(), as OpenSHMEM does. */
	OK(fi_cntr_open(node.domain, &attr, &cntr, NULL));
	OK(fi_ep_bind(node.ep, &cntr->fid, rank ? FI_SEND : FI_RECV));
	for (size_t i = 0; i < COUNT(lens); i++) {
		if (!rank)
			OK(fi_recv(node.ep, buf, MIB, NULL, ANY, NULL));
		else if (i == 2)
			POST(&node, fi_inject(node.ep, buf, lens[i], 0));
		else
			POST(&node, fi_send(node.ep, buf, lens[i], NULL, 0, NULL));
		OK(fi_cntr_wait(cntr, i + 1, -1));
		EQUAL(fi_cntr_read(cntr), i + 1);
	}
	EQUAL(fi_cntr_wait(cntr, 100, 0), -FI_ETIMEDOUT);
	EQUAL(fi_cntr_wait(cntr, 100, 5), -FI_ETIMEDOUT);
	EQUAL(fi_cntr_readerr(cntr), 0);
	if (!rank) {
		OK(fi_recv(node.ep, buf, 1, NULL, ANY, buf));
		OK(fi_cancel(&node.ep->fid, buf));
		EQUAL(fi_cntr_readerr(cntr), 1);
	}
	OK(fi_cntr_set(cntr, 40));
	OK(fi_cntr_add(cntr, 2));
	OK(fi_cntr_seterr(cntr, 5));
	OK(fi_cntr_adderr(cntr, 2));
	EQUAL(fi_cntr_read(cntr), 42);
	EQUAL(fi_cntr_readerr(cntr), 7);

	barrier();
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(fi_close(&cntr->fid));
	node_close(&node);
	free(buf);
}

TEST(a_counter_error_is_not_slept_through)
{
	struct node node = node_open(NULL);
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_FD };
	struct fid_cntr *cntr;
	struct fid *fid;

	OK(fi_cntr_open(node.domain, &attr, &cntr, NULL));
	fid = &cntr->fid;
	OK(fi_cntr_adderr(cntr, 1));
	EQUAL(fi_cntr_read(cntr), 0);
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);
	OK(fi_trywait(node.fabric, &fid, 1));

	EQUAL(fi_cntr_wait(cntr, 1, 0), -FI_EAVAIL);
	OK(fi_cntr_adderr(cntr, 1));
	EQUAL(fi_cntr_wait(cntr, 1, -1), -FI_EAVAIL);
	EQUAL(fi_cntr_wait(cntr, 1, 0), -FI_ETIMEDOUT);
	OK(fi_close(fid));
	node_close(&node);
}
