/* SPDX-License-Identifier: BSD-2-Clause */
/* Authentication succeeds, or a peer is refused, although datagrams of the handshake are lost. */
#include <stdio.h>
#include <stdlib.h>

#include "common/stats.h"
#include "common/testbed.h"

#define LOSSES 3

static const struct setup keyed = { .auth_key = "the key of the job" };

/* The handshake datagram to drop. Each name starts with the datagram's type number on the wire. */
static const char *const steps[] = {
	"1, HELLO", "1, HELLO with a flight", "2, COOKIE", "3, WELCOME", "11, PROOF", "4, REFUSE",
	NULL,
};

UDP_NET_TEST_EACH(a_keyed_handshake_retransmits_any_step_that_is_lost, steps)
{
	const bool refused = variant_has("REFUSE");
	struct node node;
	char match[128];

	testbed_team("01");
	snprintf(match, sizeof(match), "@th,72,8 %ld %s numgen inc mod 1000000 < %d",
		 strtol(variant, NULL, 10), variant_has("flight") ? "udp length > 200" : "",
		 LOSSES);
	if (!rank)
		testbed_drop_udp(match);
	node = team_join(refused && rank ? &(struct setup){ .auth_key = "another key" } : &keyed);
	if (refused && rank) {
		OK(fi_send(node.ep, NULL, 0, NULL, 0, &node));
		EXPECT(&node, &node, FI_EACCES);
	} else if (!refused) {
		(rank ? send_pattern : recv_pattern)(&node, rank ? 0 : ANY, 3000, 1);
		exchange(&node, !rank);
		EQUAL(stats_of(&node, !rank).peer.keys_used, 1);
	}
	meet_with_progress(&node, !rank);
	EQUAL(ep_stats_of(&node).denied > 0, refused && !rank);
	EQUAL(testbed_dropped(), LOSSES);
	team_close(&node);
}

static void serve_all(const struct node *node)
{
	for (int other = 0; other < team_size; other++) {
		if (other != rank)
			meet_with_progress(node, other);
	}
}

UDP_NET_TEST(simultaneous_keyed_connects_all_succeed_despite_heavy_loss)
{
	enum { RANKS = 4, ROUNDS = 4 };

	/*
	 * Do not linger: everything has arrived when the ranks close, but a last acknowledgement
	 * may be lost.
	 */
	setenv("FI_WEFT_LINGER_MS", "0", 1);
	testbed_team("0123");
	if (!rank)
		testbed_add_loss(25);
	for (int round = 0; round < ROUNDS; round++) {
		struct node node = team_join(&keyed);

		for (fi_addr_t to = 0; to < RANKS; to++)
			POST(&node, fi_tinject(node.ep, NULL, 0, to, 0));
		for (fi_addr_t from = 0; from < RANKS; from++) {
			recv_pattern(&node, from, 0, 0);
			EQUAL(stats_of(&node, from).peer.keys_used, from != (fi_addr_t)rank);
		}
		serve_all(&node);
		EQUAL(ep_stats_of(&node).denied, 0);
		team_close(&node);
	}
	CHECK(testbed_dropped() > 0);
}
