/* SPDX-License-Identifier: BSD-2-Clause */
/* Over UDP, only a peer that something awaits is probed, and so found dead. */
#include <stdlib.h>
#include <unistd.h>

#include "common/testbed.h"

/* Longer than two intervals between probes, in seconds. */
#define SILENCE 1.0

/* Polls until the switch's counter @name has not moved for SILENCE. */
static void await_silence(const struct node *node, const char *name)
{
	const double deadline = seconds() + WAIT_LIMIT;

	for (;;) {
		const uint64_t before = testbed_read_counter(name);

		for (const double end = seconds() + SILENCE; seconds() < end; nap(0.01))
			progress(node);
		if (testbed_read_counter(name) == before)
			return;
		CHECK(seconds() < deadline);
	}
}

UDP_NET_TEST(only_the_source_of_a_directed_receive_is_probed)
{
	struct node node = testbed_open("012", NULL);

	for (int other = 1; other < team_size; other++) {
		if (!rank || rank == other)
			exchange(&node, rank ? 0 : (fi_addr_t)other);
	}
	if (!rank) {
		const double deadline = seconds() + WAIT_LIMIT;

		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 1, 0, NULL));
		testbed_add_counter("total", "");
		await_silence(&node, "total");
		testbed_add_counter("probes", "oifname port1");
		testbed_add_counter("others", "oifname port2");
		OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &node));
		for (; testbed_read_counter("probes") < 3; nap(0.1))
			CHECK(seconds() < deadline);
		OK(fi_cancel(&node.ep->fid, &node));
		EXPECT(&node, &node, FI_ECANCELED);
		await_silence(&node, "probes");
		EQUAL(testbed_read_counter("others"), 0);
	}
	team_close(&node);
}

/* Gives the node a new endpoint, which takes its receives from the context that is returned. */
static struct fid_ep *share_receive_context(struct node *node)
{
	struct fid_ep *srx;

	OK(fi_close(&node->ep->fid));
	OK(fi_srx_context(node->domain, node->info->rx_attr, &srx, NULL));
	OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	OK(fi_ep_bind(node->ep, &srx->fid, 0));
	OK(fi_ep_bind(node->ep, &node->av->fid, 0));
	OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(node->ep));
	return srx;
}

static const char *const waits[] = { "receive", "receive, shared context", "unmatched send", NULL };

UDP_NET_TEST_EACH(a_death_fails_what_began_to_wait_on_an_idle_connection, waits)
{
	struct node node = testbed_open("01", &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;
	struct fid_ep *srx = NULL;

	while (rank)
		pause();
	if (variant_has("shared"))
		srx = share_receive_context(&node);
	/* A receive from any source awaits nobody. After it, the next can take the fast path. */
	OK(fi_trecv(srx ? srx : node.ep, NULL, 0, NULL, ANY, 1, 0, NULL));
	OK(tsend_flags(&node, NULL, 0, 1, 1, NULL, FI_TRANSMIT_COMPLETE));
	EXPECT(&node, NULL, 0);
	testbed_add_counter("total", "");
	await_silence(&node, "total");

	if (variant_has("send"))
		OK(tsend_flags(&node, NULL, 0, 1, 2, &node, FI_MATCH_COMPLETE));
	else
		OK(fi_trecv(srx ? srx : node.ep, NULL, 0, NULL, 1, 2, 0, &node));
	/* The peer answers the first probes, and must still be watched after that. */
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, (int)(SILENCE * 1000)), -FI_EAGAIN);
	team_kill(1);
	EQUAL(fi_cq_sread(node.cq, &entry, 1, NULL, WAIT_LIMIT_MS), -FI_EAVAIL);
	EXPECT(&node, &node, FI_ECONNRESET);

	if (srx) {
		OK(fi_close(&node.ep->fid));
		node.ep = srx;
	}
	node_close(&node);
}

/* Rank 2 takes over the port of rank 1, whose death nothing has shown to rank 0. */
UDP_NET_TEST(a_successor_replaces_an_idle_connection_with_its_predecessor)
{
	struct node node;

	testbed_team("011");
	if (rank == 2)
		meet(0);
	node = node_open(
		&(struct setup){ .addr_format = FI_SOCKADDR_IN, .service = rank ? "7000" : NULL });
	if (rank == 2) {
		send_pattern(&node, insert_rank(&node, 0), 8, 2);
	} else {
		meet(!rank);
		exchange(&node, insert_rank(&node, !rank));
		while (rank)
			pause();
		testbed_add_counter("total", "");
		await_silence(&node, "total");
		team_kill(1);
		meet(2);
		recv_pattern(&node, ANY, 8, 2);
	}
	meet(2 - rank);
	node_close(&node);
}
