/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends up to FI_WEFT_EAGER_MAX complete with no receive posted, whichever protocol shm uses. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/node.h"
#include "common/system.h"

static const size_t lens[] = { 16 * KIB, 40 * KIB + 3, 64 * KIB };
static const char *const cma_states[] = { "with cross-memory attach", "where it is refused", NULL };

/* There are more ranks than the six peers for which an endpoint has bounce buffers. */
SHM_TEST_EACH(every_rank_can_send_before_any_receives, cma_states)
{
	enum { RANKS = 10 };
	struct node node;

	OK(setenv("FI_WEFT_CROWDED_HZ", "1G", 1));
	if (variant_has("refused"))
		refuse_syscall(SYS_process_vm_readv);
	node = team_open(RANKS, &(struct setup){ .cq.wait_obj = FI_WAIT_UNSPEC });
	for (size_t i = 0; i < COUNT(lens); i++) {
		for (int step = 1; step < RANKS; step++)
			send_pattern(&node, (fi_addr_t)(rank + step) % RANKS, lens[i], i);
	}
	barrier();
	for (size_t i = COUNT(lens); i--;) {
		for (int step = 1; step < RANKS; step++)
			recv_pattern(&node, (fi_addr_t)(rank + step) % RANKS, lens[i], i);
	}
	team_close(&node);
}

/*
 * The receiver's first cross-memory read fails, and the receive is posted while the payload arrives
 * by SAR.
 */
SHM_TEST(a_receive_matches_an_unexpected_message_whose_data_is_still_arriving)
{
	const size_t len = 64 * KIB;
	uint8_t *buf;
	struct node node;

	OK(setenv("FI_WEFT_CROWDED_HZ", "1G", 1));
	OK(setenv("FI_WEFT_SHM_BULK_AREAS", "0", 1));
	refuse_syscall(SYS_process_vm_readv);
	node = team_open(2, NULL);
	buf = pattern(len, (uint64_t)rank);
	exchange(&node, !rank);
	if (rank) {
		meet(0);
		OK(fi_tsend(node.ep, buf, len, NULL, 0, 1, buf));
		meet(0);
		EXPECT(&node, buf, 0);
	} else {
		meet(1);
		meet(1);
		team_stop(1);
		await_arrival(&node, 1, 1);
		EXPECT_QUIET(&node);
		OK(fi_trecv(node.ep, buf, len - 5, NULL, 1, 1, 0, buf));
		team_resume(1);
		EQUAL(EXPECT(&node, buf, FI_ETRUNC).entry.olen, 5);
		CHECK(has_pattern(buf, len - 5, 1));
	}
	team_close(&node);
	free(buf);
}

/*
 * Returns whether a long message arrives from a stopped sender, which only cross-memory attach can
 * do.
 */
static bool arrives_from_stopped_sender(const struct node *node)
{
	uint8_t *buf = pattern(MIB, (uint64_t)rank);
	struct completion comp;
	bool arrived = false;

	if (rank) {
		OK(fi_tsend(node->ep, buf, MIB, NULL, 0, 1, buf));
		EXPECT(node, buf, 0);
	} else {
		await_arrival(node, 1, 1);
		team_stop(1);
		OK(fi_trecv(node->ep, buf, MIB, NULL, 1, 1, 0, buf));
		for (int polls = 0; polls < 10000 && !arrived; polls++)
			arrived = try_completion(node, &comp);
		team_resume(1);
		EQUAL((arrived ? comp : next_completion(node)).entry.err, 0);
		CHECK(has_pattern(buf, MIB, 1));
		board->words[0] = arrived;
	}
	meet_with_progress(node, !rank);
	arrived = board->words[0];
	meet_with_progress(node, !rank);
	free(buf);
	return arrived;
}

SHM_TEST(cross_memory_attach_resumes_after_a_temporary_failure)
{
	const double deadline = seconds() + WAIT_LIMIT;
	struct node node;

	keep_capabilities(0);
	/* Without PR_SET_PTRACER, Yama lets only a process's ancestors read its memory. */
	team(2);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	node = team_join(NULL);
	exchange(&node, !rank);
	if (!arrives_from_stopped_sender(&node))
		test_skip("cross-memory attach is not allowed");
	OK(prctl(PR_SET_DUMPABLE, 0));
	barrier();
	CHECK(!arrives_from_stopped_sender(&node));
	CHECK(!arrives_from_stopped_sender(&node));
	OK(prctl(PR_SET_DUMPABLE, 1));
	while (!arrives_from_stopped_sender(&node))
		CHECK(seconds() < deadline);
	team_close(&node);
}
