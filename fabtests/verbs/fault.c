/* SPDX-License-Identifier: BSD-2-Clause */
/* Faults of the adapter, its port and its queue pairs, while messages flow. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/mcast.h"
#include "common/region.h"
#include "common/system.h"
#include "verbs/common.h"

#define WINDOW 8
/* The connection's UDP traffic runs over loopback, so that it outlives the adapter's interface. */
#define ON_LOOPBACK (&(struct setup){ .node = "127.0.0.1" })

static const uint16_t first_pkeys[] = { 0xffff, 0 };
static const uint16_t later_pkeys[] = { 0x8000, 0xffff, 0 };

static void inject_fault(void)
{
	if (variant_has("queue pair")) {
		adapter_break_queue_pair();
	} else if (variant_has("port")) {
		command("ip link set dummy0 down");
	} else if (variant_has("GID")) {
		command("ip address add 198.51.100.1/24 dev dummy0");
		command("ip address delete 192.0.2.1/24 dev dummy0");
	} else if (variant_has("PKey")) {
		adapter_set_pkeys(later_pkeys);
		adapter_inject_event(IBV_EVENT_PKEY_CHANGE);
	} else if (variant_has("removal")) {
		command("rdma link delete rxe0");
	} else {
		adapter_inject_event(variant_has("fatal") ? IBV_EVENT_DEVICE_FATAL :
							    IBV_EVENT_CLIENT_REREGISTER);
	}
}

static void repair_fault(void)
{
	if (variant_has("port")) {
		command("ip link set dummy0 up");
	} else if (variant_has("GID")) {
		command("ip address add 192.0.2.1/24 dev dummy0");
		command("ip address delete 198.51.100.1/24 dev dummy0");
	} else if (variant_has("removal")) {
		command("rdma link add rxe0 type rxe netdev dummy0");
		command("chmod -R a+rw /dev/infiniband");
	}
}

/*
 * Sends short and long messages both ways, and checks their order. Rank 0 calls @midway among them.
 */
static void flow(const struct node *node, uint64_t seed, void (*midway)(void))
{
	static const size_t lens[WINDOW] = { 8, 3000, MIB, 0, 60000, 100, 300 * KIB, 8 };
	uint8_t *out[WINDOW], *in[WINDOW];

	for (size_t i = 0; i < WINDOW; i++) {
		out[i] = pattern(lens[i], seed + i);
		in[i] = pattern(lens[i], 0);
		POST(node, fi_trecv(node->ep, in[i], lens[i], NULL, ANY, seed, 0, NULL));
	}
	for (size_t i = 0; i < WINDOW; i++) {
		POST(node,
		     tsend_flags(node, out[i], lens[i], !rank, seed, NULL, FI_DELIVERY_COMPLETE));
		progress(node);
		if (midway && !rank && i == WINDOW / 2)
			midway();
	}
	for (int i = 0; i < 2 * WINDOW; i++)
		EXPECT(node, NULL, 0);
	for (size_t i = 0; i < WINDOW; i++) {
		CHECK(has_pattern(in[i], lens[i], seed + i));
		free(in[i]);
		free(out[i]);
	}
	meet_with_progress(node, !rank);
}

static void await_new_queue_pair(unsigned int before)
{
	const double end = seconds() + WAIT_LIMIT;

	for (; adapter_counts().rc_qps + adapter_counts().ud_qps == before; nap(0.01))
		CHECK(seconds() < end);
}

static const char *const faults[] = { "queue pair",
				      "port",
				      "GID",
				      "PKey",
				      "re-registration",
				      "fatal",
				      "removal",
				      "port without udp",
				      "queue pair without udp",
				      NULL };

TEST_EACH(no_message_is_lost_to_a_fault_of_the_adapter, faults)
{
	const bool verbs_only = variant_has("without");
	unsigned int before;
	struct node node;

	use_devices(verbs_only ? "verbs" : "verbs,udp");
	adapter_set_pkeys(first_pkeys);
	node = team_open(2, ON_LOOPBACK);
	await_verbs(&node);
	before = adapter_counts().rc_qps;
	barrier();
	if (verbs_only && variant_has("port") && !rank) {
		inject_fault();
		await_device(&node, 1, "udp");
	}
	flow(&node, 100, verbs_only && variant_has("port") ? repair_fault : inject_fault);
	if (!verbs_only && (variant_has("port") || variant_has("removal"))) {
		await_device(&node, !rank, "udp");
		barrier();
	}
	if (!verbs_only && !rank)
		repair_fault();
	flow(&node, 200, NULL);
	await_new_queue_pair(before);
	await_verbs(&node);
	flow(&node, 300, NULL);
	CHECK(rank || adapter_counts().pkey_index == variant_has("PKey"));
	team_close(&node);
	EQUAL(adapter_counts().live_mrs, 0);
}

TEST(an_event_that_changes_nothing_disturbs_nothing)
{
	struct node node;

	use_devices("verbs");
	node = team_open(2, NULL);
	await_verbs(&node);
	if (!rank)
		command("ip address add 198.51.100.1/24 dev dummy0");
	flow(&node, 100, NULL);
	if (!rank)
		command("ip address delete 198.51.100.1/24 dev dummy0");
	flow(&node, 200, NULL);
	EQUAL(adapter_counts().pds, 1);
	team_close(&node);
}

static void await_blocked_call(void)
{
	for (const double end = seconds() + WAIT_LIMIT; !adapter_counts().blocked; nap(0.002))
		CHECK(seconds() < end);
}

static const char *const connects[] = { "reliable", "datagram", "fatal event meanwhile", NULL };

TEST_EACH(a_connect_that_blocks_holds_up_no_endpoint, connects)
{
	const bool datagram = variant_has("datagram");
	struct node node;

	use_devices("verbs,udp");
	adapter_block(true);
	node = team_open(2, &(struct setup){ .type = datagram ? FI_EP_DGRAM : FI_EP_RDM });
	exchange(&node, !rank);
	await_blocked_call();
	barrier();
	if (variant_has("fatal") && !rank) {
		adapter_inject_event(IBV_EVENT_DEVICE_FATAL);
		/*
		 * Cause a real event, so that weft calls ibv_get_async_event() and gets the
		 * injected one.
		 */
		command("ip address add 198.51.100.1/24 dev dummy0");
		command("ip address delete 198.51.100.1/24 dev dummy0");
	}
	exchange(&node, !rank);
	CHECK(uses_device(&node, !rank, "udp"));
	barrier();
	adapter_block(false);
	await_verbs(&node);
	exchange(&node, !rank);
	team_close(&node);
	EQUAL(adapter_counts().live_mrs, 0);
}

TEST(an_endpoint_can_be_closed_while_it_connects_a_queue_pair)
{
	const size_t threads = count_threads();
	struct node node;

	use_devices("verbs,udp");
	adapter_stall(IBV_QPS_RTR, 1);
	adapter_block(true);
	node = team_open(2, NULL);
	exchange(&node, !rank);
	await_blocked_call();
	barrier();
	adapter_block(false);
	team_close(&node);
	AWAIT_AT_MOST(count_threads, threads);
	EQUAL(adapter_counts().live_mrs, 0);
}

TEST(a_forked_child_keeps_no_queue_pair_of_its_dead_parent)
{
	struct node node;
	int release[2];
	char byte;

	use_devices("verbs");
	OK(pipe(release));
	node = team_open(2, NULL);
	await_verbs(&node);
	if (rank) {
		if (fork())
			perish();
		close(release[1]);
		board->words[0] = 1;
		_exit((int)read(release[0], &byte, 1));
	}
	team_reap(1);
	for (const double end = seconds() + WAIT_LIMIT; !board->words[0]; nap(0.002))
		CHECK(seconds() < end);
	node_close(&node);
	CHECK(!strstr(command("rdma resource show qp"), "type RC"));
	close(release[1]);
}

TEST(datagram_endpoints_share_one_unreliable_queue_pair)
{
	struct node node;
	uint64_t sends;

	use_devices("verbs");
	node = team_open(3, &(struct setup){ .type = FI_EP_DGRAM });
	sends = adapter_counter("rdma_sends");
	for (size_t len = 0; len <= 60000; len = 8 * len + 7) {
		send_pattern(&node, (fi_addr_t)(rank + 1) % 3, len, len);
		recv_pattern(&node, ANY, len, len);
	}
	CHECK(adapter_counter("rdma_sends") >= sends + 12);
	EQUAL(adapter_counts().ud_qps, 1);
	EQUAL(adapter_counts().rc_qps, 0);
	team_close(&node);
}

static void mcast_ping_pong(const struct mcast_member *member, struct fid_mc *mc)
{
	static const size_t lens[] = { 0, 1, 900, 9000, 63 * KIB };

	for (size_t i = 0; i < COUNT(lens) * 2; i++) {
		barrier();
		if (rank == (int)i % 2)
			mcast_send(&member->node, mc, lens[i / 2], i);
		EQUAL(mcast_recv(&member->node, lens[i / 2], i), i % 2);
	}
	mcast_expect_none(&member->node);
}

static const char *const protections[] = { "plain", "encrypted", NULL };

TEST_EACH(multicast_goes_by_the_adapter_where_udp_may_not_be_used, protections)
{
	struct mcast_member member;
	struct fid_mc *mc;
	uint64_t sends;

	use_devices("verbs");
	if (variant_has("encrypted"))
		OK(setenv("FI_WEFT_AUTH_KEY", "the key of this test", 1));
	team(2);
	member = mcast_open_in_team(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	sends = adapter_counter("rdma_sends");
	mcast_ping_pong(&member, mc);
	CHECK(adapter_counter("rdma_sends") >= sends + UINT64_C(2) * 63);
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(&member);
	EQUAL(adapter_counts().live_mrs, 0);
}

TEST(a_member_that_only_sends_goes_on_and_one_that_sleeps_wakes)
{
	struct mcast_member member;
	struct fid_mc *mc;
	int context;

	use_devices("verbs");
	team(2);
	member = mcast_open_in_team(&(struct setup){ .cq.wait_obj = FI_WAIT_FD });
	mc = mcast_join(&member, GROUP4, rank ? FI_RECV : FI_SEND);
	for (uint64_t tag = 0; tag < 20; tag++) {
		if (rank)
			OK(fi_trecv(member.node.ep, NULL, 0, NULL, ANY, tag, 0, &context));
		barrier();
		if (rank) {
			sleep_in_poll(&member.node, &context);
		} else {
			nap(0.02);
			mcast_send(&member.node, mc, 0, tag);
		}
	}
	barrier();
	for (uint64_t tag = 0; !rank && tag < 10; tag++)
		mcast_send(&member.node, mc, 60 * KIB, tag);
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}

static void *join_group(void *member)
{
	return mcast_join(member, GROUP4, 0);
}

TEST(a_join_that_waits_for_the_fabric_holds_up_no_other_call)
{
	struct mcast_member member;
	struct region region;
	pthread_t thread;
	void *mc;

	use_devices("verbs");
	member = mcast_open(&(struct setup){ .threading = FI_THREAD_SAFE });
	adapter_block(true);
	OK(pthread_create(&thread, NULL, join_group, &member));
	await_blocked_call();
	progress(&member.node);
	region = region_open(&member.node, KIB, FI_RECV);
	adapter_block(false);
	OK(pthread_join(thread, &mc));
	region_close(&region);
	OK(fi_close(&((struct fid_mc *)mc)->fid));
	mcast_close(&member);
}

static const char *const mcast_faults[] = { "port", "re-registration", NULL };

TEST_EACH(members_join_again_after_a_fault_of_the_adapter, mcast_faults)
{
	struct mcast_member member;
	struct fid_mc *mc;
	struct completion comp;
	int context;

	use_devices("verbs");
	member = mcast_open(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	inject_fault();
	repair_fault();
	/*
	 * Cause a real event, so that weft calls ibv_get_async_event() and gets the injected one.
	 */
	command("ip address add 198.51.100.1/24 dev dummy0");
	command("ip address delete 198.51.100.1/24 dev dummy0");
	await_new_queue_pair(1);
	OK(fi_trecv(member.node.ep, NULL, 0, NULL, ANY, 1, 0, &context));
	for (const double end = seconds() + WAIT_LIMIT; !try_completion(&member.node, &comp);
	     nap(0.05)) {
		CHECK(seconds() < end);
		POST(&member.node, tsend_flags(&member.node, NULL, 0, fi_mc_addr(mc), 1, NULL,
					       FI_MULTICAST | FI_INJECT));
		comp = next_completion(&member.node);
		if (comp.entry.op_context)
			break;
	}
	CHECK(comp.entry.op_context == &context && !comp.entry.err);
	OK(fi_close(&mc->fid));
	mcast_close(&member);
}
