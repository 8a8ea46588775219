/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes that succeed. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/region.h"
#include "common/system.h"
#include "functional/sizes.h"

#define ROOM (3 * MIB + 64)

static void write_and_read_back(const struct side *side, size_t len, size_t at)
{
	const struct node *node = &side->node;
	const struct remote to = remote_offset(side->peer, at);
	uint8_t *own = side->own.bytes + 1;

	if (!rank) {
		fill(own, len, len);
		POST(node, fi_write(node->ep, own, len, side->own.desc, 1, to.addr, to.key, own));
		EQUAL(EXPECT(node, own, 0).entry.flags, FI_RMA | FI_WRITE);
	}
	meet_with_progress(node, !rank);
	if (rank) {
		CHECK(has_pattern(side->shared.bytes + at, len, len));
		CHECK(all_zero(side->shared.bytes, at) &&
		      all_zero(side->shared.bytes + at + len, 32));
		fill(side->shared.bytes + at, len, ~len);
	}
	meet_with_progress(node, !rank);
	if (!rank) {
		POST(node, fi_read(node->ep, own, len, side->own.desc, 1, to.addr, to.key, own));
		EQUAL(EXPECT(node, own, 0).entry.flags, FI_RMA | FI_READ);
		CHECK(has_pattern(own, len, ~len) && !own[-1] && all_zero(own + len, 32));
	}
	meet_with_progress(node, !rank);
	memset(side->shared.bytes, 0, at + len);
	meet_with_progress(node, !rank);
}

static void every_size(void)
{
	struct side side = side_open(ROOM, NULL);

	for (size_t i = 0; i < COUNT(sizes); i++)
		write_and_read_back(&side, sizes[i], i % 3 * 5);
	side_close(&side);
}

TEST_IN_EVERY_MODE(writes_and_reads_of_every_size_are_exact)
{
	every_size();
}

SHM_TEST(writes_and_reads_are_exact_without_cross_memory_attach_or_bounce_buffers)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	setenv("FI_WEFT_SHM_BULK_AREAS", "0", 1);
	every_size();
}

SHM_TEST(writes_and_reads_are_exact_when_cross_memory_reads_are_refused)
{
	refuse_syscall(SYS_process_vm_readv);
	every_size();
}

SHM_TEST(writes_and_reads_are_exact_when_cross_memory_writes_are_refused)
{
	refuse_syscall(SYS_process_vm_writev);
	every_size();
}

/*
 * The target's own store to the first byte stands for any later write, which a repeated copy would
 * undo.
 */
SHM_TEST(a_write_that_falls_back_from_cross_memory_attach_writes_no_byte_twice)
{
	const size_t len = 64 * MIB;
	struct side side = side_open(len, NULL);
	_Atomic uint8_t *const first = (_Atomic uint8_t *)side.shared.bytes;
	int context;

	exchange(&side.node, side.other);
	if (rank) {
		for (const double end = seconds() + WAIT_LIMIT; !*first; progress(&side.node))
			CHECK(seconds() < end);
		*first = 2;
		refuse_syscall(SYS_process_vm_readv);
	} else {
		memset(side.own.bytes, 1, len);
		OK(write_flags(&side, 0, len, side.peer, &context, 0));
	}
	barrier();
	if (!rank)
		EXPECT(&side.node, &context, 0);
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || (*first == 2 && !memchr(side.shared.bytes, 0, len)));
	side_close(&side);
}

enum { PIECES = 16, PIECE = 20000, WHOLE = PIECES * PIECE };

/* Cuts @len into @count lengths, some of them empty. */
static void cut(size_t len, size_t *lens, size_t count, uint64_t *seed)
{
	for (size_t i = 0; i < count; len -= lens[i++])
		lens[i] = i == count - 1 ? len : next_random(seed) % (len + 1);
}

/* Writes or reads with random local and remote vectors, and applies the same transfer to @model. */
static void transfer_vectors(const struct side *side, struct remote remote, uint8_t *model,
			     bool write, uint64_t *seed)
{
	const size_t len = next_random(seed) % (next_random(seed) % 2 ? 300 : WHOLE / 4);
	struct fi_rma_iov targets[4];
	struct iovec iov[8];
	void *descs[8];
	size_t lens[8] = { 0 };
	uint8_t *flat = pattern(len, *seed);
	const struct fi_msg_rma msg = { iov,  descs,   1 + next_random(seed) % COUNT(iov),
					1,    targets, 1 + next_random(seed) % COUNT(targets),
					flat, 0 };

	cut(len, lens, msg.rma_iov_count, seed);
	for (size_t i = 0, done = 0; i < msg.rma_iov_count; done += lens[i++]) {
		const size_t at = next_random(seed) % (WHOLE - lens[i]);

		targets[i] = (struct fi_rma_iov){ remote.addr + at, lens[i], remote.key };
		memcpy(write ? model + at : flat + done, write ? flat + done : model + at, lens[i]);
	}
	cut(len, lens, msg.iov_count, seed);
	for (size_t i = 0, done = 0; i < msg.iov_count; done += lens[i++]) {
		iov[i] = (struct iovec){ side->own.bytes + (COUNT(iov) - 1 - i) * WHOLE / 4,
					 lens[i] };
		descs[i] = side->own.desc;
		if (write)
			memcpy(iov[i].iov_base, flat + done, lens[i]);
	}
	POST(&side->node, (write ? fi_writemsg : fi_readmsg)(side->node.ep, &msg, 0));
	EXPECT(&side->node, flat, 0);
	for (size_t i = 0, done = 0; i < msg.iov_count; done += lens[i++])
		CHECK(!memcmp(iov[i].iov_base, flat + done, lens[i]));
	free(flat);
}

TEST_IN_EVERY_MODE(vectors_on_both_sides_reach_a_scattered_region)
{
	struct side side = side_open(2 * (size_t)WHOLE, NULL);
	uint8_t *model = calloc(1, WHOLE);
	struct iovec pieces[PIECES];
	struct remote remote;
	struct fid_mr *mr;
	uint64_t seed = 1;

	CHECK(model && side.node.info->domain_attr->mr_iov_limit >= PIECES);
	for (size_t i = 0; i < PIECES; i++)
		pieces[i] = (struct iovec){ side.shared.bytes + i * 7 % PIECES * 2 * PIECE, PIECE };
	mr = mr_open(&side.node, pieces, PIECES, REMOTE, NULL);
	remote = exchange_keys(&side.node, mr);
	for (int round = 0; !rank && round < 200; round++)
		transfer_vectors(&side, remote, model, round % 3 != 2, &seed);
	if (!rank) {
		POST(&side.node, read_flags(&side, 0, WHOLE, remote, model, 0));
		EXPECT(&side.node, model, 0);
		CHECK(!memcmp(side.own.bytes, model, WHOLE));
		fill(side.own.bytes, WHOLE, 9);
		POST(&side.node, write_flags(&side, 0, WHOLE, remote, model, 0));
		EXPECT(&side.node, model, 0);
	}
	meet_with_progress(&side.node, !rank);
	fill(model, WHOLE, 9);
	for (size_t i = 0; rank && i < PIECES; i++) {
		CHECK(!memcmp(pieces[i].iov_base, model + i * PIECE, PIECE));
		CHECK(all_zero((uint8_t *)pieces[i].iov_base + PIECE, PIECE));
	}
	release_key(&side.node, remote);
	OK(fi_close(&mr->fid));
	free(model);
	side_close(&side);
}

TEST_IN_EVERY_MODE(the_vector_calls_have_one_target)
{
	struct side side = side_open(KIB, NULL);
	const struct node *node = &side.node;
	const struct iovec out[] = { { side.own.bytes, 3 }, { side.own.bytes + 10, 3 } };
	const struct iovec in[] = { { side.own.bytes + 22, 4 }, { side.own.bytes + 20, 2 } };
	void *descs[] = { side.own.desc, side.own.desc };

	memcpy(side.own.bytes, "abc.......def", sizeof("abc.......def"));
	POST(node,
	     fi_writev(node->ep, out, descs, 2, side.other, side.peer.addr, side.peer.key, NULL));
	POST(node,
	     fi_readv(node->ep, in, descs, 2, side.other, side.peer.addr, side.peer.key, descs));
	EXPECT(node, NULL, 0);
	EXPECT(node, descs, 0);
	CHECK(!strcmp((char *)side.own.bytes + 20, "efabcd"));
	side_close(&side);
}

TEST_IN_EVERY_MODE(an_injected_write_frees_its_buffer_and_leaves_no_completion)
{
	struct side side = side_open(64 * KIB, NULL);
	const struct node *node = &side.node;
	uint8_t buf[4097];
	size_t at = 0;

	/* The longest inject goes first, and so before there is a connection. */
	for (size_t len = 4096; !rank && len; at += len, len /= 2) {
		fill(buf, len, len);
		POST(node,
		     fi_inject_write(node->ep, buf, len, 1, side.peer.addr + at, side.peer.key));
		memset(buf, 0, len);
	}
	if (!rank) {
		EQUAL(fi_inject_write(node->ep, buf, sizeof(buf), 1, side.peer.addr, side.peer.key),
		      -FI_EMSGSIZE);
		POST(node, read_flags(&side, 0, 1, side.peer, buf, 0));
		EXPECT(node, buf, 0);
	}
	meet_with_progress(node, !rank);
	for (size_t len = 4096; rank && len; at += len, len /= 2)
		CHECK(has_pattern(side.shared.bytes + at, len, len));
	side_close(&side);
}

TEST_IN_EVERY_MODE(remote_cq_data_comes_after_the_bytes)
{
	static const size_t lens[] = { 0, 8, 3000, 50000, MIB };
	struct side side = side_open(MIB, NULL);
	const struct node *node = &side.node;
	const struct remote to = side.peer;

	for (size_t i = 0; i < COUNT(lens); i++) {
		const size_t len = lens[i];
		struct completion comp;

		fill(side.own.bytes, len, i);
		if (rank) {
			comp = EXPECT(node, NULL, 0);
			EQUAL(comp.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
			CHECK(comp.entry.data == ~len && comp.entry.len == len && comp.source == 0);
			CHECK(has_pattern(side.shared.bytes, len, i));
		} else if (len == 8) {
			POST(node, fi_inject_writedata(node->ep, side.own.bytes, len, ~len, 1,
						       to.addr, to.key));
		} else {
			POST(node, fi_writedata(node->ep, side.own.bytes, len, side.own.desc, ~len,
						1, to.addr, to.key, &side));
			EXPECT(node, &side, 0);
		}
		meet_with_progress(node, !rank);
	}
	side_close(&side);
}

/* Posts five operations that modify the target, of which one fetches, and three that only read. */
static void post_one_of_each(const struct side *side, struct remote at)
{
	const struct node *node = &side->node;
	uint8_t *own = side->own.bytes;
	void *desc = side->own.desc;

	POST(node, fi_inject_write(node->ep, own, 8, 1, at.addr, at.key));
	POST(node, write_flags(side, 0, 30000, at, NULL, 0));
	POST(node, write_flags(side, 0, MIB, at, NULL, 0));
	POST(node, fi_inject_atomic(node->ep, own, 1, 1, at.addr, at.key, FI_INT32, FI_SUM));
	POST(node, fi_fetch_atomic(node->ep, own, 1, desc, own + MIB, desc, 1, at.addr, at.key,
				   FI_INT32, FI_SUM, NULL));
	POST(node, fi_fetch_atomic(node->ep, NULL, 1, NULL, own + MIB, desc, 1, at.addr, at.key,
				   FI_INT32, FI_ATOMIC_READ, NULL));
	POST(node, read_flags(side, MIB, 8, at, NULL, 0));
	POST(node, read_flags(side, MIB, MIB, at, NULL, 0));
}

TEST_IN_EVERY_MODE(counters_tick_once_for_each_operation)
{
	static const uint64_t roles[] = { FI_WRITE, FI_READ, FI_REMOTE_WRITE, FI_REMOTE_READ, 0 };
	static const uint64_t counts[2][COUNT(roles)] = { { 4, 4, 0, 0, 0 }, { 0, 0, 4, 4, 5 } };
	struct side side = side_open(2 * MIB,
				     &(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	struct fid_cntr *cntrs[COUNT(roles) + 1] = { NULL };
	struct remote remote;
	struct fid_mr *mr;

	for (size_t i = 0; i < COUNT(roles); i++) {
		cntrs[i] = cntr_open(&side.node);
		if (roles[i])
			OK(fi_ep_bind(side.node.ep, &cntrs[i]->fid, roles[i]));
	}
	mr = mr_open(&side.node, &(struct iovec){ side.shared.bytes, MIB }, 1, REMOTE, cntrs[4]);
	remote = exchange_keys(&side.node, mr);
	if (!rank)
		post_one_of_each(&side, remote);
	for (size_t i = COUNT(roles); i--;)
		OK(fi_cntr_wait(cntrs[i], counts[rank][i], WAIT_LIMIT_MS));
	meet_with_progress(&side.node, !rank);
	for (size_t i = 0; i < COUNT(roles); i++)
		CHECK(fi_cntr_read(cntrs[i]) == counts[rank][i] && !fi_cntr_readerr(cntrs[i]));
	CHECK(!try_completion(&side.node, &(struct completion){ 0 }));

	EQUAL(fi_close(&cntrs[4]->fid), -FI_EBUSY);
	OK(fi_close(&mr->fid));
	release_key(&side.node, remote);
	side_close_with(&side, cntrs);
}

TEST_IN_EVERY_MODE(a_target_that_makes_no_call_still_serves)
{
	struct side side = side_open(2 * MIB, &(struct setup){ .progress = FI_PROGRESS_AUTO });
	const struct node *node = &side.node;
	const uint64_t one = 1;

	if (rank) {
		while (!atomic_load((_Atomic uint64_t *)(void *)(side.shared.bytes + MIB)))
			continue;
		CHECK(has_pattern(side.shared.bytes, MIB, 4));
	} else {
		fill(side.own.bytes, MIB, 4);
		POST(node, write_flags(&side, 0, MIB, side.peer, NULL, 0));
		POST(node, read_flags(&side, MIB, MIB, side.peer, &side, 0));
		EXPECT(node, NULL, 0);
		EXPECT(node, &side, 0);
		CHECK(has_pattern(side.own.bytes + MIB, MIB, 4));
		POST(node, fi_inject_write(node->ep, &one, sizeof(one), 1, side.peer.addr + MIB,
					   side.peer.key));
	}
	side_close(&side);
}

TEST_IN_EVERY_MODE(an_endpoint_reaches_its_own_regions)
{
	const struct setup setup = with_mr_mode(variant, (struct setup){ 0 });
	struct side side = { node_open(&setup), .other = 0 };

	EQUAL(insert_rank(&side.node, 0), 0);
	side.shared = region_open(&side.node, MIB, REMOTE);
	side.own = region_open(&side.node, 2 * MIB, LOCAL);
	publish_key(side.shared.mr);
	side.peer = import_key(&side.node, 0);
	for (size_t len = 1; len <= MIB; len *= 16) {
		fill(side.own.bytes, len, len);
		POST(&side.node, write_flags(&side, 0, len, side.peer, NULL, 0));
		POST(&side.node, read_flags(&side, MIB, len, side.peer, &side, 0));
		EXPECT(&side.node, NULL, 0);
		EXPECT(&side.node, &side, 0);
		CHECK(has_pattern(side.shared.bytes, len, len) &&
		      has_pattern(side.own.bytes + MIB, len, len));
	}
	side_close(&side);
}

TEST(an_endpoint_with_counters_alone_and_a_target_with_nothing_work)
{
	const struct setup setup = with_mr_mode("", (struct setup){ .progress = FI_PROGRESS_AUTO });
	struct node node = node_open(&setup);
	const struct region region = region_open(&node, MIB, REMOTE);
	uint8_t *payload = pattern(MIB, 1);
	const uint64_t key = fi_mr_key(region.mr);
	struct fid_cntr *cntr = cntr_open(&node);
	struct fid_ep *eps[2];
	fi_addr_t target;

	node.info->tx_attr->caps = 0;
	for (int i = 0; i < 2; i++) {
		node.info->caps = FI_RMA | (i ? FI_REMOTE_WRITE : FI_WRITE);
		OK(fi_endpoint(node.domain, node.info, &eps[i], NULL));
		OK(fi_ep_bind(eps[i], &node.av->fid, 0));
	}
	EQUAL(fi_enable(eps[0]), -FI_ENOCQ);
	OK(fi_ep_bind(eps[0], &cntr->fid, FI_WRITE));
	OK(fi_enable(eps[0]));
	OK(fi_enable(eps[1]));
	target = insert_ep(&node, eps[1]);
	EQUAL(fi_read(eps[0], region.bytes, 1, NULL, target, 0, key, NULL), -FI_EOPNOTSUPP);
	OK(fi_write(eps[0], payload, MIB, NULL, target, 0, key, NULL));
	OK(fi_cntr_wait(cntr, 1, WAIT_LIMIT_MS));
	EQUAL(fi_recv(eps[1], payload, 1, NULL, ANY, NULL), -FI_EOPNOTSUPP);
	OK(fi_writedata(eps[0], "y", 1, NULL, 1, target, 0, key, NULL));
	EQUAL(fi_cntr_wait(cntr, 2, WAIT_LIMIT_MS), -FI_EAVAIL);
	EQUAL(fi_cntr_readerr(cntr), 1);

	OK(fi_read(node.ep, &target, 1, NULL, target, 0, key, eps));
	EXPECT_REMOTE_ERROR(&node, eps, FI_EOPNOTSUPP, "capabilities");
	OK(fi_close(&eps[0]->fid));
	OK(fi_close(&eps[1]->fid));
	CHECK(has_pattern(region.bytes, MIB, 1));
	free(payload);
	OK(fi_close(&cntr->fid));
	region_close(&region);
	node_close(&node);
}

TEST(injected_writes_arrive_though_their_endpoint_closes_at_once)
{
	struct side side = side_open(MIB, NULL);

	for (uint64_t i = 1; !rank && i <= 1000; i++)
		POST(&side.node, fi_inject_write(side.node.ep, &i, 8, 1, 8 * i, side.peer.key));
	if (!rank) {
		OK(fi_close(&side.node.ep->fid));
		side.node.ep = NULL;
	}
	meet(!rank);
	progress(&side.node);
	for (uint64_t i = 1; rank && i <= 1000; i++)
		CHECK(!memcmp(side.shared.bytes + 8 * i, &i, 8));
	side_close(&side);
}

TEST(a_closing_target_still_sends_the_results_of_what_it_has_counted)
{
	enum { FETCHES = 5, LEN = 64 * KIB };
	struct side side = side_open(MIB, NULL);
	struct fid_cntr *cntr = cntr_open(&side.node);
	struct fid_ep *ep = side.node.ep;

	OK(fi_ep_bind(ep, &cntr->fid, FI_REMOTE_READ));
	exchange(&side.node, side.other);
	for (size_t i = 0; !rank && i < FETCHES; i++)
		OK(fi_fetch_atomic(ep, NULL, LEN, NULL, side.own.bytes, NULL, 1, 0, side.peer.key,
				   FI_UINT8, FI_ATOMIC_READ, NULL));
	if (rank) {
		OK(fi_cntr_wait(cntr, FETCHES, WAIT_LIMIT_MS));
		board->words[0] = 1;
		OK(fi_close(&ep->fid));
		side.node.ep = NULL;
	}
	while (!board->words[0])
		nap(5e-3);
	for (size_t i = 0; !rank && i < FETCHES; i++)
		EXPECT(&side.node, NULL, 0);
	side_close_with(&side, (struct fid_cntr *[]){ cntr, NULL });
}

TEST(a_write_with_more_to_follow_leaves_with_the_next_or_by_progress)
{
	struct side side = side_open(4 * KIB, NULL);

	fill(side.own.bytes, 16, 1);
	for (size_t i = 0; !rank && i < 2; i++) {
		POST(&side.node, write_flags(&side, 0, 8, side.peer, NULL, FI_MORE));
		POST(&side.node,
		     write_flags(&side, 8, 8, remote_offset(side.peer, 8), NULL, i ? FI_MORE : 0));
		EXPECT(&side.node, NULL, 0);
		EXPECT(&side.node, NULL, 0);
	}
	meet_with_progress(&side.node, !rank);
	CHECK(!rank || has_pattern(side.shared.bytes, 16, 1));
	side_close(&side);
}
