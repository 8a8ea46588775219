/* SPDX-License-Identifier: BSD-2-Clause */
/* An encrypted connection changes its keys while it is busy. */
#include <stdlib.h>

#include "common/flow.h"
#include "common/stats.h"
#include "common/testbed.h"

#define KEYS 50
#define BATCHES_MAX 1000

static const char *const rates[] = { "both sides", "one side", "both sides, with loss", NULL };

NET_TEST_EACH(keys_change_under_load_and_every_message_arrives, rates)
{
	struct stats stats;
	struct node node;
	bool often;

	testbed_team("01");
	often = !rank || variant_has("both");
	if (often)
		setenv("FI_WEFT_REKEY", "16", 1);
	if (!rank && variant_has("loss"))
		testbed_add_loss(5);
	node = team_join(&(struct setup){ .auth_key = "the key of the job" });
	if (rank) {
		flow_follow(&node, 0);
	} else {
		struct flow *flow = flow_open(&node, 1);

		for (int i = 0; i < BATCHES_MAX && stats_of(&node, 1).peer.keys_used < KEYS; i++)
			flow_run(flow, 20);
		flow_close(flow);
	}
	meet_with_progress(&node, !rank);
	stats = stats_of(&node, !rank);
	if (often)
		CHECK(stats.peer.keys_used >= (rank ? KEYS / 5 : KEYS));
	else
		EQUAL(stats.peer.keys_used, 1);
	EQUAL(stats.ep.forged, 0);
	EQUAL(testbed_dropped() > 0, variant_has("loss"));
	team_close(&node);
}
