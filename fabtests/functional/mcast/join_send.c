/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast groups: joining, sending and leaving. */
#include <arpa/inet.h>
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/mcast.h"
#include "common/named_av.h"
#include "common/system.h"
#include "common/testbed.h"

#define LONGEST (63 * KIB)

static void leave_and_close(struct mcast_member *member, struct fid_mc *mc)
{
	barrier();
	OK(fi_close(&mc->fid));
	mcast_close(member);
}

/* Every rank joins @group and sends to it in turn, at several lengths. */
static void send_in_turn(const struct setup *setup, const void *group)
{
	static const size_t lens[] = { 0, 1, 1400, 9000, LONGEST };
	struct mcast_member member = mcast_open_in_team(setup);
	struct fid_mc *mc = mcast_join(&member, group, 0);

	for (size_t i = 0; i < COUNT(lens) * (size_t)team_size; i++) {
		const int sender = (int)i % team_size;
		const size_t len = lens[i / (size_t)team_size];

		barrier();
		if (rank == sender)
			mcast_send(&member.node, mc, len, i);
		EQUAL(mcast_recv(&member.node, len, i), sender);
	}
	mcast_expect_none(&member.node);
	leave_and_close(&member, mc);
}

static const char *const networks[] = { "IPv4", "IPv6", "IPv6 link scope", NULL };

MCAST_TEST_EACH(multicast_reaches_every_member_once, networks)
{
	struct sockaddr_in four = { .sin_family = AF_INET, .sin_port = htons(7000) };
	struct sockaddr_in6 six = { .sin6_family = AF_INET6, .sin6_port = htons(7000) };

	EQUAL(inet_pton(AF_INET, GROUP4_IP, &four.sin_addr), 1);
	EQUAL(inet_pton(AF_INET6, variant_has("link") ? "ff12::123" : GROUP6_IP, &six.sin6_addr),
	      1);
	testbed_team("0012");
	if (variant_has("IPv4"))
		send_in_turn(&(struct setup){ .addr_format = FI_SOCKADDR_IN }, &four);
	else
		send_in_turn(&(struct setup){ .addr_format = FI_SOCKADDR_IN6 }, &six);
}

/* One member's endpoint has the port that is in the group's address. */
MCAST_TEST(multicast_works_on_loopback_whatever_ports_the_members_have)
{
	static const char *const ports[] = { "7000", "7001", NULL };

	enter_loopback_netns();
	team(COUNT(ports));
	send_in_turn(&(struct setup){ .service = ports[rank] }, GROUP4);
}

MCAST_TEST(multicast_takes_the_address_that_getinfo_resolves)
{
	struct mcast_member member;
	struct fi_info *hints, *info;
	struct fid_mc *mc;

	testbed_team("01");
	hints = hints_for(&(struct setup){ .type = FI_EP_DGRAM, .caps = FI_MULTICAST });
	OK(fi_getinfo(fi_version(), GROUP4_IP, "7000", 0, hints, &info));
	member = mcast_open_in_team(&(struct setup){ .addr_format = info->addr_format });
	mc = mcast_join(&member, info->dest_addr, 0);
	barrier();
	if (rank)
		mcast_send(&member.node, mc, 8, 1);
	EQUAL(mcast_recv(&member.node, 8, 1), 1);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_members_may_only_send_or_only_receive)
{
	static const uint64_t sides[] = { FI_SEND, FI_RECV, FI_SEND | FI_RECV };
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("001");
	member = mcast_open_in_team(NULL);
	mc = mcast_join(&member, GROUP4, sides[rank]);
	if (rank == 1)
		EQUAL(tsend_flags(&member.node, NULL, 0, fi_mc_addr(mc), 0, NULL, FI_MULTICAST),
		      -FI_EOPNOTSUPP);
	for (int sender = 0; sender <= 2; sender += 2) {
		barrier();
		if (rank == sender)
			mcast_send(&member.node, mc, 100, 5);
		if (rank)
			EQUAL(mcast_recv(&member.node, 100, 5), sender);
	}
	barrier();
	mcast_expect_none(&member.node);
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_groups_differ_by_address_and_by_port)
{
	static const char *const groups[] = { GROUP4, "fi_sockaddr_in://" GROUP4_IP ":7001",
					      "fi_sockaddr_in://239.1.2.4:7000" };
	struct fid_mc *mcs[COUNT(groups)];
	struct mcast_member member;

	enter_loopback_netns();
	team(COUNT(groups));
	member = mcast_open_in_team(NULL);
	for (size_t i = 0; i < COUNT(groups); i++)
		mcs[i] = mcast_join(&member, groups[i], (int)i == rank ? 0 : FI_SEND);
	barrier();
	for (size_t i = 0; !rank && i < COUNT(groups); i++)
		mcast_send(&member.node, mcs[i], 8, i);
	barrier();
	mcast_recv(&member.node, 8, (uint64_t)rank);
	mcast_expect_none(&member.node);
	for (size_t i = 0; i < COUNT(groups); i++)
		OK(fi_close(&mcs[i]->fid));
	mcast_close(&member);
}

MCAST_TEST(multicast_ends_for_a_member_that_leaves_and_not_for_its_neighbour)
{
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("011");
	member = mcast_open_in_team(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	for (uint64_t round = 0; round < 3; round++) {
		const bool away = rank == 1 && round == 1;

		if (away)
			OK(fi_close(&mc->fid));
		barrier();
		if (!rank)
			mcast_send(&member.node, mc, 8, round);
		if (!away)
			mcast_recv(&member.node, 8, round);
		barrier();
		if (away) {
			mcast_expect_none(&member.node);
			mc = mcast_join(&member, GROUP4, 0);
		}
	}
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_goes_through_every_send_call)
{
	const uint64_t recv_flags = FI_RECV | FI_MSG | FI_MULTICAST;
	struct fi_alias request = { .flags = FI_TRANSMIT | FI_MULTICAST };
	uint8_t *sent = pattern(20, 1), got[20];
	const struct iovec iov[] = { { sent, 7 }, { sent + 7, 13 } };
	struct fi_msg msg = { iov, NULL, COUNT(iov), .data = 9 };
	struct mcast_member member;
	struct fid_ep *alias;
	struct fid_mc *mc;

	enter_loopback_netns();
	member = mcast_open(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	msg.addr = fi_mc_addr(mc);
	request.fid = (struct fid **)&alias;
	OK(fi_control(&member.node.ep->fid, FI_ALIAS, &request));
	OK(fi_inject(member.node.ep, sent, 20, msg.addr));
	OK(fi_send(alias, sent, 20, NULL, msg.addr, NULL));
	OK(fi_sendv(alias, iov, NULL, COUNT(iov), msg.addr, NULL));
	OK(fi_injectdata(member.node.ep, sent, 20, 9, msg.addr));
	OK(fi_senddata(alias, sent, 20, NULL, 9, msg.addr, NULL));
	OK(fi_sendmsg(member.node.ep, &msg, FI_MULTICAST | FI_REMOTE_CQ_DATA));
	for (int i = 0; i < 4; i++)
		EQUAL(EXPECT(&member.node, NULL, 0).entry.flags, FI_SEND | FI_MSG | FI_MULTICAST);
	for (int i = 0; i < 6; i++) {
		const size_t room = i == 2 ? 15 : 20;
		struct completion comp;

		memset(got, 0, sizeof(got));
		OK(fi_recv(member.node.ep, got, room, NULL, ANY, got));
		comp = EXPECT(&member.node, got, i == 2 ? FI_ETRUNC : 0);
		EQUAL(comp.entry.flags, recv_flags | (i < 3 ? 0 : FI_REMOTE_CQ_DATA));
		CHECK(has_pattern(got, room, 1) && (i < 3 || comp.entry.data == 9));
	}
	free(sent);
	OK(fi_close(&alias->fid));
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_can_be_triggered)
{
	struct fi_triggered_context trigger = { .event_type = FI_TRIGGER_THRESHOLD };
	struct mcast_member member;
	struct fid_cntr *cntr;
	struct fid_mc *mc;

	enter_loopback_netns();
	member = mcast_open(&(struct setup){ .caps = FI_TRIGGER });
	mc = mcast_join(&member, GROUP4, 0);
	OK(fi_cntr_open(member.node.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
	trigger.trigger.threshold = (struct fi_trigger_threshold){ cntr, 1 };
	OK(tsend_flags(&member.node, NULL, 0, fi_mc_addr(mc), 3, &trigger,
		       FI_MULTICAST | FI_TRIGGER));
	mcast_expect_none(&member.node);
	OK(fi_cntr_add(cntr, 1));
	EXPECT(&member.node, &trigger, 0);
	mcast_recv(&member.node, 0, 3);

	trigger.trigger.threshold.threshold = 2;
	OK(tsend_flags(&member.node, NULL, 0, fi_mc_addr(mc), 3, &trigger,
		       FI_MULTICAST | FI_TRIGGER));
	OK(fi_close(&mc->fid));
	OK(fi_cntr_add(cntr, 1));
	EXPECT(&member.node, &trigger, FI_EINVAL);
	OK(fi_close(&member.node.ep->fid));
	OK(fi_close(&cntr->fid));
	OK(fi_close(&member.eq->fid));
	member.node.ep = NULL;
	node_close(&member.node);
}

/*
 * After the exchanges the two ranks poll each other's shm rings, which must not starve the group's
 * socket.
 */
MCAST_TEST(multicast_and_unicast_share_receives)
{
	struct mcast_member member;
	struct fid_mc *mc;

	enter_loopback_netns();
	team(2);
	member = mcast_open_in_team(NULL);
	mc = mcast_join(&member, GROUP4, rank ? FI_SEND : FI_RECV);
	for (uint64_t i = 0; i < 50; i++) {
		exchange(&member.node, !rank);
		if (rank)
			mcast_send(&member.node, mc, 64, i);
		else
			recv_pattern(&member.node, 1, 64, i);
	}
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_from_an_unknown_source_can_be_answered)
{
	struct mcast_member member;
	struct fid_mc *mc;
	struct completion comp;
	fi_addr_t source;

	testbed_team("01");
	member = mcast_open(&(struct setup){ .caps = FI_SOURCE_ERR });
	mc = mcast_join(&member, GROUP4, rank ? FI_SEND : FI_RECV);
	barrier();
	if (rank) {
		source = insert_rank(&member.node, 0);
		mcast_send(&member.node, mc, 0, 1);
		recv_pattern(&member.node, source, 8, 2);
	} else {
		OK(fi_trecv(member.node.ep, NULL, 0, NULL, ANY, 1, 0, mc));
		comp = EXPECT(&member.node, mc, FI_EADDRNOTAVAIL);
		EQUAL(fi_av_insert(member.node.av, comp.entry.err_data, 1, &source, 0, NULL), 1);
		send_pattern(&member.node, source, 8, 2);
	}
	leave_and_close(&member, mc);
}

static const char *const sleeps[] = { "sread", "poll", "automatic progress", NULL };

MCAST_TEST_EACH(multicast_wakes_a_member, sleeps)
{
	const struct setup setup = { .cq.wait_obj = FI_WAIT_FD,
				     .progress = variant_has("auto") ? FI_PROGRESS_AUTO : 0 };
	struct mcast_member member;
	struct fid_mc *mc;

	testbed_team("01");
	member = mcast_open_in_team(&setup);
	mc = mcast_join(&member, GROUP4, rank ? FI_RECV : FI_SEND);
	for (uint64_t i = 0; i < 10; i++) {
		const double deadline = seconds() + WAIT_LIMIT;
		volatile uint64_t word = 0;

		if (rank)
			OK(fi_trecv(member.node.ep, (void *)&word, sizeof(word), NULL, ANY, i, 0,
				    mc));
		barrier();
		if (!rank) {
			nap((double)i * 5e-3);
			mcast_send(&member.node, mc, sizeof(word), i);
			continue;
		}
		while (variant_has("auto") && !SANITIZED && !word) {
			CHECK(seconds() < deadline);
			nap(1e-3);
		}
		(variant_has("poll") ? sleep_in_poll : sleep_in_sread)(&member.node, mc);
	}
	leave_and_close(&member, mc);
}

/* Context 1 joins and sends, and the source is reported as the scalable endpoint's own address. */
MCAST_TEST(multicast_is_joined_through_the_contexts_of_a_scalable_endpoint)
{
	struct mcast_member member, sides[2];
	struct fid_mc *mcs[2];
	struct fid_ep *sep;
	fi_addr_t self;

	enter_loopback_netns();
	member = mcast_open(NULL);
	member.node.info->ep_attr->tx_ctx_cnt = member.node.info->ep_attr->rx_ctx_cnt = 2;
	OK(fi_scalable_ep(member.node.domain, member.node.info, &sep, NULL));
	OK(fi_scalable_ep_bind(sep, &member.node.av->fid, 0));
	OK(fi_scalable_ep_bind(sep, &member.eq->fid, 0));
	sides[0] = sides[1] = member;
	OK(fi_tx_context(sep, 1, NULL, &sides[0].node.ep, NULL));
	OK(fi_rx_context(sep, 1, NULL, &sides[1].node.ep, NULL));
	for (int i = 0; i < 2; i++) {
		OK(fi_ep_bind(sides[i].node.ep, &member.node.cq->fid, i ? FI_RECV : FI_SEND));
		OK(fi_enable(sides[i].node.ep));
		mcs[i] = mcast_join(&sides[i], GROUP4, 0);
	}
	EQUAL(fi_join(sep, GROUP4, 0, &(struct fid_mc *){ NULL }, NULL), -FI_EINVAL);
	self = insert_ep(&member.node, sep);
	mcast_send(&sides[0].node, mcs[0], 8, 1);
	EQUAL(mcast_recv(&sides[1].node, 8, 1), self);
	for (int i = 0; i < 2; i++) {
		EQUAL(fi_close(&sides[i].node.ep->fid), -FI_EBUSY);
		OK(fi_close(&mcs[i]->fid));
		OK(fi_close(&sides[i].node.ep->fid));
	}
	OK(fi_close(&sep->fid));
	mcast_close(&member);
}

/* The two endpoints have no event queue but their domain's. */
MCAST_TEST(multicast_fills_a_shared_buffer_once_for_each_member)
{
	uint8_t *sent = pattern(8, 1), got[1024];
	const struct iovec room = { got, sizeof(got) };
	struct mcast_member member, srx_members[2];
	struct fid_mc *mcs[2];
	struct fid_ep *srx;

	enter_loopback_netns();
	member = mcast_open(NULL);
	OK(fi_domain_bind(member.node.domain, &member.eq->fid, 0));
	OK(fi_srx_context(member.node.domain, member.node.info->rx_attr, &srx, NULL));
	member.node.info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	for (int i = 0; i < 2; i++) {
		struct node *node = &srx_members[i].node;

		srx_members[i] = member;
		OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
		OK(fi_ep_bind(node->ep, &node->av->fid, 0));
		OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
		OK(fi_ep_bind(node->ep, &srx->fid, 0));
		OK(fi_enable(node->ep));
		mcs[i] = mcast_join(&srx_members[i], GROUP4, 0);
	}
	OK(fi_recvmsg(srx, &(struct fi_msg){ &room, NULL, 1, ANY, got, 0 }, FI_MULTI_RECV));
	OK(fi_inject(srx_members[0].node.ep, sent, 8, fi_mc_addr(mcs[0])));
	for (size_t i = 0; i < 2; i++) {
		CHECK(EXPECT(&member.node, got, 0).entry.buf == got + 8 * i);
		CHECK(has_pattern(got + 8 * i, 8, 1));
	}
	EXPECT_QUIET(&member.node);
	for (int i = 0; i < 2; i++) {
		OK(fi_close(&mcs[i]->fid));
		OK(fi_close(&srx_members[i].node.ep->fid));
	}
	free(sent);
	OK(fi_close(&srx->fid));
	OK(fi_close(&member.node.ep->fid));
	OK(fi_close(&member.node.cq->fid));
	OK(fi_close(&member.node.av->fid));
	OK(fi_close(&member.node.domain->fid));
	OK(fi_close(&member.eq->fid));
	OK(fi_close(&member.node.fabric->fid));
	fi_freeinfo(member.node.info);
}

MCAST_TEST(multicast_that_nobody_receives_takes_bounded_memory)
{
	struct mcast_member member;
	struct fid_mc *mc;
	size_t before;

	setenv("FI_WEFT_UNEXPECTED_MAX", "1M", 1);
	enter_loopback_netns();
	member = mcast_open(NULL);
	mc = mcast_join(&member, GROUP4, 0);
	before = resident_bytes();
	for (uint64_t i = 0; i < 1000; i++) {
		mcast_send(&member.node, mc, 32 * KIB, i);
		progress(&member.node);
	}
	CHECK(SANITIZED || resident_bytes() < before + 8 * MIB);
	mcast_recv(&member.node, 32 * KIB, 0);
	leave_and_close(&member, mc);
}

/* Each directed receive makes the endpoint create a peer. */
MCAST_TEST(multicast_from_an_unknown_source_is_kept_beside_the_many_peers_of_a_named_av)
{
	struct sockaddr_in group = { .sin_family = AF_INET, .sin_port = htons(7000) };
	struct mcast_member member;
	struct fid_mc *mc;

	EQUAL(inet_pton(AF_INET, GROUP4_IP, &group.sin_addr), 1);
	enter_loopback_netns();
	member = mcast_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN, .av_name = AV_NAME });
	mc = mcast_join(&member, &group, 0);
	for (uint32_t i = 2; i < 5000; i++)
		OK(fi_recv(member.node.ep, NULL, 0, NULL, insert_numbered(member.node.av, i),
			   NULL));
	mcast_send(&member.node, mc, 8, 1);
	EXPECT_QUIET(&member.node);
	EQUAL(mcast_recv(&member.node, 8, 1), FI_ADDR_NOTAVAIL);
	leave_and_close(&member, mc);
}

MCAST_TEST(multicast_groups_may_be_many_and_leave_nothing_behind)
{
	struct fid_mc *mcs[100];
	struct mcast_member member;
	size_t descriptors;
	char group[64];

	enter_loopback_netns();
	member = mcast_open(NULL);
	descriptors = count_descriptors();
	for (size_t i = 0; i < COUNT(mcs); i++) {
		snprintf(group, sizeof(group), "fi_sockaddr_in://239.1.3.%zu:7000", i);
		mcs[i] = mcast_join(&member, group, 0);
	}
	for (size_t i = 0; i < COUNT(mcs); i++)
		mcast_send(&member.node, mcs[i], 8, i);
	for (size_t i = 0; i < COUNT(mcs); i++)
		recv_pattern(&member.node, ANY, 8, i);
	for (size_t i = 0; i < COUNT(mcs); i++)
		OK(fi_close(&mcs[i]->fid));
	AWAIT_AT_MOST(count_descriptors, descriptors);
	mcast_close(&member);
}

static int try_join(const struct node *node, const char *group, uint64_t flags)
{
	struct fid_mc *mc;

	return fi_join(node->ep, group, flags, &mc, NULL);
}

MCAST_TEST(multicast_joins_that_cannot_work_are_refused)
{
	struct fi_eq_entry entry;
	struct mcast_member member;
	struct fid_mc *mc;
	struct node node;
	uint32_t type;

	enter_loopback_netns();
	member = mcast_open(&(struct setup){ .disabled = true });
	EQUAL(try_join(&member.node, GROUP4, 0), -FI_EOPBADSTATE);
	OK(fi_enable(member.node.ep));
	EQUAL(try_join(&member.node, GROUP4, FI_MORE), -FI_EBADFLAGS);
	EQUAL(try_join(&member.node, NULL, 0), -FI_EINVAL);
	EQUAL(try_join(&member.node, "nonsense", 0), -FI_EINVAL);
	EQUAL(try_join(&member.node, "fi_sockaddr_in://127.0.0.1:7000", 0), -FI_EINVAL);
	EQUAL(try_join(&member.node, GROUP6, 0), -FI_EINVAL);
	EQUAL(fi_join(member.node.ep, GROUP4, 0, NULL, NULL), -FI_EINVAL);
	node = node_view(&member.node, node_add_ep(&member.node), member.node.cq);
	EQUAL(try_join(&node, GROUP4, 0), -FI_ENOEQ);
	OK(fi_close(&node.ep->fid));

	/* Closing the group also removes its unread FI_JOIN_COMPLETE event. */
	OK(fi_join(member.node.ep, GROUP4, 0, &mc, NULL));
	EQUAL(try_join(&member.node, GROUP4, FI_RECV), -FI_EADDRINUSE);
	EQUAL(fi_close(&member.node.ep->fid), -FI_EBUSY);
	OK(fi_close(&mc->fid));
	EQUAL(fi_eq_read(member.eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
	mcast_close(&member);

	member = mcast_open(&(struct setup){ .caps = FI_RECV });
	EQUAL(try_join(&member.node, GROUP4, FI_SEND), -FI_EINVAL);
	mcast_close(&member);
	member = mcast_open(&(struct setup){ .node = "::1" });
	EQUAL(try_join(&member.node, GROUP6, 0), -FI_EADDRNOTAVAIL);
	mcast_close(&member);
	for (int i = 0; i < 2; i++) {
		node = node_open(&(struct setup){ .type = i ? FI_EP_DGRAM : FI_EP_RDM,
						  .addr_format = FI_ADDR_STR });
		EQUAL(try_join(&node, GROUP4, 0), -FI_EOPNOTSUPP);
		EQUAL(tsend_flags(&node, NULL, 0, 0, 0, NULL, FI_MULTICAST), -FI_EBADFLAGS);
		node_close(&node);
	}
}

MCAST_TEST(multicast_cannot_be_received_while_its_port_is_taken)
{
	const struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(GROUP_PORT) };
	struct mcast_member member;
	size_t descriptors;
	int holder;

	enter_loopback_netns();
	member = mcast_open(NULL);
	descriptors = count_descriptors();
	holder = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	OK(bind(holder, (const struct sockaddr *)&any, sizeof(any)));
	EQUAL(try_join(&member.node, GROUP4, 0), -FI_EADDRINUSE);
	close(holder);
	AWAIT_AT_MOST(count_descriptors, descriptors);
	leave_and_close(&member, mcast_join(&member, GROUP4, 0));
}

MCAST_TEST(multicast_sends_that_cannot_work_are_refused)
{
	uint8_t *buf = pattern(LONGEST + 1, 0);
	struct mcast_member member, other;
	struct fid_mc *mc;
	fi_addr_t addr;

	enter_loopback_netns();
	member = mcast_open_in_team(NULL);
	other = mcast_open(NULL);
	exchange(&member.node, 0);
	mc = mcast_join(&member, GROUP4, 0);
	addr = fi_mc_addr(mc);
	EQUAL(tsend_flags(&member.node, buf, LONGEST + 1, addr, 0, NULL, FI_MULTICAST),
	      -FI_EMSGSIZE);
	EQUAL(tsend_flags(&member.node, buf, 8, addr, 0, NULL, 0), -FI_EINVAL);
	EQUAL(tsend_flags(&member.node, buf, 8, 0, 0, NULL, FI_MULTICAST), -FI_EINVAL);
	EQUAL(tsend_flags(&other.node, buf, 8, addr, 0, NULL, FI_MULTICAST), -FI_EINVAL);
	EQUAL(fi_recv(member.node.ep, buf, 8, NULL, addr, NULL), -FI_EINVAL);
	OK(fi_close(&mc->fid));
	mc = mcast_join(&member, GROUP4, 0);
	EQUAL(tsend_flags(&member.node, buf, 8, addr, 0, NULL, FI_MULTICAST), -FI_EINVAL);
	mcast_expect_none(&member.node);
	free(buf);
	mcast_close(&other);
	leave_and_close(&member, mc);
}

static const char *const device_lists[] = { "shm,udp", "shm", NULL };

MCAST_TEST_EACH(multicast_is_offered_only_where_it_works, device_lists)
{
	struct fi_info *hints, *info = NULL;

	setenv("FI_WEFT_DEVICES", variant, 1);
	hints = hints_for(&(struct setup){ .caps = FI_MULTICAST });
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	hints->ep_attr->type = FI_EP_UNSPEC;
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info),
	      variant_has("udp") ? 0 : -FI_ENODATA);
	for (const struct fi_info *each = info; each; each = each->next) {
		EQUAL(each->ep_attr->type, FI_EP_DGRAM);
		CHECK(each->caps & each->tx_attr->caps & FI_MULTICAST);
	}
	fi_freeinfo(info);
	hints->caps &= ~FI_MSG;
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}
