/* SPDX-License-Identifier: BSD-2-Clause */
/* While a rank computes and no peer waits for it, weft wakes no thread and sets no timer. */
#include <stdlib.h>

#include "common/fault_inject.h"
#include "common/region.h"
#include "common/system.h"
#include "common/testbed.h"

#define WORK 500e-6 /* seconds */

struct activity {
	size_t wakeups;
	size_t timer_calls;
};

static struct activity activity_since(struct activity start)
{
	return (struct activity){ count_service_wakeups() - start.wakeups,
				  count_timer_calls() - start.timer_calls };
}

static void compute(double duration)
{
	for (const double end = seconds() + duration; seconds() < end;)
		continue;
}

/* Swaps two messages of @len each way, as a halo exchange does. @buf has room for three. */
static void exchange_halos(const struct node *node, uint8_t *buf, size_t len)
{
	for (size_t i = 1; i <= 2; i++)
		OK(fi_trecv(node->ep, buf + i * len, len, NULL, !rank, i, 0, NULL));
	for (size_t i = 1; i <= 2; i++)
		POST(node, fi_tsend(node->ep, buf, len, NULL, !rank, i, NULL));
	for (int i = 0; i < 4; i++)
		EXPECT(node, NULL, 0);
}

static const char *const halo_lens[] = { "8", "9000", "100000", "1048576", NULL };

/*
 * A rank that loses its CPU is rightly woken by its waiting peer. So the ranks go on until each has
 * had a quiet run, and the bound only tells activity in few steps from activity in each.
 */
TCP_NET_TEST_EACH(a_loop_of_work_and_exchanges_wakes_no_thread_and_sets_no_timer, halo_lens)
{
	enum { RUNS_MAX = 200, STEPS = 30 };
	const size_t len = strtoul(variant, NULL, 10);
	bool both_quiet = false;
	struct node node;
	uint8_t *buf;

	/* The test counts wake-ups. */
	run_alone();
	fault_inject_init();
	node = testbed_open("01", NULL);
	buf = pattern(3 * len, 0);
	/* Connecting needs the service thread, so it has started and has its name afterwards. */
	exchange_halos(&node, buf, len);
	for (int run = 0; !both_quiet; run++) {
		struct activity activity = activity_since((struct activity){ 0 });

		CHECK(run < RUNS_MAX);
		for (int step = 0; step < STEPS; step++) {
			compute(WORK);
			exchange_halos(&node, buf, len);
		}
		activity = activity_since(activity);
		if (activity.wakeups + activity.timer_calls < STEPS / 3)
			board->words[rank] = true;
		meet_with_progress(&node, !rank);
		both_quiet = board->words[0] && board->words[1];
		meet(!rank);
	}
	team_close(&node);
	free(buf);
}

/* Stays out of libfabric until weft has done nothing for @duration, which must come soon. */
static void await_quiet(double duration)
{
	enum { EVENTS_MAX = 20 };
	const struct activity start = activity_since((struct activity){ 0 });
	size_t events = 0;

	for (double end = seconds() + duration; seconds() < end; nap(0.02)) {
		const struct activity activity = activity_since(start);

		if (activity.wakeups + activity.timer_calls != events)
			end = seconds() + duration;
		events = activity.wakeups + activity.timer_calls;
		CHECK(events <= EVENTS_MAX);
	}
}

static const char *const placements[] = { "01", "00", NULL };

/*
 * The last exchange may leave a check for its acks behind. After that, the quiet must outlast the
 * timeout, and so any period that is derived from it. A posted receive is no reason to wake.
 */
NET_TEST_EACH(a_long_compute_phase_wakes_no_thread_and_sets_no_timer, placements)
{
	uint8_t *buf = pattern(3 * MIB, 0);
	struct node node;

	shorten_timeout();
	fault_inject_init();
	node = testbed_open(variant, NULL);
	exchange_halos(&node, buf, MIB);
	exchange_halos(&node, buf, 8);
	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 3, 0, &node));
	meet_with_progress(&node, !rank);
	await_quiet(1.2 * SHORT_TIMEOUT);
	barrier();
	POST(&node, fi_tinject(node.ep, NULL, 0, !rank, 3));
	EXPECT(&node, &node, 0);
	team_close(&node);
	free(buf);
}

static void wait_for_computing_peer(struct side *side, size_t len)
{
	if (variant_has("read")) {
		fill(side->own.bytes, len, 0);
		OK(read_flags(side, 0, len, side->peer, side, 0));
	} else {
		OK(fi_tsend(side->node.ep, side->own.bytes, len, NULL, 1, 1, side));
	}
	if (variant_has("close")) {
		OK(fi_close(&side->node.ep->fid));
		side->node.ep = NULL;
	} else if (variant_has("asleep")) {
		sleep_in_sread(&side->node, side);
	} else {
		EXPECT(&side->node, side, 0);
	}
	CHECK(has_pattern(side->own.bytes, len, 1));
}

static const char *const requests[] = { "a read",      "a read, asleep",
					"a long send", "a long send, asleep",
					"a close",     NULL };

/* Rank 1 has gone quiet, and makes no call until rank 0 has what it waits for. */
NET_TEST_EACH(a_rank_that_computes_serves_a_peer_that_waits_for_it, requests)
{
	const size_t len = 8 * MIB;
	struct setup setup = with_mr_mode("", (struct setup){ 0 });
	struct side side;

	fault_inject_init();
	testbed_team("01");
	setup.cq.wait_obj = rank ? FI_WAIT_NONE : FI_WAIT_UNSPEC;
	side = side_on(team_join(&setup), len);
	fill((rank ? side.shared : side.own).bytes, len, 1);
	exchange(&side.node, side.other);
	if (rank) {
		OK(fi_trecv(side.node.ep, side.own.bytes, len, NULL, ANY, 1, 0, &side));
		await_quiet(0.05);
	}
	barrier();
	if (!rank)
		wait_for_computing_peer(&side, len);
	barrier();
	if (rank && !variant_has("read")) {
		EXPECT(&side.node, &side, 0);
		CHECK(has_pattern(side.own.bytes, len, 1));
	}
	barrier();
	region_close(&side.own);
	region_close(&side.shared);
	node_close(&side.node);
}
