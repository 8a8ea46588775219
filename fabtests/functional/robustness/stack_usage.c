/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Data and progress calls fit the small stacks of user-level threads. These tests take the deepest
 * paths; "functional -s 8" measures the calls of every other test.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/disk.h"
#include "common/flow.h"
#include "common/mcast.h"
#include "common/stack.h"
#include "common/system.h"
#include "common/testbed.h"

#define KEY "the key of a job with small stacks"

static const char *const keyings[] = { "no key", "keyed", NULL };

static struct setup measure_with_logging(void)
{
	stack_limit = 8 * KIB;
	/*
	 * Discard the log. Keep the stream unbuffered like stderr, for which the C library takes
	 * the most stack.
	 */
	stderr = fopen("/dev/null", "we");
	CHECK(stderr);
	setbuf(stderr, NULL);
	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_LOG_PROV", provider, 1);
	setenv("FI_WEFT_REKEY", "16", 1);
	return (struct setup){ .auth_key = variant_has("keyed") ? KEY : NULL };
}

static void exchange_and_lose_peer(const struct setup *setup)
{
	struct node node = team_join(setup);

	flow_both(&node, !rank, 100);
	meet_with_progress(&node, !rank);
	if (rank)
		perish();
	OK(fi_trecv(node.ep, NULL, 0, NULL, 1, 1, 0, &node));
	team_reap(1);
	CHECK(next_completion(&node).entry.err);
	CHECK(calls_measured > 100);
	node_close(&node);
}

TEST_EACH(connecting_sending_failing_and_logging_take_at_most_8_kib_of_stack, keyings)
{
	const struct setup setup = measure_with_logging();

	team(2);
	exchange_and_lose_peer(&setup);
}

UDP_NET_TEST_EACH(a_lossy_path_without_offload_takes_at_most_8_kib_of_stack, keyings)
{
	const struct setup setup = measure_with_logging();

	setenv("FI_WEFT_UDP_OFFLOAD", "0", 1);
	testbed_team("01");
	if (!rank)
		testbed_add_loss(2);
	exchange_and_lose_peer(&setup);
}

MCAST_TEST_EACH(multicast_takes_at_most_8_kib_of_stack, keyings)
{
	const struct setup setup = measure_with_logging();
	struct mcast_member member;
	struct fid_mc *group;

	enter_loopback_netns();
	member = mcast_open(&setup);
	group = mcast_join(&member, GROUP4, 0);
	for (uint64_t tag = 0; tag < 40; tag++) {
		mcast_send(&member.node, group, 100, tag);
		mcast_recv(&member.node, 100, tag);
	}
	CHECK(calls_measured > 40);
	OK(fi_close(&group->fid));
	mcast_close(&member);
}
