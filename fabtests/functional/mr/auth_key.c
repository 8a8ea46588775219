/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions that only the holders of one authorization key may access. */
#include <rdma/fi_ext_weft.h>
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"

#define LEN MIB
#define FIRST "the first authorization key"
#define SECOND "the second authorization key"
#define ERROR_TEXT "authorization key"

/* The requested keys of the regions, named for the authorization key that each region has. */
enum { INHERITS = 1, FOR_FIRST, FOR_SECOND, FOR_NOBODY };

static struct iovec text(const char *key)
{
	return (struct iovec){ (void *)key, key ? strlen(key) : 0 };
}

/*
 * Adds an endpoint with its own authorization @key, which may be NULL. Its name goes on the board
 * at @slot.
 */
static struct fid_ep *add_ep(const struct node *node, const char *key, int slot)
{
	struct fi_ep_attr *attr = node->info->ep_attr;
	const struct fi_ep_attr before = *attr;
	size_t len = NAME_BYTES;
	struct fid_ep *ep;

	attr->auth_key = text(key).iov_base;
	attr->auth_key_size = text(key).iov_len;
	ep = node_add_ep(node);
	*attr = before;
	OK(fi_getname(&ep->fid, board->names[slot], &len));
	return ep;
}

static void expect(const struct side *side, const void *context, bool allowed)
{
	if (allowed)
		EXPECT(&side->node, context, 0);
	else
		EXPECT_REMOTE_ERROR(&side->node, context, FI_EACCES, ERROR_TEXT);
}

/*
 * Writes and reads nothing, one cache line, one packet, many packets, and enough for cross-memory
 * attach.
 */
static void try_transfers(const struct side *side, struct remote at, bool allowed)
{
	const size_t sizes[] = { 0, 8, 200, 12 * KIB, LEN };
	uint8_t *own = side->own.bytes;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		fill(own, sizes[i], i);
		OK(write_flags(side, 0, sizes[i], at, own, FI_COMPLETION));
		expect(side, own, allowed);
		fill(own, sizes[i], ~i);
		OK(read_flags(side, 0, sizes[i], at, own, FI_COMPLETION));
		expect(side, own, allowed);
		CHECK(has_pattern(own, sizes[i], allowed ? i : ~i));
	}
}

static void try_atomics(const struct side *side, struct remote at, bool allowed)
{
	struct fid_ep *ep = side->node.ep;
	const uint64_t five = 5;
	uint64_t old = 1;

	OK(fi_atomic(ep, &five, 1, NULL, side->other, at.addr, at.key, FI_UINT64, FI_ATOMIC_WRITE,
		     &old));
	expect(side, &old, allowed);
	OK(fi_fetch_atomic(ep, &five, 1, NULL, &old, NULL, side->other, at.addr, at.key, FI_UINT64,
			   FI_SUM, &old));
	expect(side, &old, allowed);
	EQUAL(old, allowed ? 5 : 1);
	OK(fi_compare_atomic(ep, &five, 1, NULL, &five, NULL, &old, NULL, side->other, at.addr,
			     at.key, FI_UINT64, FI_CSWAP_NE, &old));
	expect(side, &old, allowed);
	EQUAL(old, allowed ? 10 : 1);
}

static void try_every_path(const struct side *side, uint64_t key, bool allowed)
{
	try_transfers(side, (struct remote){ 0, key }, allowed);
	try_atomics(side, (struct remote){ 0, key }, allowed);
}

/* Tries the forbidden region @key beside the allowed region @open, which must stay zeros. */
static void try_beside_allowed_region(const struct side *side, uint64_t key, uint64_t open)
{
	const struct fi_rma_iov targets[] = { { 0, 8, open }, { 0, 8, key } };
	const struct iovec iov = { side->own.bytes, 16 };
	const struct fi_msg_rma both = { &iov, NULL, 1, side->other, targets, 2, (void *)&iov, 0 };
	const struct remote at = { 0, key };
	int contexts[2];

	fill(side->own.bytes, 16, 1);
	OK(fi_writemsg(side->node.ep, &both, FI_COMPLETION));
	expect(side, &iov, false);
	OK(fi_inject_write(side->node.ep, side->own.bytes, 8, side->other, 0, key));
	expect(side, NULL, false);
	OK(write_flags(side, 0, 8, at, contexts, FI_COMPLETION | FI_REMOTE_CQ_DATA));
	expect(side, contexts, false);
	/*
	 * An initiator with the wrong key gets the same error past the end, so it cannot learn the
	 * region's length.
	 */
	OK(write_flags(side, 0, 8, remote_offset(at, LEN), contexts, FI_COMPLETION));
	expect(side, contexts, false);

	OK(read_flags(side, 16, LEN - 16, (struct remote){ 0, open }, &contexts[0], FI_COMPLETION));
	OK(write_flags(side, 0, 8, at, &contexts[1], FI_COMPLETION));
	expect(side, &contexts[0], true);
	expect(side, &contexts[1], false);
}

static struct side open_initiator(const struct setup *setup, int slot)
{
	struct side side = { .node = node_open(setup) };

	side.other = insert_rank(&side.node, slot);
	side.own = region_open(&side.node, LEN, LOCAL);
	return side;
}

static void close_initiator(struct side *side)
{
	region_close(&side->own);
	node_close(&side->node);
}

static struct fid_mr *window_on(const struct node *node, const struct region *region)
{
	struct fi_weft_ops_mr *ops;
	struct fid_mr *window;

	OK(fi_open_ops(&node->domain->fid, FI_WEFT_MR_OPS, 0, (void **)&ops, NULL));
	OK(ops->window_open(region->mr, 0, LEN, REMOTE, 0, &window, NULL));
	return window;
}

static void run_target(const char *domain_key)
{
	const char *const keys[] = { NULL, FIRST, SECOND, "a key that no endpoint has" };
	struct node node =
		node_open(&(struct setup){ .caps = FI_RMA | FI_ATOMIC, .auth_key = domain_key });
	struct fid_ep *const eps[] = { add_ep(&node, FIRST, 2), add_ep(&node, SECOND, 3) };
	struct region regions[COUNT(keys)];
	struct fid_mr *window;

	for (size_t i = 0; i < COUNT(keys); i++)
		regions[i] = region_open_keyed(&node, LEN, INHERITS + i, text(keys[i]), 0);
	window = window_on(&node, &regions[FOR_FIRST - INHERITS]);
	board->words[0] = fi_mr_key(window);
	meet_with_progress(&node, 1);
	meet_with_progress(&node, 1);
	for (size_t i = 0; i < COUNT(keys); i++)
		CHECK(all_zero(regions[i].bytes, LEN));
	EXPECT_QUIET(&node);
	meet_with_progress(&node, 1);
	meet_with_progress(&node, 1);

	OK(fi_close(&window->fid));
	for (size_t i = 0; i < COUNT(keys); i++)
		region_close(&regions[i]);
	for (size_t i = 0; i < COUNT(eps); i++)
		OK(fi_close(&eps[i]->fid));
	node_close(&node);
}

static const char *const targets[] = { "keyed domain", "keyed domain, no CMA", "plain domain",
				       "key in the environment", NULL };

TEST_EACH(a_region_is_closed_to_every_auth_key_but_its_own, targets)
{
	const char *const domain_key = variant_has("keyed") ? FIRST : NULL;
	struct setup setup = { .caps = FI_RMA | FI_ATOMIC };
	struct side usual, first, second;
	uint64_t window;

	OK(setenv("FI_WEFT_SHM_CMA", variant_has("no CMA") ? "0" : "1", 1));
	if (variant_has("environment"))
		OK(setenv("FI_WEFT_AUTH_KEY", "a key that the program knows nothing of", 1));
	team(2);
	if (!rank) {
		run_target(domain_key);
		return;
	}
	meet(0);
	window = board->words[0];
	setup.auth_key = domain_key;
	usual = open_initiator(&setup, 0);
	setup.auth_key = FIRST;
	first = open_initiator(&setup, 2);
	setup.auth_key = SECOND;
	second = open_initiator(&setup, 3);

	try_every_path(&first, FOR_SECOND, false);
	try_beside_allowed_region(&first, FOR_SECOND, FOR_FIRST);
	try_every_path(&first, FOR_NOBODY, false);
	try_every_path(&second, FOR_FIRST, false);
	try_every_path(&second, window, false);
	try_every_path(&usual, FOR_SECOND, false);
	try_every_path(&usual, FOR_NOBODY, false);
	if (domain_key)
		try_every_path(&second, INHERITS, false);
	meet(0);
	meet(0);

	try_every_path(&first, FOR_FIRST, true);
	try_every_path(&first, window, true);
	try_every_path(&first, INHERITS, true);
	try_every_path(&second, FOR_SECOND, true);
	try_every_path(&usual, INHERITS, true);
	if (!domain_key)
		try_every_path(&second, INHERITS, true);
	meet(0);
	close_initiator(&usual);
	close_initiator(&first);
	close_initiator(&second);
}

/*
 * Tries a triggered write and a deferred read. Both wait for a counter, so they start inside
 * another call.
 */
static void try_triggered(const struct side *side, struct remote at, bool allowed)
{
	struct fid_cntr *trigger_cntr = cntr_open(&side->node), *ended = cntr_open(&side->node);
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold = { trigger_cntr, 1 } };
	const struct iovec iov = { side->own.bytes + 8, 8 };
	const struct fi_rma_iov target = { at.addr, 8, at.key };
	void *desc = side->own.desc;
	struct fi_op_rma op = { side->node.ep,
				{ &iov, &desc, 1, side->other, &target, 1, &op, 0 },
				FI_COMPLETION };
	struct fi_deferred_work work = { .threshold = 2,
					 .triggering_cntr = trigger_cntr,
					 .completion_cntr = ended,
					 .op_type = FI_OP_READ,
					 .op.rma = &op };

	fill(side->own.bytes, 8, 1);
	fill(side->own.bytes + 8, 8, 2);
	OK(write_flags(side, 0, 8, at, &context, FI_COMPLETION | FI_TRIGGER));
	OK(fi_control(&side->node.domain->fid, FI_QUEUE_WORK, &work));
	OK(fi_cntr_add(trigger_cntr, 2));
	expect(side, &context, allowed);
	expect(side, &op, allowed);
	CHECK(has_pattern(side->own.bytes + 8, 8, allowed ? 1 : 2));
	EQUAL(fi_cntr_read(ended), allowed);
	EQUAL(fi_cntr_readerr(ended), !allowed);
	OK(fi_close(&ended->fid));
	OK(fi_close(&trigger_cntr->fid));
}

static void try_by_raw_key(const struct side *side, bool allowed)
{
	const struct remote at = import_raw_key(&side->node, 0);

	try_transfers(side, at, allowed);
	OK(fi_mr_unmap_key(side->node.domain, at.key));
}

static void expose_region(const struct node *node, size_t count, bool allowed)
{
	uint8_t *bytes = map_pages(2 * LEN);
	const struct iovec pieces[] = { { bytes, LEN / count }, { bytes + LEN, LEN / count } };
	struct fid_cntr *cntr = cntr_open(node);
	const struct region region = { mr_open_keyed(node, pieces, count, REMOTE, cntr,
						     allowed ? FIRST : SECOND),
				       NULL, bytes, 2 * LEN };

	publish_key(region.mr);
	meet_with_progress(node, 1);
	meet_with_progress(node, 1);
	EQUAL(all_zero(bytes, 2 * LEN), !allowed);
	EQUAL(fi_cntr_read(cntr) > 0, allowed);
	region_close(&region);
	OK(fi_close(&cntr->fid));
}

TEST_IN_EVERY_MODE(an_auth_key_holds_for_raw_keys_pieces_and_triggered_work)
{
	struct side side = side_open(LEN, &(struct setup){ .auth_key = FIRST });

	for (size_t round = 0; round < 4; round++) {
		const bool allowed = round % 2;
		struct remote at;

		if (!rank) {
			expose_region(&side.node, 1 + round / 2, allowed);
			continue;
		}
		meet_with_progress(&side.node, 0);
		at = import_key(&side.node, 0);
		try_transfers(&side, at, allowed);
		try_triggered(&side, at, allowed);
		release_key(&side.node, at);
		try_by_raw_key(&side, allowed);
		meet_with_progress(&side.node, 0);
	}
	side_close(&side);
}

static void write_to_self(const struct node *node, struct fid_ep *ep, fi_addr_t self, uint64_t key,
			  int error)
{
	OK(fi_write(ep, &key, sizeof(key), NULL, self, 0, key, &key));
	EXPECT(node, &key, error);
}

TEST(accesses_with_another_auth_key_are_counted_and_logged_sparingly)
{
	enum { TRIES = 200 };
	size_t lines = 0;
	struct region region;
	struct node node;
	const char *log;
	double start;

	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	OK(setenv("FI_LOG_SUBSYS", "ep_ctrl", 1));
	node = node_open(&(struct setup){ .caps = FI_RMA, .auth_key = FIRST });
	region = region_open_keyed(&node, 8, FOR_SECOND, text(SECOND), 0);
	EQUAL(insert_rank(&node, 0), 0);
	start = seconds();
	start_capture();
	for (int i = 0; i < TRIES; i++)
		write_to_self(&node, node.ep, 0, FOR_SECOND, FI_EACCES);
	log = stop_capture();
	CHECK(strstr(log, "refusing fi_sockaddr") && !strstr(log, FIRST) && !strstr(log, SECOND));
	for (const char *at = log; (at = strstr(at, "another " ERROR_TEXT)); at++)
		lines++;
	CHECK(lines >= 1 && (double)lines <= 1 + seconds() - start);
	EQUAL(stats_of(&node, 0).ep.denied, TRIES);
	region_close(&region);
	node_close(&node);
}

/* A domain has a limited number of key ids, and reuses an id once it is free. */
TEST(regions_stay_apart_among_hundreds_of_auth_keys)
{
	enum { REGIONS = 300 };
	struct node node = node_open(&(struct setup){ .caps = FI_RMA });
	const size_t initiators[] = { 0, REGIONS - 1 };
	struct region regions[REGIONS];
	char keys[REGIONS][32];

	for (size_t i = 0; i < REGIONS; i++) {
		snprintf(keys[i], sizeof(keys[i]), "authorization key %zu", i);
		regions[i] = region_open_keyed(&node, 8, i, text(keys[i]), 0);
	}
	for (size_t c = 0; c < COUNT(initiators); c++) {
		const size_t own = initiators[c];
		struct fid_ep *ep = add_ep(&node, keys[own], 1);
		const fi_addr_t self = insert_rank(&node, 1);

		for (size_t i = 0; i < REGIONS; i++)
			write_to_self(&node, ep, self, i, i == own ? 0 : FI_EACCES);
		region_close(&regions[own]);
		regions[own] = region_open_keyed(&node, 8, own, text(FIRST), 0);
		write_to_self(&node, ep, self, own, FI_EACCES);
		OK(fi_close(&ep->fid));
	}
	for (size_t i = 0; i < REGIONS; i++) {
		CHECK(all_zero(regions[i].bytes, 8));
		region_close(&regions[i]);
	}
	node_close(&node);
}
