/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Traffic classes and other attributes: one that is accepted takes effect, or is reported as not in
 * force.
 */
#include <stdio.h>

#include "common/mcast.h"
#include "common/testbed.h"

/* Enough round trips for the udp device to give the peer a connected socket. */
#define EXCHANGES 300

static const char *network(void)
{
	return variant_has("IPv6") ? NET6 : NET4;
}

static const char *own_ip(void)
{
	static char ip[32];

	snprintf(ip, sizeof(ip), "%s%d", network(), rank + 1);
	return ip;
}

/*
 * Makes the switch count the packets from host 0 that have @dscp, and those that have another
 * DSCP.
 */
static void count_marks(int dscp)
{
	const char *ip = variant_has("IPv6") ? "ip6" : "ip";
	char match[128];

	for (int other = 0; !rank && other < 2; other++) {
		snprintf(match, sizeof(match), "%s saddr %s1 %s dscp %s %d", ip, network(), ip,
			 other ? "!=" : "==", dscp);
		testbed_add_counter(other ? "unmarked" : "marked", match);
	}
	barrier();
}

static void check_marks(void)
{
	if (rank)
		return;
	CHECK(testbed_read_counter("marked"));
	EQUAL(testbed_read_counter("unmarked"), 0);
}

static void exchange_and_check_marks(const struct node *node, int exchanges)
{
	for (int i = 0; i < exchanges; i++)
		exchange(node, !rank);
	if (rank)
		recv_pattern(node, 0, MIB, 1);
	else
		send_pattern(node, 1, MIB, 1);
	meet_with_progress(node, !rank);
	check_marks();
}

static const char *const families[] = { "IPv4", "IPv6", NULL };

NET_TEST_EACH(the_tclass_of_an_endpoint_marks_all_its_packets, families)
{
	struct node node;

	testbed_team("01");
	count_marks(37);
	node = team_join(&(struct setup){
		.node = own_ip(), .tclass = fi_tc_dscp_set(37), .domain_tclass = FI_TC_BULK_DATA });
	EQUAL(node.info->tx_attr->tclass, fi_tc_dscp_set(37));
	exchange_and_check_marks(&node, EXCHANGES);
	team_close(&node);
}

static const char *const labels[] = { "best effort", "low latency", "dedicated access",
				      "bulk data",   "scavenger",   "network control",
				      NULL };

NET_TEST_EACH(the_named_tclass_of_a_domain_marks_as_the_manual_says, labels)
{
	static const int dscps[] = { 0, 18, 46, 10, 1, 48 };
	uint32_t label = 0;
	struct node node;

	while (!variant_has(labels[label]))
		label++;
	testbed_team("01");
	count_marks(dscps[label]);
	node = team_join(&(struct setup){ .domain_tclass = FI_TC_LABEL + label });
	exchange_and_check_marks(&node, 1);
	team_close(&node);
}

MCAST_TEST_EACH(the_tclass_of_an_endpoint_marks_its_multicast, families)
{
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("01");
	count_marks(37);
	member = mcast_open_in_team(
		&(struct setup){ .node = own_ip(), .tclass = fi_tc_dscp_set(37) });
	mc = mcast_join(&member, variant_has("IPv6") ? GROUP6 : GROUP4, FI_SEND);
	mcast_send(&member.node, mc, 8, 1);
	for (const double end = seconds() + WAIT_LIMIT; !rank && !testbed_read_counter("marked");
	     nap(0.01))
		CHECK(seconds() < end && !testbed_read_counter("unmarked"));
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

static void send_and_check_marks(const struct node *sender)
{
	int context;

	POST(sender, tsend_flags(sender, NULL, 0, 1, 1, &context, FI_DELIVERY_COMPLETE));
	EXPECT(sender, &context, 0);
	check_marks();
}

NET_TEST(a_transmit_context_has_its_own_tclass)
{
	struct fi_tx_attr attr = { .tclass = fi_tc_dscp_set(37) };
	struct fid_ep *sep, *late;
	struct node node, tx;

	testbed_team("01");
	count_marks(37);
	node = team_join(&(struct setup){ .tclass = FI_TC_BULK_DATA });
	if (!rank) {
		tx = node;
		node.info->ep_attr->tx_ctx_cnt = 2;
		OK(fi_scalable_ep(node.domain, node.info, &sep, NULL));
		OK(fi_scalable_ep_bind(sep, &node.av->fid, 0));
		OK(fi_tx_context(sep, 1, &attr, &tx.ep, NULL));
		OK(fi_ep_bind(tx.ep, &node.cq->fid, FI_TRANSMIT));
		OK(fi_enable(tx.ep));
		send_and_check_marks(&tx);
		EQUAL(fi_tx_context(sep, 0, &attr, &late, NULL), -FI_EOPBADSTATE);
		OK(fi_tx_context(sep, 0, node.info->tx_attr, &late, NULL));
		OK(fi_close(&late->fid));
		OK(fi_close(&tx.ep->fid));
		OK(fi_close(&sep->fid));
	}
	meet_with_progress(&node, !rank);
	team_close(&node);
}

NET_TEST(a_shared_transmit_context_passes_its_tclass_and_flags_on)
{
	struct fi_tx_attr attr = { .op_flags = FI_DELIVERY_COMPLETE, .tclass = fi_tc_dscp_set(37) };
	uint64_t flags = FI_TRANSMIT;
	struct fid_stx *stx;
	struct node node;

	testbed_team("01");
	count_marks(37);
	node = team_join(&(struct setup){ .tx_flags = FI_COMPLETION, .disabled = true });
	OK(fi_stx_context(node.domain, &attr, &stx, NULL));
	OK(fi_ep_bind(node.ep, &stx->fid, 0));
	OK(fi_enable(node.ep));
	OK(fi_control(&node.ep->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	barrier();
	if (!rank)
		send_and_check_marks(&node);
	meet_with_progress(&node, !rank);
	OK(fi_close(&node.ep->fid));
	OK(fi_close(&stx->fid));
	node.ep = node_add_ep(&node);
	team_close(&node);
}

TEST(an_unknown_tclass_is_refused)
{
	static const uint32_t unknown[] = { 1, FI_TC_DSCP | 64, FI_TC_NETWORK_CTRL + 1,
					    FI_TC_DSCP | FI_TC_LABEL };
	struct node node = node_open(NULL);
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_ep *ep;

	for (size_t i = 0; i < 2 * COUNT(unknown); i++) {
		struct fi_info *hints = fi_dupinfo(node.info);

		CHECK(hints);
		*(i % 2 ? &hints->tx_attr->tclass : &hints->domain_attr->tclass) = unknown[i / 2];
		EQUAL(fi_getinfo(version_for(&(struct setup){ 0 }), NULL, NULL, 0, hints, &info),
		      -FI_ENODATA);
		EQUAL(fi_domain(node.fabric, hints, &domain, NULL), -FI_EINVAL);
		EQUAL(fi_endpoint(node.domain, hints, &ep, NULL), -FI_EINVAL);
		fi_freeinfo(hints);
	}
	node_close(&node);
}

TEST(queues_report_that_affinity_and_thresholds_are_not_in_force)
{
	struct fi_cq_attr cq_attr = { .flags = FI_AFFINITY, .wait_cond = FI_CQ_COND_THRESHOLD };
	struct fi_eq_attr eq_attr = { .flags = FI_AFFINITY | FI_WRITE };
	struct node node = node_open(NULL);
	struct fid_cq *cq;
	struct fid_eq *eq;

	OK(fi_cq_open(node.domain, &cq_attr, &cq, NULL));
	OK(fi_eq_open(node.fabric, &eq_attr, &eq, NULL));
	EQUAL(cq_attr.flags, 0);
	EQUAL(cq_attr.wait_cond, FI_CQ_COND_NONE);
	EQUAL(eq_attr.flags, FI_WRITE);
	OK(fi_close(&eq->fid));
	OK(fi_close(&cq->fid));
	node_close(&node);
}
