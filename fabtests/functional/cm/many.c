/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: a server with many connections, and what each costs. */
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_rma.h>

#include "common/cm.h"
#include "common/system.h"
#include "common/testbed.h"

#define CLIENTS_MAX 1500

static struct fid_ep *eps[CLIENTS_MAX];

/* Returns the type of the next event, or the negative error that it reports. */
static int next_event(const struct cm_node *cm, struct cm_event *event)
{
	uint32_t type = 0;
	const ssize_t len = fi_eq_sread(cm->eq, &type, event, sizeof(*event), WAIT_LIMIT_MS, 0);

	if (len == -FI_EAVAIL) {
		const struct fi_eq_err_entry error = next_eq_error(cm, NULL);

		event->fid = error.fid;
		return -error.err;
	}
	CHECK(len > 0);
	return (int)type;
}

/* A client's private data is its index in eps[], on both sides. */
static void call(const struct cm_node *cm, uint32_t index)
{
	eps[index] = cm_add_ep(cm, NULL);
	OK(fi_connect(eps[index], board->names[0], &index, sizeof(index)));
}

static void accept_event(const struct cm_node *cm, const struct cm_event *event)
{
	uint32_t index;

	memcpy(&index, event->data, sizeof(index));
	CHECK(index < CLIENTS_MAX && !eps[index]);
	eps[index] = cm_add_ep(cm, event->info);
	OK(fi_accept(eps[index], NULL, 0));
}

static void connect_all(const struct cm_node *cm, uint32_t count)
{
	struct cm_event event;

	for (uint32_t i = 0; rank && i < count; i++)
		call(cm, i);
	for (uint32_t connected = 0; connected < count;) {
		const int type = next_event(cm, &event);

		if (!rank && type == FI_CONNREQ) {
			accept_event(cm, &event);
		} else {
			EQUAL(type, FI_CONNECTED);
			connected++;
		}
	}
}

static void echo_on_each(const struct cm_node *cm, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		const struct node node = node_view(&cm->node, eps[i], cm->node.cq);

		(rank ? send_pattern : recv_pattern)(&node, ANY, 100, i);
		(rank ? recv_pattern : send_pattern)(&node, ANY, 100, i);
	}
}

static void close_all(struct cm_node *cm)
{
	barrier();
	for (size_t i = 0; i < CLIENTS_MAX; i++) {
		if (eps[i])
			OK(fi_close(&eps[i]->fid));
	}
	cm_close(cm);
}

static struct cm_node listen_on_rank_0(const char *placement, const struct setup *setup)
{
	struct cm_node cm;

	testbed_team(placement);
	cm = cm_open(setup);
	if (!rank)
		cm_listen(&cm);
	barrier();
	return cm;
}

static const char *const placements[] = { "00", "01", NULL };

/* There are more callers than the listener's backlog. */
TCP_NET_TEST_EACH(many_callers_at_once_take_one_descriptor_each, placements)
{
	const uint32_t count = SCALED_DOWN ? 200 : CLIENTS_MAX;
	struct cm_node cm;
	size_t before;

	require_descriptors(CLIENTS_MAX + 100);
	cm = listen_on_rank_0(variant, NULL);
	if (!rank && SCALED_DOWN)
		OK(fi_control(&cm.pep->fid, FI_BACKLOG, &(int){ 100 }));
	barrier();
	before = count_descriptors();
	connect_all(&cm, count);
	echo_on_each(&cm, count);
	AWAIT_AT_MOST(count_descriptors, before + count + 16);
	close_all(&cm);
}

/* Over udp each connection has a socket of its own, which is left to the service thread when idle.
 */
NET_TEST(connections_that_share_a_queue_work_after_being_idle)
{
	struct cm_node cm = listen_on_rank_0("01", NULL);

	connect_all(&cm, 12);
	for (int round = 0; round < 3; round++) {
		progress_for(&cm.node, 0.05);
		echo_on_each(&cm, 12);
	}
	close_all(&cm);
}

TCP_NET_TEST_EACH(a_connection_is_reported_before_its_clients_next_request, placements)
{
	struct cm_node cm = listen_on_rank_0(variant, NULL);
	struct cm_event event;

	for (uint32_t i = 0; i < (SCALED_DOWN ? 50 : 400); i++) {
		if (rank) {
			call(&cm, i);
		} else {
			EQUAL(next_event(&cm, &event), FI_CONNREQ);
			accept_event(&cm, &event);
		}
		EQUAL(next_event(&cm, &event), FI_CONNECTED);
	}
	close_all(&cm);
}

NET_TEST(a_write_with_fi_more_leaves_an_idle_connection)
{
	struct cm_node cm = listen_on_rank_0("01", &(struct setup){ .caps = FI_RMA });
	uint64_t word = (uint64_t)rank;
	const struct iovec local = { &word, sizeof(word) };
	const struct fi_rma_iov remote = { .len = sizeof(word), .key = 1 };
	const struct fi_msg_rma msg = { .msg_iov = &local,
					.iov_count = 1,
					.rma_iov = &remote,
					.rma_iov_count = 1,
					.context = &word };
	struct fid_mr *mr;

	OK(fi_mr_reg(cm.node.domain, &word, sizeof(word), FI_REMOTE_WRITE, 0, remote.key, 0, &mr,
		     NULL));
	connect_all(&cm, 8);
	progress_for(&cm.node, 0.2);
	if (rank) {
		OK(fi_writemsg(eps[3], &msg, FI_MORE | FI_COMPLETION | FI_DELIVERY_COMPLETE));
		EXPECT(&cm.node, &word, 0);
	}
	meet_with_progress(&cm.node, !rank);
	EQUAL(word, 1);
	OK(fi_close(&mr->fid));
	close_all(&cm);
}

TEST(closing_one_connection_leaves_the_others_of_its_queue_working)
{
	struct cm_node cm;

	team(2);
	cm = cm_open(NULL);
	if (!rank)
		cm_listen(&cm);
	barrier();
	connect_all(&cm, 3);
	for (uint32_t count = 3; count; count--) {
		echo_on_each(&cm, count);
		if (!rank)
			EXPECT_EVENT(&cm, FI_SHUTDOWN, &eps[count - 1]->fid);
		OK(fi_close(&eps[count - 1]->fid));
		eps[count - 1] = NULL;
	}
	close_all(&cm);
}

TCP_NET_TEST(one_open_port_is_enough_for_every_connection)
{
	struct cm_node cm;

	testbed_team("01");
	if (!rank) {
		setenv("FI_WEFT_PORT_RANGE", "7000-7000", 1);
		testbed_add_rule(0, "input", "tcp dport 7000 accept");
	}
	testbed_add_rule(rank, "input",
			 rank ? "tcp sport != 7000 drop" : "meta l4proto { tcp, udp } drop");
	cm = cm_open(NULL);
	if (!rank)
		cm_listen(&cm);
	barrier();
	connect_all(&cm, 20);
	if (!rank) {
		OK(fi_close(&cm.pep->fid));
		cm.pep = NULL;
	}
	echo_on_each(&cm, 20);
	close_all(&cm);
}

static void serve_until_refusing(const struct cm_node *cm)
{
	while (!board->words[0]) {
		struct cm_event event;
		uint32_t type;
		const ssize_t len = fi_eq_sread(cm->eq, &type, &event, sizeof(event), 10, 0);

		CHECK(len > 0 || len == -FI_EAGAIN);
		if (len > 0 && type == FI_CONNREQ)
			accept_event(cm, &event);
	}
}

TCP_NET_TEST_EACH(a_server_without_descriptors_refuses_callers_and_serves_the_rest, placements)
{
	enum { LIMIT = 80 };
	struct cm_node cm = listen_on_rank_0(variant, NULL);
	struct cm_event event;
	uint32_t count = 0;
	int type;

	if (rank) {
		barrier();
		for (call(&cm, 0); (type = next_event(&cm, &event)) == FI_CONNECTED;
		     call(&cm, count))
			CHECK(++count < LIMIT);
		EQUAL(type, -FI_EMFILE);
		CHECK(count > LIMIT / 4);
		board->words[0] = count;
	} else {
		limit_descriptors(LIMIT);
		barrier();
		serve_until_refusing(&cm);
	}
	echo_on_each(&cm, (uint32_t)board->words[0]);
	close_all(&cm);
}
