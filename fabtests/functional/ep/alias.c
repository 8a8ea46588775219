/* SPDX-License-Identifier: BSD-2-Clause */
/* Aliases of endpoints. */
#include <rdma/fi_trigger.h>

#include "common/region.h"

static uint64_t flags_of(struct fid_ep *ep, uint64_t side)
{
	OK(fi_control(&ep->fid, FI_GETOPSFLAG, &side));
	return side;
}

TEST(an_alias_has_default_flags_of_its_own)
{
	struct node node = team_open(1, &(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	struct fid_ep *sending, *both;
	int contexts[4] = { 0 };

	OK(fi_ep_alias(node.ep, &sending, FI_TRANSMIT | FI_COMPLETION));
	OK(fi_ep_alias(sending, &both, FI_RECV | FI_COMPLETION));
	EQUAL(flags_of(node.ep, FI_TRANSMIT), 0);
	EQUAL(flags_of(sending, FI_RECV), 0);
	EQUAL(flags_of(both, FI_TRANSMIT), FI_COMPLETION);

	OK(fi_send(node.ep, NULL, 0, NULL, 0, &contexts[0]));
	OK(fi_send(sending, NULL, 0, NULL, 0, &contexts[1]));
	EXPECT(&node, &contexts[1], 0);
	OK(fi_recv(sending, NULL, 0, NULL, ANY, &contexts[2]));
	OK(fi_recv(both, NULL, 0, NULL, ANY, &contexts[3]));
	EXPECT(&node, &contexts[3], 0);
	EXPECT_QUIET(&node);

	EQUAL(fi_close(&node.ep->fid), -FI_EBUSY);
	EQUAL(fi_close(&sending->fid), -FI_EBUSY);
	OK(fi_close(&both->fid));
	OK(fi_close(&sending->fid));
	team_close(&node);
}

TEST(an_alias_makes_plain_calls_triggered)
{
	struct node node = team_open(1, &(struct setup){ .caps = FI_TRIGGER });
	struct fid_cntr *trigger_cntr = cntr_open(&node);
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold = { trigger_cntr, 1 } };
	struct fid_ep *alias;

	EQUAL(fi_ep_alias(node.ep, &alias, FI_TRIGGER), -FI_EINVAL);
	EQUAL(fi_ep_alias(node.ep, &alias, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	EQUAL(fi_ep_alias(node.ep, &alias, FI_TRANSMIT | FI_PEEK), -FI_EBADFLAGS);
	OK(fi_ep_alias(node.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	OK(fi_tsend(alias, NULL, 0, NULL, 0, 5, &context));
	/* The triggered send belongs to the endpoint, so it outlives the alias. */
	OK(fi_close(&alias->fid));
	EXPECT_QUIET(&node);
	OK(fi_cntr_add(trigger_cntr, 1));
	EXPECT(&node, &context, 0);
	recv_pattern(&node, 0, 0, 5);
	OK(fi_close(&trigger_cntr->fid));
	team_close(&node);
}
