/* SPDX-License-Identifier: BSD-2-Clause */
/* Triggered operations and deferred work. */
#include <pthread.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/system.h"

static struct fi_triggered_context when(struct fid_cntr *cntr, size_t threshold)
{
	return (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
					      .trigger.threshold = { cntr, threshold } };
}

static int control(const struct node *node, int command, void *arg)
{
	return fi_control(&node->domain->fid, command, arg);
}

static struct node open_alone(void)
{
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	const struct node node = node_open(&setup);

	EQUAL(insert_rank(&node, 0), 0);
	return node;
}

struct addition {
	struct fi_deferred_work work;
	struct fi_op_cntr op;
};

static int queue_add(const struct node *node, struct addition *addition,
		     struct fid_cntr *trigger_cntr, uint64_t threshold, struct fid_cntr *cntr)
{
	*addition = (struct addition){ { .threshold = threshold,
					 .triggering_cntr = trigger_cntr,
					 .op_type = FI_OP_CNTR_ADD,
					 .op.cntr = &addition->op },
				       { cntr, 1 } };
	return control(node, FI_QUEUE_WORK, &addition->work);
}

TEST(triggers_fire_by_threshold_and_then_in_the_order_posted)
{
	enum { SENDS = 3000 };
	static struct fi_triggered_context contexts[SENDS];
	struct node node = open_alone();
	struct fid_cntr *cntr = cntr_open(&node);
	uint64_t seed = 1, last = 0;

	for (size_t i = 0; i < SENDS; i++) {
		const size_t threshold = 1 + next_random(&seed) % 50;

		contexts[i] = when(cntr, threshold);
		OK(tsend_flags(&node, NULL, 0, 0, threshold * SENDS + i, &contexts[i], FI_TRIGGER));
	}
	OK(fi_cntr_adderr(cntr, 100));
	EXPECT_QUIET(&node);
	EQUAL(fi_close(&cntr->fid), -FI_EBUSY);
	OK(fi_cntr_add(cntr, 50));
	for (size_t i = 0; i < SENDS; i++)
		CHECK(next_completion(&node).entry.flags & FI_SEND);
	for (size_t i = 0; i < SENDS; i++) {
		uint64_t tag;

		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
		tag = EXPECT(&node, NULL, 0).entry.tag;
		CHECK(tag > last);
		last = tag;
	}
	OK(fi_close(&cntr->fid));
	node_close(&node);
}

TEST_IN_EVERY_MODE(a_chain_of_triggers_runs_while_the_application_is_away)
{
	struct side side = side_open(2 * MIB, &(struct setup){ .progress = FI_PROGRESS_AUTO });
	const struct node *node = &side.node;
	struct fid_cntr *cntr = cntr_open(node);
	struct fi_triggered_context contexts[] = { when(cntr, 1), when(cntr, 2), when(cntr, 3) };
	struct fid_mr *mr = mr_open(node, &(struct iovec){ side.shared.bytes, 8 }, 1, REMOTE, cntr);
	const struct remote trigger_mem = exchange_keys(node, mr);

	if (rank) {
		OK(fi_ep_bind(node->ep, &cntr->fid, FI_READ | FI_WRITE));
		OK(read_flags(&side, 0, MIB, side.peer, &contexts[0], FI_TRIGGER));
		OK(write_flags(&side, 0, MIB, remote_offset(side.peer, MIB), &contexts[1],
			       FI_TRIGGER));
		OK(tsend_flags(node, NULL, 0, 0, 1, &contexts[2], FI_TRIGGER));
	}
	meet(!rank);
	if (!rank) {
		fill(side.shared.bytes, MIB, 6);
		POST(node, fi_inject_write(node->ep, "", 1, 1, trigger_mem.addr, trigger_mem.key));
		OK(trecv_flags(node, NULL, 0, 1, 1, NULL, 0));
		EXPECT(node, NULL, 0);
		CHECK(has_pattern(side.shared.bytes + MIB, MIB, 6));
	}
	meet(!rank);
	for (size_t i = 0; rank && i < COUNT(contexts); i++)
		EXPECT(node, &contexts[i], 0);

	OK(fi_close(&mr->fid));
	release_key(node, trigger_mem);
	side_close_with(&side, (struct fid_cntr *[]){ cntr, NULL });
}

TEST(a_default_trigger_flag_defers_the_plain_calls)
{
	struct side side = side_open(KIB, NULL);
	const struct node *node = &side.node;
	struct fid_cntr *cntr = cntr_open(node);
	struct fi_triggered_context contexts[] = { when(cntr, 1), when(cntr, 2), when(cntr, 3),
						   when(cntr, 4) };
	uint64_t flags[] = { FI_TRANSMIT | FI_TRIGGER, FI_RECV | FI_TRIGGER };
	uint64_t word = 0, got = 0;

	exchange(node, side.other);
	POST(node, write_flags(&side, 0, 8, side.peer, NULL, 0));
	EXPECT(node, NULL, 0);
	for (size_t i = 0; i < COUNT(flags); i++)
		OK(fi_control(&node->ep->fid, FI_SETOPSFLAG, &flags[i]));
	OK(fi_write(node->ep, &word, 8, NULL, side.other, 0, side.peer.key, &contexts[0]));
	OK(fi_atomic(node->ep, &word, 1, NULL, side.other, 0, side.peer.key, FI_UINT64, FI_SUM,
		     &contexts[1]));
	OK(fi_send(node->ep, &word, 8, NULL, side.other, &contexts[2]));
	OK(fi_recv(node->ep, &got, 8, NULL, ANY, &contexts[3]));
	word = 21;
	for (size_t i = 0; i < COUNT(contexts); i++) {
		EXPECT_QUIET(node);
		OK(fi_cntr_add(cntr, 1));
		EXPECT(node, &contexts[i], 0);
	}
	word = 42;
	CHECK(got == 21 && !memcmp(side.shared.bytes, &word, sizeof(word)));
	side_close_with(&side, (struct fid_cntr *[]){ cntr, NULL });
}

TEST(a_trigger_can_be_cancelled_and_dies_with_its_endpoint)
{
	struct node node = open_alone();
	struct node other = node_open(NULL);
	struct fid_cntr *cntr = cntr_open(&node), *foreign = cntr_open(&other);
	struct fi_triggered_context contexts[] = { when(cntr, 1), when(cntr, 1), when(foreign, 1) };

	EQUAL(tsend_flags(&node, NULL, 0, 0, 1, NULL, FI_TRIGGER), -FI_EINVAL);
	EQUAL(tsend_flags(&node, NULL, 0, 0, 1, &contexts[2], FI_TRIGGER), -FI_EINVAL);
	EQUAL(tsend_flags(&node, NULL, 0, 5, 1, &contexts[0], FI_TRIGGER), -FI_EINVAL);
	EQUAL(tsend_flags(&node, NULL, 0, 0, 1, &contexts[0], FI_TRIGGER | FI_INJECT),
	      -FI_EBADFLAGS);
	OK(tsend_flags(&node, NULL, 0, 0, 1, &contexts[0], FI_TRIGGER));
	OK(trecv_flags(&node, NULL, 0, 0, 1, &contexts[1], FI_TRIGGER));
	for (int i = 0; i < 2; i++) {
		OK(fi_cancel(&node.ep->fid, &contexts[i]));
		CHECK(EXPECT(&node, &contexts[i], FI_ECANCELED).entry.flags &
		      (i ? FI_RECV : FI_SEND));
	}
	OK(tsend_flags(&node, NULL, 0, 0, 1, &contexts[0], FI_TRIGGER));
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(fi_cntr_add(cntr, 1));
	EXPECT_QUIET(&node);
	OK(fi_close(&cntr->fid));
	OK(fi_close(&foreign->fid));
	node_close(&other);
	node_close(&node);
}

/* Each operation waits for the one before, on one counter. Only the last asks for a completion. */
TEST_IN_EVERY_MODE(every_kind_of_deferred_work_runs_in_its_turn)
{
	struct side side = side_open(KIB, NULL);
	const struct node *node = &side.node;
	struct fid_cntr *cntr = cntr_open(node), *bound = cntr_open(node);
	uint64_t *own = (void *)side.own.bytes;
	void *desc = side.own.desc;
	const struct iovec iov[] = { { own, 8 }, { own + 1, 8 }, { own + 2, 8 }, { own + 3, 8 } };
	struct fi_ioc ioc[] = { { own, 1 }, { own + 4, 1 }, { own + 5, 1 }, { own + 6, 1 } };
	const struct fi_rma_iov to = { side.peer.addr, 8, side.peer.key };
	const struct fi_rma_ioc at = { side.peer.addr, 1, side.peer.key };
	const struct fi_msg_atomic sum = { ioc, &desc,	   1,	   side.other, &at,
					   1,	FI_UINT64, FI_SUM, NULL,       0 };
	struct fi_op_compare_atomic compare = {
		node->ep, sum, { &ioc[3], &desc, 1 }, { &ioc[2], &desc, 1 }, 0
	};
	struct fi_deferred_work works[] = {
		{ .op_type = FI_OP_SEND,
		  .op.msg = &(struct fi_op_msg){ node->ep,
						 { iov, &desc, 1, side.other, NULL, 0 },
						 0 } },
		{ .op_type = FI_OP_RECV,
		  .op.msg =
			  &(struct fi_op_msg){ node->ep, { iov + 1, &desc, 1, ANY, NULL, 0 }, 0 } },
		{ .op_type = FI_OP_TSEND,
		  .op.tagged =
			  &(struct fi_op_tagged){
				  node->ep, { iov + 1, &desc, 1, side.other, 3, 0, NULL, 0 }, 0 } },
		{ .op_type = FI_OP_TRECV,
		  .op.tagged = &(struct fi_op_tagged){ node->ep,
						       { iov + 2, &desc, 1, ANY, 3, 0, NULL, 0 },
						       0 } },
		{ .op_type = FI_OP_WRITE,
		  .op.rma = &(struct fi_op_rma){ node->ep,
						 { iov + 2, &desc, 1, side.other, &to, 1, NULL, 0 },
						 0 } },
		{ .op_type = FI_OP_ATOMIC,
		  .op.atomic = &(struct fi_op_atomic){ node->ep, sum, 0 } },
		{ .op_type = FI_OP_FETCH_ATOMIC,
		  .op.fetch_atomic =
			  &(struct fi_op_fetch_atomic){ node->ep, sum, { &ioc[1], &desc, 1 }, 0 } },
		{ .op_type = FI_OP_COMPARE_ATOMIC, .op.compare_atomic = &compare },
		{ .op_type = FI_OP_READ,
		  .op.rma = &(struct fi_op_rma){ node->ep,
						 { iov + 3, &desc, 1, side.other, &to, 1, own, 0 },
						 FI_COMPLETION } },
	};
	struct fi_deferred_work end = { .threshold = COUNT(works) + 1,
					.triggering_cntr = cntr,
					.op_type = FI_OP_CNTR_SET,
					.op.cntr = &(struct fi_op_cntr){ cntr, 1000 } };

	compare.msg.op = FI_CSWAP;
	OK(fi_ep_bind(node->ep, &bound->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
	OK(control(node, FI_QUEUE_WORK, &end));
	for (size_t i = COUNT(works); i--;) {
		works[i].threshold = i + 1;
		works[i].triggering_cntr = works[i].completion_cntr = cntr;
		OK(control(node, FI_QUEUE_WORK, &works[i]));
	}
	own[0] = 7;
	own[5] = 21;
	OK(fi_cntr_add(cntr, 1));
	OK(fi_cntr_wait(cntr, 1000, WAIT_LIMIT_MS));
	EXPECT(node, own, 0);
	CHECK(!try_completion(node, &(struct completion){ 0 }));
	EQUAL(fi_cntr_read(bound), 1);
	CHECK(own[1] == 7 && own[2] == 7 && own[4] == 14 && own[6] == 21 && own[3] == 7);
	side_close_with(&side, (struct fid_cntr *[]){ cntr, bound, NULL });
}

TEST(deferred_work_counts_errors_and_reports_its_own)
{
	struct node node = open_alone();
	struct fid_cntr *trigger_cntr = cntr_open(&node), *done = cntr_open(&node),
			*after = cntr_open(&node);
	const struct fi_rma_iov nowhere = { 0, 0, 1 };
	struct fi_op_rma write = { node.ep,
				   { .rma_iov = &nowhere, .rma_iov_count = 1, .context = &node },
				   0 };
	struct fi_deferred_work work = { .threshold = 2,
					 .triggering_cntr = trigger_cntr,
					 .completion_cntr = done,
					 .op_type = FI_OP_WRITE,
					 .op.rma = &write };
	struct addition addition;

	OK(control(&node, FI_QUEUE_WORK, &work));
	OK(queue_add(&node, &addition, done, 1, after));
	EQUAL(fi_close(&after->fid), -FI_EBUSY);
	OK(fi_cntr_add(trigger_cntr, 1));
	OK(fi_cntr_adderr(trigger_cntr, 1));
	OK(fi_cntr_wait(after, 1, WAIT_LIMIT_MS));
	CHECK(fi_cntr_readerr(done) == 1 && !fi_cntr_read(done));
	EXPECT_REMOTE_ERROR(&node, &node, FI_ENOKEY, "no region");

	addition.work.completion_cntr = done;
	EQUAL(control(&node, FI_QUEUE_WORK, &addition.work), -FI_EINVAL);
	work.op_type = FI_OP_CNTR_ADD + 1;
	EQUAL(control(&node, FI_QUEUE_WORK, &work), -FI_ENOSYS);
	OK(fi_close(&trigger_cntr->fid));
	OK(fi_close(&done->fid));
	OK(fi_close(&after->fid));
	node_close(&node);
}

TEST(deferred_work_can_be_cancelled_and_flushed)
{
	struct node node = open_alone();
	struct fid_cntr *sum = cntr_open(&node), *trigger_cntrs[4];
	struct addition additions[COUNT(trigger_cntrs)][3];

	for (size_t i = 0; i < COUNT(trigger_cntrs); i++) {
		trigger_cntrs[i] = cntr_open(&node);
		for (size_t j = 0; j < COUNT(*additions); j++)
			OK(queue_add(&node, &additions[i][j], trigger_cntrs[i], j + 1, sum));
	}
	OK(control(&node, FI_CANCEL_WORK, &additions[0][1].work));
	EQUAL(control(&node, FI_CANCEL_WORK, &additions[0][1].work), -FI_ENOENT);
	OK(control(&node, FI_FLUSH_WORK, trigger_cntrs[1]));
	OK(control(&node, FI_FLUSH_WORK, &additions[2][0].work));
	for (size_t i = 0; i < COUNT(trigger_cntrs); i++)
		OK(fi_cntr_set(trigger_cntrs[i], i == 3 ? 1 : 3));
	EQUAL(fi_cntr_read(sum), 3);
	EQUAL(control(&node, FI_CANCEL_WORK, &additions[0][0].work), -FI_ENOENT);
	OK(control(&node, FI_FLUSH_WORK, NULL));
	for (size_t i = 0; i < COUNT(trigger_cntrs); i++) {
		OK(fi_cntr_add(trigger_cntrs[i], 5));
		OK(fi_close(&trigger_cntrs[i]->fid));
	}
	EQUAL(fi_cntr_read(sum), 3);
	OK(fi_close(&sum->fid));
	node_close(&node);
}

TEST(a_long_chain_of_deferred_work_needs_no_deep_stack)
{
	const size_t count = SCALED_DOWN ? 20000 : 200000;
	struct addition *additions = calloc(count, sizeof(*additions));
	struct node node = open_alone();
	struct fid_cntr *cntr = cntr_open(&node);

	CHECK(additions);
	for (size_t i = count; i--;)
		OK(queue_add(&node, &additions[i], cntr, i, cntr));
	EQUAL(fi_cntr_read(cntr), count);
	OK(fi_close(&cntr->fid));
	free(additions);
	node_close(&node);
}

static void *count_up(void *cntr)
{
	while (!board->words[0])
		OK(fi_cntr_add(cntr, 1));
	return NULL;
}

TEST(work_can_be_queued_beside_the_data_calls_of_another_thread)
{
	static struct addition additions[3000];
	struct node node = open_alone();
	struct fid_cntr *trigger_cntr = cntr_open(&node), *sum = cntr_open(&node);
	pthread_t thread;

	OK(pthread_create(&thread, NULL, count_up, trigger_cntr));
	for (size_t i = 0; i < COUNT(additions); i++)
		OK(queue_add(&node, &additions[i], trigger_cntr, 200 * i, sum));
	board->words[0] = 1;
	OK(pthread_join(thread, NULL));
	OK(fi_cntr_add(trigger_cntr, 200 * COUNT(additions)));
	EQUAL(fi_cntr_read(sum), COUNT(additions));
	OK(fi_close(&trigger_cntr->fid));
	OK(fi_close(&sum->fid));
	node_close(&node);
}
