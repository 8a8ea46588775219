/* SPDX-License-Identifier: BSD-2-Clause */
/* When the verbs device is used, and what it asks of the adapter. */
#include <stdlib.h>
#include <string.h>

#include "common/identity.h"
#include "common/mcast.h"
#include "common/system.h"
#include "common/testbed.h"
#include "verbs/common.h"

static void ping_pong(const struct node *node, size_t len, uint64_t tag)
{
	if (rank)
		recv_pattern(node, 0, len, tag);
	send_pattern(node, !rank, len, tag);
	if (!rank)
		recv_pattern(node, 1, len, tag);
}

static const char *const calls[] = { "extended", "plain", NULL };

TEST_EACH(two_hosts_that_have_an_adapter_use_it_unasked, calls)
{
	struct node node;
	uint64_t sends;

	use_devices(NULL);
	OK(setenv("FI_WEFT_VERBS_EXTENDED", variant_has("plain") ? "0" : "1", 1));
	node = testbed_open("01", NULL);
	await_verbs(&node);
	if (!rank)
		testbed_add_counter("data", "meta l4proto udp @th,72,8 & 0xf == 6");
	sends = adapter_counter("rdma_sends");
	barrier();
	for (size_t len = 1; len <= MIB; len *= 4)
		ping_pong(&node, len, len);
	CHECK(adapter_counter("rdma_sends") >= sends + 20);
	CHECK(rank || !testbed_read_counter("data"));
	EQUAL(adapter_counts().rc_qps, 1);
	EQUAL(adapter_counts().remote_mrs[0], 2);
	team_close(&node);
}

TEST(a_job_on_one_host_leaves_the_adapter_alone)
{
	struct node node;

	use_devices(NULL);
	node = team_open(2, NULL);
	ping_pong(&node, MIB, 1);
	CHECK(uses_device(&node, !rank, "shm"));
	EQUAL(adapter_counts().pds, 0);
	team_close(&node);
}

TEST(a_peer_without_the_device_is_reached_by_udp)
{
	struct node node;

	team(2);
	use_devices(rank ? "udp" : "verbs,udp");
	node = team_join(NULL);
	ping_pong(&node, MIB, 1);
	CHECK(uses_device(&node, !rank, "udp"));
	EQUAL(adapter_counts().pds, 0);
	team_close(&node);
}

TEST(a_path_that_does_not_work_falls_back_to_udp_until_it_does)
{
	struct node node;

	use_devices("verbs,udp");
	adapter_use_bad_qpn(true);
	node = team_open(2, NULL);
	ping_pong(&node, MIB, 1);
	for (const double end = seconds() + WAIT_LIMIT; adapter_counts().rc_qps < 2; nap(0.01)) {
		CHECK(seconds() < end && uses_device(&node, !rank, "udp"));
		progress(&node);
	}
	ping_pong(&node, MIB, 2);
	barrier();
	adapter_use_bad_qpn(false);
	await_verbs(&node);
	ping_pong(&node, MIB, 3);
	team_close(&node);
}

static const char *const slow_steps[] = { "making", "connecting", NULL };

/* Starting again with a new queue pair would add to the work of a host that is already behind. */
TEST_EACH(a_slow_peer_is_waited_for_with_the_same_queue_pair, slow_steps)
{
	struct node node;

	use_devices("verbs");
	team(2);
	adapter_stall(variant_has("making") ? IBV_QPS_INIT : IBV_QPS_RTR, rank ? 4.5 : 0);
	node = team_join(NULL);
	await_verbs(&node);
	ping_pong(&node, MIB, 1);
	EQUAL(adapter_counts().rc_qps, 1);
	team_close(&node);
}

static const char *const obstacles[] = { "no path", "no device", NULL };

TEST_EACH(an_endpoint_that_may_not_use_udp_fails_without_verbs, obstacles)
{
	const bool pathless = variant_has("path");
	struct node node;
	int context;

	team(2);
	use_devices(rank && !pathless ? "udp" : "verbs");
	OK(setenv("FI_WEFT_TIMEOUT_MS", rank ? "0" : "5000", 1));
	adapter_use_bad_qpn(true);
	node = team_join(NULL);
	if (!rank) {
		OK(tsend_flags(&node, NULL, 0, 1, 0, &context, FI_DELIVERY_COMPLETE));
		EXPECT(&node, &context, pathless ? FI_EHOSTUNREACH : FI_ENODEV);
	} else {
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, 0, &context));
	}
	meet_with_progress(&node, !rank);
	EXPECT_QUIET(&node);
	team_close(&node);
}

TEST(an_adapter_that_is_named_and_absent_is_an_error_without_udp)
{
	struct node node;

	use_devices("verbs");
	OK(setenv("FI_WEFT_VERBS_PORT", "rxe0:2", 1));
	node = node_open(&(struct setup){ .disabled = true });
	start_capture();
	EQUAL(fi_enable(node.ep), -FI_ENODEV);
	CHECK(strstr(stop_capture(), "cannot open the verbs device"));
	node_close(&node);
}

static void send_delivered(const struct node *node, struct fid_ep *to)
{
	int context;

	POST(node,
	     tsend_flags(node, NULL, 0, insert_ep(node, to), 0, &context, FI_DELIVERY_COMPLETE));
	EXPECT(node, &context, 0);
}

TEST(a_domain_has_one_protection_domain)
{
	struct fid_ep *further;
	struct node a, b;

	use_devices("verbs");
	a = node_open(NULL);
	further = node_add_ep(&a);
	send_delivered(&a, further);
	EQUAL(adapter_counts().pds, 1);
	b = node_open(NULL);
	send_delivered(&a, b.ep);
	EQUAL(adapter_counts().pds, 2);
	OK(fi_close(&further->fid));
	node_close(&b);
	node_close(&a);
	EQUAL(adapter_counts().live_mrs, 0);
}

TEST(peers_past_the_limit_of_queue_pairs_go_by_udp)
{
	struct node node;

	use_devices("verbs,udp");
	OK(setenv("FI_WEFT_VERBS_QUEUE_PAIRS", "1", 1));
	node = team_open(3, NULL);
	if (rank < 2)
		await_verbs(&node);
	barrier();
	for (uint64_t tag = 0; rank != 1 && tag < 50; tag++)
		exchange(&node, 2 - (fi_addr_t)rank);
	CHECK(rank || (uses_device(&node, 1, "verbs") && uses_device(&node, 2, "udp")));
	CHECK(rank || adapter_counts().rc_qps == 1);
	team_close(&node);
}

static const char *const tables[] = { "full member", "limited member", "absent", NULL };

TEST_EACH(a_partition_takes_its_pkey_from_the_table, tables)
{
	static const uint16_t full[] = { 0xffff, 0x0123, 0x8000, 0x8123, 0x8456, 0 };
	static const uint16_t limited[] = { 0xffff, 0x8456, 0x0123, 0 };
	static const uint16_t absent[] = { 0xffff, 0x8456, 0 };
	struct node node;

	use_devices("verbs");
	make_key_dir();
	assume_identity(
		&(struct identity){ .pkey = 0x123, .secret = "the secret of this partition" });
	team(2);
	adapter_set_pkeys(variant_has("absent")		 ? absent :
			  variant_has("limited") && rank ? limited :
							   full);
	node = team_join(NULL);
	ping_pong(&node, MIB, 1);
	EQUAL(adapter_counts().pkey_index, variant_has("absent")	  ? 0 :
					   variant_has("limited") && rank ? 2 :
									    3);
	team_close(&node);
}

static const char *const paths[] = { "reliable", "datagram", "best effort", NULL };

TEST_EACH(a_tclass_replaces_the_dscp_of_the_site_and_keeps_its_ecn, paths)
{
	const bool usual = variant_has("best effort");
	struct node node;

	use_devices("verbs");
	OK(setenv("FI_WEFT_VERBS_TRAFFIC_CLASS", "106", 1));
	node = team_open(
		2, &(struct setup){ .type = variant_has("datagram") ? FI_EP_DGRAM : FI_EP_RDM,
				    .tclass = usual ? FI_TC_BEST_EFFORT : fi_tc_dscp_set(40) });
	await_verbs(&node);
	EQUAL(adapter_counts().traffic_class, usual ? 106 : 40 << 2 | 2);
	team_close(&node);
}

TEST(a_tclass_marks_what_the_adapter_sends_to_a_group)
{
	struct mcast_member member;
	struct fid_mc *mc;

	use_devices("verbs");
	member = mcast_open(&(struct setup){ .tclass = fi_tc_dscp_set(40) });
	mc = mcast_join(&member, GROUP4, 0);
	EQUAL(adapter_counts().traffic_class >> 2, 40);
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

TEST(a_peer_that_is_stopped_holds_no_other_up)
{
	uint8_t *buf = pattern(60 * KIB, 1);
	struct node node;

	use_devices("verbs");
	OK(setenv("FI_WEFT_VERBS_RECEIVES", "16", 1));
	OK(setenv("FI_WEFT_TIMEOUT_MS", "0", 1));
	node = team_open(3, NULL);
	if (rank < 2)
		await_verbs(&node);
	if (!rank) {
		team_stop(1);
		for (int i = 0; i < 16; i++)
			POST(&node, tsend_flags(&node, buf, 60 * KIB, i < 8 ? 1 : 2, 1, NULL,
						FI_DELIVERY_COMPLETE));
		for (int i = 0; i < 16; i++) {
			if (i == 8)
				team_resume(1);
			EXPECT(&node, NULL, 0);
		}
	}
	for (int i = 0; rank && i < 8; i++)
		recv_pattern(&node, 0, 60 * KIB, 1);
	team_close(&node);
	free(buf);
}
