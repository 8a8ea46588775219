/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/mcast.h"

#include <sched.h>
#include <stdlib.h>

#include "common/command.h"
#include "common/system.h"

void enter_loopback_netns(void)
{
	enter_namespaces(CLONE_NEWNET);
	require("ip link set lo up");
}

struct mcast_member mcast_open(const struct setup *given)
{
	struct setup setup = given ? *given : (struct setup){ 0 };
	const bool disabled = setup.disabled;
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct mcast_member member;

	setup.type = FI_EP_DGRAM;
	setup.caps |= FI_MULTICAST;
	setup.addr_format = setup.addr_format ? setup.addr_format : FI_ADDR_STR;
	setup.disabled = true;
	member.node = node_open(&setup);
	OK(fi_eq_open(member.node.fabric, &attr, &member.eq, NULL));
	OK(fi_ep_bind(member.node.ep, &member.eq->fid, 0));
	if (!disabled)
		OK(fi_enable(member.node.ep));
	return member;
}

struct mcast_member mcast_open_in_team(const struct setup *given)
{
	const struct mcast_member member = mcast_open(given);

	barrier();
	for (int other = 0; other < team_size; other++)
		EQUAL(insert_rank(&member.node, other), other);
	barrier();
	return member;
}

void mcast_close(struct mcast_member *member)
{
	OK(fi_close(&member->node.ep->fid));
	member->node.ep = NULL;
	OK(fi_close(&member->eq->fid));
	node_close(&member->node);
}

struct fid_mc *mcast_join(const struct mcast_member *member, const void *group, uint64_t flags)
{
	static int context;
	struct fi_eq_entry entry;
	struct fid_mc *mc;
	uint32_t type;

	OK(fi_join(member->node.ep, group, flags, &mc, &context));
	EQUAL(fi_eq_sread(member->eq, &type, &entry, sizeof(entry), WAIT_LIMIT_MS, 0),
	      sizeof(entry));
	EQUAL(type, FI_JOIN_COMPLETE);
	CHECK(entry.fid == &mc->fid && entry.context == &context);
	return mc;
}

void mcast_send(const struct node *node, struct fid_mc *mc, size_t len, uint64_t tag)
{
	uint8_t *buf = pattern(len, tag);

	POST(node, tsend_flags(node, buf, len, fi_mc_addr(mc), tag, buf, FI_MULTICAST));
	EQUAL(EXPECT(node, buf, 0).entry.flags, FI_SEND | FI_TAGGED | FI_MULTICAST);
	free(buf);
}

fi_addr_t mcast_recv(const struct node *node, size_t len, uint64_t tag)
{
	uint8_t *buf = pattern(len, ~tag);
	struct completion comp;

	OK(fi_trecv(node->ep, buf, len, NULL, ANY, 0, UINT64_MAX, buf));
	comp = EXPECT(node, buf, 0);
	EQUAL(comp.entry.tag, tag);
	EQUAL(comp.entry.len, len);
	EQUAL(comp.entry.flags, FI_RECV | FI_TAGGED | FI_MULTICAST);
	CHECK(has_pattern(buf, len, tag));
	free(buf);
	return comp.source;
}

void mcast_expect_none(const struct node *node)
{
	int context;

	OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, &context));
	EXPECT_QUIET(node);
	OK(fi_cancel(&node->ep->fid, &context));
	EXPECT(node, &context, FI_ECANCELED);
}
