/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: how connections, and attempts at them, end. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/system.h"

static const char *const endings[] = { "shutdown", "close", "death", NULL };

static void hang_up(struct end *end)
{
	if (variant_has("death")) {
		meet(0);
		perish();
	}
	if (variant_has("shutdown")) {
		OK(fi_trecv(end->node.ep, NULL, 0, NULL, ANY, 0, 0, end));
		OK(fi_shutdown(end->node.ep, 0));
		EXPECT(&end->node, end, FI_ECANCELED);
		EXPECT_EVENT(end, FI_SHUTDOWN, &end->node.ep->fid);
		OK(fi_shutdown(end->node.ep, 0));
		CHECK(has_no_event(end));
		meet(0);
	}
	end_close(end);
}

TEST_EACH(the_end_of_a_connection_is_told_after_its_messages, endings)
{
	enum { MESSAGES = 100, LEN = 1000 };
	uint8_t *buf = pattern(LEN, 0);
	struct end end;

	team(2);
	end = end_join(NULL);
	if (!rank)
		OK(fi_trecv(end.node.ep, NULL, 0, NULL, ANY, MESSAGES, 0, &end));
	barrier();
	for (uint64_t tag = 0; rank && tag < MESSAGES; tag++) {
		fill(buf, LEN, tag);
		POST(&end.node, fi_tinject(end.node.ep, buf, LEN, ANY, tag));
	}
	free(buf);
	if (rank) {
		hang_up(&end);
		return;
	}
	if (variant_has("death")) {
		await_arrival(&end.node, ANY, MESSAGES - 1);
		meet(1);
		team_reap(1);
	}
	EXPECT_EVENT(&end, FI_SHUTDOWN, &end.node.ep->fid);
	EXPECT(&end.node, &end, FI_ECANCELED);
	for (uint64_t tag = 0; tag < MESSAGES; tag++)
		recv_pattern(&end.node, ANY, LEN, tag);
	OK(fi_trecv(end.node.ep, NULL, 0, NULL, ANY, 0, 0, &end));
	EXPECT(&end.node, &end, FI_ECANCELED);
	EQUAL(fi_inject(end.node.ep, NULL, 0, ANY), -FI_ENOTCONN);
	CHECK(has_no_event(&end));
	if (variant_has("shutdown"))
		meet(1);
	end_close(&end);
}

static const char *const postings[] = { "before", "after", NULL };

/* A program that stops at the first error would otherwise miss them. */
SHM_TEST_EACH(receives_are_cancelled_after_what_has_arrived_on_other_connections, postings)
{
	enum { OTHERS = 3, MESSAGES = 100 };
	struct fid_ep *others[OTHERS];
	struct end end;

	team(2);
	end = end_join(NULL);
	for (int i = 0; i < OTHERS; i++)
		others[i] = rank ? end_connect(&end, 0) : end_accept(&end);
	if (rank) {
		if (variant_has("before"))
			OK(fi_trecv(end.node.ep, NULL, 0, NULL, ANY, 0, 0, &end));
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			OK(fi_trecv(others[i % OTHERS], NULL, 0, NULL, ANY, 0, 0, others));
		meet(0);
		EXPECT_EVENT(&end, FI_SHUTDOWN, &end.node.ep->fid);
		if (variant_has("after"))
			OK(fi_trecv(end.node.ep, NULL, 0, NULL, ANY, 0, 0, &end));
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			EXPECT(&end.node, others, 0);
		EXPECT(&end.node, &end, FI_ECANCELED);
	} else {
		meet(1);
		team_stop(1);
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			OK(fi_tinject(others[i % OTHERS], NULL, 0, ANY, 0));
		OK(fi_shutdown(end.node.ep, 0));
		team_resume(1);
	}
	barrier();
	for (int i = 0; i < OTHERS; i++)
		OK(fi_close(&others[i]->fid));
	end_close(&end);
}

SHM_TEST(receives_are_cancelled_after_those_that_the_last_message_triggers)
{
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold.threshold = 1 };
	struct fid_cntr *cntr;
	struct fid_ep *first;
	struct end end;

	team(2);
	end = end_join(&(struct setup){ .caps = FI_TAGGED | FI_TRIGGER });
	context.trigger.threshold.cntr = cntr = cntr_open(&end.node);
	first = rank ? end_connect(&end, 0) : end_accept(&end);
	if (rank) {
		OK(fi_ep_bind(first, &cntr->fid, FI_RECV));
		OK(fi_trecv(first, NULL, 0, NULL, ANY, 0, 0, first));
		OK(fi_trecv(first, NULL, 0, NULL, ANY, 0, 0, &end));
		OK(trecv_flags(&end.node, NULL, 0, ANY, 0, &context, FI_TRIGGER));
		meet(0);
		EXPECT_EVENT(&end, FI_SHUTDOWN, &first->fid);
		EXPECT(&end.node, first, 0);
		EXPECT(&end.node, &context, 0);
		EXPECT(&end.node, &end, FI_ECANCELED);
	} else {
		meet(1);
		team_stop(1);
		OK(fi_tinject(end.node.ep, NULL, 0, ANY, 0));
		OK(fi_tinject(first, NULL, 0, ANY, 0));
		OK(fi_shutdown(first, 0));
		team_resume(1);
	}
	barrier();
	OK(fi_close(&first->fid));
	OK(fi_close(&end.node.ep->fid));
	end.node.ep = NULL;
	OK(fi_close(&cntr->fid));
	end_close(&end);
}

TEST(a_shutdown_fails_the_sends_that_wait_for_a_receive)
{
	uint8_t *buf = pattern(MIB, 0);
	struct end end;

	team(2);
	end = end_join(NULL);
	OK(fi_tsend(end.node.ep, buf, MIB, NULL, ANY, 0, buf));
	await_arrival(&end.node, ANY, 0);
	barrier();
	if (rank)
		OK(fi_shutdown(end.node.ep, 0));
	EXPECT(&end.node, buf, rank ? FI_ECANCELED : FI_ESHUTDOWN);
	EXPECT_EVENT(&end, FI_SHUTDOWN, &end.node.ep->fid);
	barrier();
	end_close(&end);
	free(buf);
}

TEST(a_shutdown_fails_a_tagged_atomic_that_waits_for_a_receive)
{
	uint64_t operand = 1;
	const struct fi_msg_atomic msg = { .msg_iov = &(struct fi_ioc){ &operand, 1 },
					   .iov_count = 1,
					   .rma_iov = &(struct fi_rma_ioc){ .count = 1 },
					   .rma_iov_count = 1,
					   .datatype = FI_UINT64,
					   .op = FI_SUM,
					   .context = &operand };
	struct end end;

	team(2);
	end = end_join(&(struct setup){ .caps = FI_TAGGED | FI_ATOMIC });
	POST(&end.node, fi_atomicmsg(end.node.ep, &msg, FI_TAGGED));
	await_arrival(&end.node, ANY, 0);
	barrier();
	if (rank)
		OK(fi_shutdown(end.node.ep, 0));
	EXPECT(&end.node, &operand, rank ? FI_ECANCELED : FI_ESHUTDOWN);
	EXPECT_EVENT(&end, FI_SHUTDOWN, &end.node.ep->fid);
	barrier();
	end_close(&end);
}

static const char *const quitters[] = { "death", "close", "shutdown", NULL };

TEST_EACH(a_caller_that_goes_before_it_is_accepted_fails_the_accept, quitters)
{
	struct end end;

	team(2);
	end = end_open(NULL);
	if (!rank)
		end_listen(&end);
	barrier();
	if (rank) {
		end.node.ep = end_add_ep(&end, NULL);
		OK(fi_connect(end.node.ep, board->names[0], NULL, 0));
		meet(0);
		if (variant_has("death"))
			perish();
		OK(variant_has("close") ? fi_close(&end.node.ep->fid) :
					  fi_shutdown(end.node.ep, 0));
		if (variant_has("close"))
			end.node.ep = NULL;
		meet(0);
	} else {
		end.node.ep = end_add_ep(&end, EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid).info);
		meet(1);
		(variant_has("death") ? team_reap : meet)(1);
		OK(fi_accept(end.node.ep, NULL, 0));
		EQUAL(next_failure(&end, end.node.ep).err, FI_ECONNREFUSED);
	}
	CHECK(has_no_event(&end));
	if (!variant_has("death"))
		barrier();
	end_close(&end);
}

TEST(a_listener_that_dies_with_a_request_fails_its_caller)
{
	struct end end;
	int error;

	team(2);
	end = end_open(NULL);
	if (rank)
		end_listen(&end);
	barrier();
	if (rank) {
		EXPECT_EVENT(&end, FI_CONNREQ, &end.pep->fid);
		perish();
	}
	end.node.ep = end_add_ep(&end, NULL);
	OK(fi_connect(end.node.ep, board->names[1], NULL, 0));
	error = next_failure(&end, end.node.ep).err;
	CHECK(error == FI_ECONNRESET || error == FI_ECONNREFUSED);
	team_reap(1);
	end_close(&end);
}

TEST(closing_takes_back_the_events_that_were_not_read)
{
	struct end server = end_open(NULL), client = end_open(NULL);
	struct fi_eq_cm_entry entry;
	uint32_t type;

	end_listen(&server);
	client.node.ep = end_add_ep(&client, NULL);
	OK(fi_connect(client.node.ep, board->names[0], "data", 4));
	EQUAL(fi_eq_sread(server.eq, &type, &entry, sizeof(entry), PATIENCE_MS, FI_PEEK),
	      sizeof(entry));
	EQUAL(fi_eq_read(server.eq, &type, &entry, sizeof(entry) - 1, 0), -FI_ETOOSMALL);
	OK(fi_close(&server.pep->fid));
	server.pep = NULL;
	CHECK(has_no_event(&server));

	EQUAL(fi_eq_sread(client.eq, &type, &entry, sizeof(entry), PATIENCE_MS, 0), -FI_EAVAIL);
	OK(fi_close(&client.node.ep->fid));
	client.node.ep = NULL;
	CHECK(has_no_event(&client));
	end_close(&client);
	end_close(&server);
}

static void cycle(struct end *end, int count)
{
	for (int i = 0; i < count; i++) {
		end->node.ep = rank ? end_connect(end, 0) : end_accept(end);
		if (rank) {
			OK(fi_trecv(end->node.ep, NULL, 0, NULL, ANY, 0, 0, end));
			sleep_in_sread(&end->node, end);
		} else {
			OK(fi_tinject(end->node.ep, NULL, 0, ANY, 0));
			EXPECT_EVENT(end, FI_SHUTDOWN, &end->node.ep->fid);
		}
		OK(fi_close(&end->node.ep->fid));
		end->node.ep = NULL;
		/* The next request must not come before the end of this one is seen. */
		barrier();
	}
}

TEST(ten_thousand_connections_leak_nothing)
{
	size_t fds, mappings, heap;
	struct end end;

	team(2);
	end = end_open(NULL);
	if (!rank)
		end_listen(&end);
	/* A queue opens two descriptors when it is first slept on, which any cycle may be. */
	OK(fi_control(&end.node.cq->fid, FI_GETWAIT, &(int){ 0 }));
	barrier();
	cycle(&end, 100);
	fds = count_descriptors();
	mappings = count_mappings();
	heap = heap_bytes();
	cycle(&end, SCALED_DOWN || default_key ? 200 : 10000);
	SETTLES(count_descriptors, fds);
	if (!SANITIZED) {
		SETTLES(count_mappings, mappings + 4);
		/* The least that a connection could leak is 32 bytes. */
		SETTLES(heap_bytes, heap + 100 * KIB);
	}
	barrier();
	end_close(&end);
}
