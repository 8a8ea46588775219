/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory registration, keys and memory windows. */
#include <pthread.h>
#include <rdma/fi_ext_weft.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/region.h"
#include "common/system.h"

static struct node open_in(const char *mode, enum fi_threading threading)
{
	const struct setup setup = with_mr_mode(mode, (struct setup){ .threading = threading });
	const struct node node = node_open(&setup);

	EQUAL(insert_rank(&node, 0), 0);
	return node;
}

static int write_byte(const struct node *node, uint64_t addr, uint64_t key)
{
	uint8_t byte;

	POST(node, fi_inject_write(node->ep, "x", 1, 0, addr, key));
	POST(node, fi_readmsg(node->ep, &(struct fi_msg_rma){ .context = &byte }, 0));
	for (int error = 0;;) {
		const struct completion comp = next_completion(node);

		if (comp.entry.op_context == &byte)
			return error;
		error = comp.entry.err;
	}
}

TEST(bad_registrations_are_refused)
{
	struct node node = open_in("", 0);
	struct iovec pieces[65] = { { &node, SIZE_MAX } };
	const struct fi_mr_attr keyed = { .auth_key_size = 1 };
	struct fid_mr *mrs[3];

	EQUAL(fi_mr_regv(node.domain, pieces, 1, REMOTE, 0, 1, 0, mrs, NULL), -FI_EINVAL);
	pieces[0] = pieces[1] = (struct iovec){ NULL, SIZE_MAX / 2 + 1 };
	EQUAL(fi_mr_regv(node.domain, pieces, 2, REMOTE, 0, 1, 0, mrs, NULL), -FI_EINVAL);
	EQUAL(fi_mr_regv(node.domain, pieces + 2, 65, REMOTE, 0, 1, 0, mrs, NULL), -FI_EINVAL);
	EQUAL(fi_mr_reg(node.domain, &node, 1, REMOTE, 1, 1, 0, mrs, NULL), -FI_EINVAL);
	EQUAL(fi_mr_reg(node.domain, &node, 1, REMOTE, 0, 1, FI_FENCE, mrs, NULL), -FI_EBADFLAGS);
	EQUAL(fi_mr_reg(node.domain, &node, 1, REMOTE, 0, FI_KEY_NOTAVAIL, 0, mrs, NULL),
	      -FI_EKEYREJECTED);
	EQUAL(fi_mr_regattr(node.domain, FULL_MR_ATTR(&keyed), 0, mrs), -FI_EINVAL);

	/* Only regions with remote access need unique keys. */
	OK(fi_mr_reg(node.domain, pieces, 1, LOCAL, 0, 1, 0, &mrs[0], NULL));
	EQUAL(write_byte(&node, 0, 1), FI_ENOKEY);
	OK(fi_mr_reg(node.domain, pieces, 1, REMOTE, 0, 1, 0, &mrs[1], NULL));
	EQUAL(fi_mr_reg(node.domain, pieces, 1, REMOTE, 0, 1, 0, &mrs[2], NULL), -FI_ENOKEY);
	OK(fi_mr_reg(node.domain, pieces, 1, LOCAL, 0, 1, 0, &mrs[2], NULL));
	OK(fi_close(&mrs[0]->fid));
	OK(fi_close(&mrs[2]->fid));
	OK(write_byte(&node, 0, 1));
	OK(fi_close(&mrs[1]->fid));
	node_close(&node);
}

TEST(each_of_a_hundred_thousand_regions_is_found)
{
	const size_t count = SCALED_DOWN ? 5000 : 100000;
	struct node node = open_in("", 0);
	struct fid_mr **mrs = calloc(count, sizeof(struct fid_mr *));
	uint8_t *bytes = map_pages(count);

	CHECK(mrs);
	for (size_t i = 0; i < count; i++)
		OK(fi_mr_reg(node.domain, bytes + i, 1, REMOTE, 0, i << 20, 0, &mrs[i], NULL));
	for (size_t i = 0; i < count; i += 3)
		OK(fi_close(&mrs[i]->fid));
	for (size_t i = 0; i < count; i++) {
		EQUAL(write_byte(&node, 0, i << 20), i % 3 ? 0 : FI_ENOKEY);
		CHECK(bytes[i] == (i % 3 ? 'x' : 0));
		if (i % 3)
			OK(fi_close(&mrs[i]->fid));
	}
	free(mrs);
	node_close(&node);
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

TEST(provider_keys_are_random_and_not_reused)
{
	enum { KEYS = 4000 };
	static uint64_t keys[KEYS];
	struct node node = open_in("PROV_KEY", 0);

	for (size_t i = 0; i < KEYS; i++) {
		struct fid_mr *mr;

		OK(fi_mr_reg(node.domain, &node, 1, REMOTE, 0, 7, 0, &mr, NULL));
		keys[i] = fi_mr_key(mr);
		OK(fi_close(&mr->fid));
	}
	/*
	 * Each bit must differ from the previous key's about half of the time. The bound is 12
	 * standard deviations.
	 */
	for (int bit = 0; bit < 64; bit++) {
		int changes = 0;

		for (size_t i = 1; i < KEYS; i++)
			changes += (int)((keys[i] ^ keys[i - 1]) >> bit & 1);
		CHECK(abs(changes - KEYS / 2) < 400);
	}
	qsort(keys, KEYS, sizeof(*keys), compare_keys);
	for (size_t i = 1; i < KEYS; i++)
		CHECK(keys[i] != keys[i - 1]);
	node_close(&node);
}

static int write_by_raw_key(const struct node *node, uint64_t base, uint8_t *raw, size_t len)
{
	uint64_t key;
	int error;

	OK(fi_mr_map_raw(node->domain, base, raw, len, &key, 0));
	error = write_byte(node, base, key);
	OK(fi_mr_unmap_key(node->domain, key));
	EQUAL(fi_mr_unmap_key(node->domain, key), -FI_EINVAL);
	return error;
}

TEST_IN_EVERY_MODE(every_bit_of_a_raw_key_counts)
{
	struct node node = open_in(variant, 0);
	const struct region region = region_open(&node, KIB, REMOTE);
	const size_t key_size = node.info->domain_attr->mr_key_size;
	uint64_t base, key;
	uint8_t raw[64];
	size_t len = 0;

	EQUAL(fi_mr_raw_attr(region.mr, &base, NULL, &len, 0), -FI_ETOOSMALL);
	CHECK(len > 8 && len <= sizeof(raw));
	len--;
	EQUAL(fi_mr_raw_attr(region.mr, &base, raw, &len, 0), -FI_ETOOSMALL);
	OK(fi_mr_raw_attr(region.mr, &base, raw, &len, 0));
	EQUAL(base, mr_mode_of(&node) & FI_MR_VIRT_ADDR ? (uintptr_t)region.bytes : 0);
	EQUAL(fi_mr_map_raw(node.domain, base, raw, len - 1, &key, 0), -FI_EINVAL);
	for (size_t bit = 0; bit < 8 * len; bit++) {
		raw[bit / 8] ^= 1U << bit % 8;
		EQUAL(write_by_raw_key(&node, base, raw, len), FI_ENOKEY);
		raw[bit / 8] ^= 1U << bit % 8;
	}
	if (mr_mode_of(&node) & FI_MR_RAW)
		EQUAL(write_by_raw_key(&node, base, raw, 8), FI_ENOKEY);
	CHECK(mr_mode_of(&node) & FI_MR_RAW ? key_size == len : key_size == 8);
	OK(write_by_raw_key(&node, base, raw, len));
	EQUAL(region.bytes[0], 'x');

	len = key_size;
	OK(fi_mr_raw_attr(region.mr, &base, raw, &len, 0));
	OK(write_by_raw_key(&node, base, raw, len));
	region_close(&region);
	node_close(&node);
}

static const struct fi_weft_ops_mr *window_ops(const struct node *node)
{
	void *ops;

	EQUAL(fi_open_ops(&node->domain->fid, "other", 0, &ops, NULL), -FI_ENOSYS);
	OK(fi_open_ops(&node->domain->fid, FI_WEFT_MR_OPS, 0, &ops, NULL));
	return ops;
}

static void use_window(const struct side *side, struct remote window)
{
	const struct node *node = &side->node;

	fill(side->own.bytes, 200, 1);
	POST(node, write_flags(side, 0, 200, window, NULL, 0));
	EXPECT(node, NULL, 0);
	POST(node, write_flags(side, 0, 201, window, NULL, 0));
	EXPECT_REMOTE_ERROR(node, NULL, FI_EACCES, "outside");
	POST(node, write_flags(side, 0, 1, remote_offset(window, (uint64_t)-1), NULL, 0));
	EXPECT_REMOTE_ERROR(node, NULL, FI_EACCES, "outside");
	POST(node, read_flags(side, 0, 1, window, NULL, 0));
	EXPECT_REMOTE_ERROR(node, NULL, FI_EACCES, "not registered for");
}

TEST_IN_EVERY_MODE(a_memory_window_is_a_revocable_key_to_part_of_a_region)
{
	struct side side = side_open(KIB, NULL);
	const struct node *node = &side.node;
	const struct fi_weft_ops_mr *ops = window_ops(node);
	uint8_t *bytes = side.shared.bytes, wanted[200];
	const struct iovec pieces[] = { { bytes + 512, 512 }, { bytes, 256 } };
	struct fid_cntr *cntr = cntr_open(node);
	struct fid_mr *mr = mr_open(node, pieces, 2, REMOTE, cntr), *outer, *inner;
	struct remote remote;

	EQUAL(ops->window_open(mr, 1, 768, REMOTE, 0, &outer, NULL), -FI_EINVAL);
	EQUAL(ops->window_open(mr, UINT64_MAX, 2, REMOTE, 0, &outer, NULL), -FI_EINVAL);
	EQUAL(ops->window_open(mr, 0, 1, FI_SEND, 0, &outer, NULL), -FI_EACCES);
	OK(ops->window_open(mr, 400, 300, FI_REMOTE_WRITE, 0, &outer, NULL));
	EQUAL(ops->window_open(outer, 0, 1, REMOTE, 0, &inner, NULL), -FI_EACCES);
	OK(ops->window_open(outer, 12, 200, FI_REMOTE_WRITE, 0, &inner, NULL));
	EQUAL(fi_close(&mr->fid), -FI_EBUSY);
	remote = exchange_keys(node, inner);
	use_window(&side, remote);

	meet_with_progress(node, !rank);
	OK(fi_close(&inner->fid));
	meet_with_progress(node, !rank);
	POST(node, write_flags(&side, 1, 8, remote, NULL, 0));
	EXPECT_REMOTE_ERROR(node, NULL, FI_ENOKEY, "no region");
	meet_with_progress(node, !rank);
	fill(wanted, sizeof(wanted), 1);
	CHECK(!memcmp(bytes + 924, wanted, 100) && !memcmp(bytes, wanted + 100, 100));
	CHECK(all_zero(bytes + 100, 824));
	EQUAL(fi_cntr_read(cntr), 1);

	release_key(node, remote);
	OK(fi_close(&outer->fid));
	OK(fi_close(&mr->fid));
	OK(fi_close(&cntr->fid));
	side_close(&side);
}

TEST(a_region_counter_drives_endpoints_that_come_later_and_outlives_them)
{
	struct node node = open_in("", 0);
	struct fid_cntr *cntr = cntr_open(&node);
	uint8_t byte;
	struct fid_mr *mr = mr_open(&node, &(struct iovec){ &byte, 1 }, 1, REMOTE, cntr);

	EQUAL(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE), -FI_EINVAL);
	for (uint64_t i = 1; i <= 3; i++) {
		struct fid_ep *ep = node_add_ep(&node);

		OK(fi_inject_write(node.ep, "x", 1, insert_ep(&node, ep), 0, fi_mr_key(mr)));
		OK(fi_cntr_wait(cntr, i, -1));
		OK(fi_close(&ep->fid));
		EQUAL(fi_cntr_read(cntr), i);
	}
	OK(fi_close(&mr->fid));
	OK(fi_close(&cntr->fid));
	node_close(&node);
}

static void *register_again_and_again(void *arg)
{
	const struct node *node = arg;
	struct fid_mr *mrs[300];
	uint8_t byte;

	for (int round = 0; round < 5; round++) {
		for (size_t i = 0; i < COUNT(mrs); i++)
			mrs[i] = mr_open(node, &(struct iovec){ &byte, 1 }, 1, REMOTE, NULL);
		for (size_t i = 0; i < COUNT(mrs); i++)
			OK(fi_close(&mrs[i]->fid));
	}
	board->words[0] = 1;
	return NULL;
}

TEST(regions_come_and_go_while_another_thread_serves_accesses)
{
	struct node node = open_in("", FI_THREAD_SAFE);
	const struct region region = region_open(&node, KIB, REMOTE);
	pthread_t thread;

	OK(pthread_create(&thread, NULL, register_again_and_again, &node));
	do
		OK(write_byte(&node, 0, fi_mr_key(region.mr)));
	while (!board->words[0]);
	OK(pthread_join(thread, NULL));
	region_close(&region);
	node_close(&node);
}

TEST(registering_leaves_sparse_memory_sparse_even_with_no_way_to_look_at_it)
{
	struct node node = open_in("", 0);
	const struct iovec pages = { map_pages(256 * MIB), 256 * MIB };
	const size_t before = resident_bytes();
	struct rlimit limit;
	struct fid_mr *mrs[2];

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	mrs[0] = mr_open(&node, &pages, 1, REMOTE, NULL);
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }));
	mrs[1] = mr_open(&node, &pages, 1, REMOTE, NULL);
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	CHECK(resident_bytes() < before + 64 * MIB);
	for (size_t i = 0; i < COUNT(mrs); i++) {
		OK(write_byte(&node, 100 * MIB, fi_mr_key(mrs[i])));
		OK(fi_close(&mrs[i]->fid));
	}
	node_close(&node);
}
