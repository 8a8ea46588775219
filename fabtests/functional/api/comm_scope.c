/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_LOCAL_COMM and FI_REMOTE_COMM: which hosts an endpoint may communicate with. */
#include "common/testbed.h"

static const char *const reaches[] = { "local", "remote", NULL };

/* Rank 0 has the restricted capabilities. Rank 1 is on its host, and rank 2 on another. */
NET_TEST_EACH(an_endpoint_keeps_to_the_hosts_that_it_asked_for, reaches)
{
	const uint64_t caps = variant_has("local") ? FI_LOCAL_COMM : FI_REMOTE_COMM;
	const int within = variant_has("local") ? 1 : 2, outside = 3 - within;
	struct node node;

	testbed_team("001");
	node = team_join(&(struct setup){ .caps = rank ? 0 : caps });
	if (rank != outside)
		exchange(&node, rank ? 0 : (fi_addr_t)within);
	if (rank != within) {
		OK(fi_send(node.ep, NULL, 0, NULL, rank ? 0 : (fi_addr_t)outside, &node));
		EXPECT(&node, &node, rank ? FI_ECONNREFUSED : FI_EHOSTUNREACH);
	}
	team_close(&node);
}

TEST(an_endpoint_reaches_no_further_than_its_domain)
{
	struct node node = node_open(&(struct setup){ .caps = FI_LOCAL_COMM });
	struct fi_info *info;
	struct fid_ep *ep;

	EQUAL(node.info->domain_attr->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM), FI_LOCAL_COMM);
	node.info->caps ^= FI_LOCAL_COMM | FI_REMOTE_COMM;
	EQUAL(fi_endpoint(node.domain, node.info, &ep, NULL), -FI_EINVAL);
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, node.info, &info), -FI_ENODATA);
	node_close(&node);
}
