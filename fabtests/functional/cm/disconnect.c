/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: how connections, and attempts at them, end. */
#include <rdma/fi_atomic.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/system.h"

static const char *const endings[] = { "shutdown", "close", "death", NULL };

static void disconnect(struct cm_node *cm)
{
	if (variant_has("death")) {
		meet(0);
		perish();
	}
	if (variant_has("shutdown")) {
		OK(fi_trecv(cm->node.ep, NULL, 0, NULL, ANY, 0, 0, cm));
		OK(fi_shutdown(cm->node.ep, 0));
		EXPECT(&cm->node, cm, FI_ECANCELED);
		EXPECT_EVENT(cm, FI_SHUTDOWN, &cm->node.ep->fid);
		OK(fi_shutdown(cm->node.ep, 0));
		CHECK(has_no_event(cm));
		meet(0);
	}
	cm_close(cm);
}

TEST_EACH(the_end_of_a_connection_is_reported_after_its_messages, endings)
{
	enum { MESSAGES = 100, LEN = 1000 };
	uint8_t *buf = pattern(LEN, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(NULL);
	if (!rank)
		OK(fi_trecv(cm.node.ep, NULL, 0, NULL, ANY, MESSAGES, 0, &cm));
	barrier();
	for (uint64_t tag = 0; rank && tag < MESSAGES; tag++) {
		fill(buf, LEN, tag);
		POST(&cm.node, fi_tinject(cm.node.ep, buf, LEN, ANY, tag));
	}
	free(buf);
	if (rank) {
		disconnect(&cm);
		return;
	}
	if (variant_has("death")) {
		await_arrival(&cm.node, ANY, MESSAGES - 1);
		meet(1);
		team_reap(1);
	}
	EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
	EXPECT(&cm.node, &cm, FI_ECANCELED);
	for (uint64_t tag = 0; tag < MESSAGES; tag++)
		recv_pattern(&cm.node, ANY, LEN, tag);
	OK(fi_trecv(cm.node.ep, NULL, 0, NULL, ANY, 0, 0, &cm));
	EXPECT(&cm.node, &cm, FI_ECANCELED);
	EQUAL(fi_inject(cm.node.ep, NULL, 0, ANY), -FI_ENOTCONN);
	CHECK(has_no_event(&cm));
	if (variant_has("shutdown"))
		meet(1);
	cm_close(&cm);
}

static const char *const postings[] = { "before", "after", NULL };

/* A program that stops at the first error would otherwise miss the messages that have arrived. */
SHM_TEST_EACH(receives_are_cancelled_after_what_has_arrived_on_other_connections, postings)
{
	enum { OTHERS = 3, MESSAGES = 100 };
	struct fid_ep *others[OTHERS];
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(NULL);
	for (int i = 0; i < OTHERS; i++)
		others[i] = rank ? cm_connect(&cm, 0) : cm_accept(&cm);
	if (rank) {
		if (variant_has("before"))
			OK(fi_trecv(cm.node.ep, NULL, 0, NULL, ANY, 0, 0, &cm));
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			OK(fi_trecv(others[i % OTHERS], NULL, 0, NULL, ANY, 0, 0, others));
		meet(0);
		EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
		if (variant_has("after"))
			OK(fi_trecv(cm.node.ep, NULL, 0, NULL, ANY, 0, 0, &cm));
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			EXPECT(&cm.node, others, 0);
		EXPECT(&cm.node, &cm, FI_ECANCELED);
	} else {
		meet(1);
		team_stop(1);
		for (int i = 0; i < OTHERS * MESSAGES; i++)
			OK(fi_tinject(others[i % OTHERS], NULL, 0, ANY, 0));
		OK(fi_shutdown(cm.node.ep, 0));
		team_resume(1);
	}
	barrier();
	for (int i = 0; i < OTHERS; i++)
		OK(fi_close(&others[i]->fid));
	cm_close(&cm);
}

SHM_TEST(receives_are_cancelled_after_those_that_the_last_message_triggers)
{
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold.threshold = 1 };
	struct fid_cntr *cntr;
	struct fid_ep *first;
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&(struct setup){ .caps = FI_TAGGED | FI_TRIGGER });
	context.trigger.threshold.cntr = cntr = cntr_open(&cm.node);
	first = rank ? cm_connect(&cm, 0) : cm_accept(&cm);
	if (rank) {
		OK(fi_ep_bind(first, &cntr->fid, FI_RECV));
		OK(fi_trecv(first, NULL, 0, NULL, ANY, 0, 0, first));
		OK(fi_trecv(first, NULL, 0, NULL, ANY, 0, 0, &cm));
		OK(trecv_flags(&cm.node, NULL, 0, ANY, 0, &context, FI_TRIGGER));
		meet(0);
		EXPECT_EVENT(&cm, FI_SHUTDOWN, &first->fid);
		EXPECT(&cm.node, first, 0);
		EXPECT(&cm.node, &context, 0);
		EXPECT(&cm.node, &cm, FI_ECANCELED);
	} else {
		meet(1);
		team_stop(1);
		OK(fi_tinject(cm.node.ep, NULL, 0, ANY, 0));
		OK(fi_tinject(first, NULL, 0, ANY, 0));
		OK(fi_shutdown(first, 0));
		team_resume(1);
	}
	barrier();
	OK(fi_close(&first->fid));
	OK(fi_close(&cm.node.ep->fid));
	cm.node.ep = NULL;
	OK(fi_close(&cntr->fid));
	cm_close(&cm);
}

TEST(a_shutdown_fails_the_sends_that_wait_for_a_receive)
{
	uint8_t *buf = pattern(MIB, 0);
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(NULL);
	OK(fi_tsend(cm.node.ep, buf, MIB, NULL, ANY, 0, buf));
	await_arrival(&cm.node, ANY, 0);
	barrier();
	if (rank)
		OK(fi_shutdown(cm.node.ep, 0));
	EXPECT(&cm.node, buf, rank ? FI_ECANCELED : FI_ESHUTDOWN);
	EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
	barrier();
	cm_close(&cm);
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
	struct cm_node cm;

	team(2);
	cm = cm_connect_pair(&(struct setup){ .caps = FI_TAGGED | FI_ATOMIC });
	POST(&cm.node, fi_atomicmsg(cm.node.ep, &msg, FI_TAGGED));
	await_arrival(&cm.node, ANY, 0);
	barrier();
	if (rank)
		OK(fi_shutdown(cm.node.ep, 0));
	EXPECT(&cm.node, &operand, rank ? FI_ECANCELED : FI_ESHUTDOWN);
	EXPECT_EVENT(&cm, FI_SHUTDOWN, &cm.node.ep->fid);
	barrier();
	cm_close(&cm);
}

static const char *const client_endings[] = { "death", "close", "shutdown", NULL };

TEST_EACH(a_client_that_goes_before_it_is_accepted_fails_the_accept, client_endings)
{
	struct cm_node cm;

	team(2);
	cm = cm_open(NULL);
	if (!rank)
		cm_listen(&cm);
	barrier();
	if (rank) {
		cm.node.ep = cm_add_ep(&cm, NULL);
		OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
		meet(0);
		if (variant_has("death"))
			perish();
		OK(variant_has("close") ? fi_close(&cm.node.ep->fid) : fi_shutdown(cm.node.ep, 0));
		if (variant_has("close"))
			cm.node.ep = NULL;
		meet(0);
	} else {
		cm.node.ep = cm_add_ep(&cm, EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info);
		meet(1);
		(variant_has("death") ? team_reap : meet)(1);
		OK(fi_accept(cm.node.ep, NULL, 0));
		EQUAL(next_eq_error(&cm, cm.node.ep).err, FI_ECONNREFUSED);
	}
	CHECK(has_no_event(&cm));
	if (!variant_has("death"))
		barrier();
	cm_close(&cm);
}

TEST(a_listener_that_dies_with_a_request_fails_its_client)
{
	struct cm_node cm;
	int error;

	team(2);
	cm = cm_open(NULL);
	if (rank)
		cm_listen(&cm);
	barrier();
	if (rank) {
		EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid);
		perish();
	}
	cm.node.ep = cm_add_ep(&cm, NULL);
	OK(fi_connect(cm.node.ep, board->names[1], NULL, 0));
	error = next_eq_error(&cm, cm.node.ep).err;
	CHECK(error == FI_ECONNRESET || error == FI_ECONNREFUSED);
	team_reap(1);
	cm_close(&cm);
}

TEST(closing_takes_back_the_events_that_were_not_read)
{
	struct cm_node server = cm_open(NULL), client = cm_open(NULL);
	struct fi_eq_cm_entry entry;
	uint32_t type;

	cm_listen(&server);
	client.node.ep = cm_add_ep(&client, NULL);
	OK(fi_connect(client.node.ep, board->names[0], "data", 4));
	EQUAL(fi_eq_sread(server.eq, &type, &entry, sizeof(entry), WAIT_LIMIT_MS, FI_PEEK),
	      sizeof(entry));
	EQUAL(fi_eq_read(server.eq, &type, &entry, sizeof(entry) - 1, 0), -FI_ETOOSMALL);
	OK(fi_close(&server.pep->fid));
	server.pep = NULL;
	CHECK(has_no_event(&server));

	EQUAL(fi_eq_sread(client.eq, &type, &entry, sizeof(entry), WAIT_LIMIT_MS, 0), -FI_EAVAIL);
	OK(fi_close(&client.node.ep->fid));
	client.node.ep = NULL;
	CHECK(has_no_event(&client));
	cm_close(&client);
	cm_close(&server);
}

static void cycle(struct cm_node *cm, int count)
{
	for (int i = 0; i < count; i++) {
		cm->node.ep = rank ? cm_connect(cm, 0) : cm_accept(cm);
		if (rank) {
			OK(fi_trecv(cm->node.ep, NULL, 0, NULL, ANY, 0, 0, cm));
			sleep_in_sread(&cm->node, cm);
		} else {
			OK(fi_tinject(cm->node.ep, NULL, 0, ANY, 0));
			EXPECT_EVENT(cm, FI_SHUTDOWN, &cm->node.ep->fid);
		}
		OK(fi_close(&cm->node.ep->fid));
		cm->node.ep = NULL;
		/*
		 * The next connection request must not arrive before rank 0 has seen this
		 * connection's FI_SHUTDOWN.
		 */
		barrier();
	}
}

TEST(ten_thousand_connections_leak_nothing)
{
	size_t fds, mappings, heap;
	struct cm_node cm;

	team(2);
	cm = cm_open(NULL);
	if (!rank)
		cm_listen(&cm);
	/*
	 * A queue opens two descriptors when it is first slept on. Make that happen before they are
	 * counted.
	 */
	OK(fi_control(&cm.node.cq->fid, FI_GETWAIT, &(int){ 0 }));
	barrier();
	cycle(&cm, 100);
	fds = count_descriptors();
	mappings = count_mappings();
	heap = heap_bytes();
	cycle(&cm, SCALED_DOWN || default_key ? 200 : 10000);
	AWAIT_AT_MOST(count_descriptors, fds);
	if (!SANITIZED) {
		AWAIT_AT_MOST(count_mappings, mappings + 4);
		/*
		 * A leak would be at least 32 bytes for each connection, which is over this
		 * allowance.
		 */
		AWAIT_AT_MOST(heap_bytes, heap + 100 * KIB);
	}
	barrier();
	cm_close(&cm);
}
