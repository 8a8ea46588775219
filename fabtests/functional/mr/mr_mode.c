/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_MR_MODE: what each mode bit demands, and the errors that name a program's mistakes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/region.h"
#include "common/system.h"

#define PAGES (64 * KIB)
/* FI_LOCAL_MR, FI_MR_BASIC and FI_MR_SCALABLE, whose names are deprecated in libfabric 2. */
#define OLD_LOCAL (1ULL << 55)
enum { BASIC = 1, SCALABLE = 2 };

static const char *const names[] = { "LOCAL",	 "RAW",	       "VIRT_ADDR", "ALLOCATED",
				     "PROV_KEY", "MMU_NOTIFY", "RMA_EVENT", "ENDPOINT" };

/* Checks that @call fails with @error, and that the log has @words. */
#define EXPECT_LOGGED_ERROR(call, error, words) \
	do { \
		ssize_t ret; \
		start_capture(); \
		ret = (call); \
		test_check(strstr(stop_capture(), words), "the log has " words, __FILE__, \
			   __LINE__); \
		test_equal(ret, -(error), #call, __FILE__, __LINE__); \
	} while (0)

/* Opens a side that is its own peer, in the registration @mode. */
static struct side open_alone(const char *mode)
{
	const struct setup setup = with_mr_mode(mode, (struct setup){ 0 });
	struct side side = { 0 };

	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_SUBSYS", "mr", 1);
	side.node = node_open(&setup);
	EQUAL(insert_rank(&side.node, 0), 0);
	side.shared = region_open(&side.node, 3 * PAGES, REMOTE);
	side.own = region_open(&side.node, PAGES, LOCAL);
	publish_key(side.shared.mr);
	side.peer = import_key(&side.node, 0);
	return side;
}

static int write_error(const struct side *side, struct remote at)
{
	POST(&side->node, write_flags(side, 0, 8, at, NULL, 0));
	return next_completion(&side->node).entry.err;
}

/*
 * Combinations of mode bits: the words of the extended Hamming code, in which any three bits take
 * all eight values.
 */
static const char *mixes[16 + 1];

__attribute__((constructor)) static void list_mixes(void)
{
	static char texts[COUNT(mixes) - 1][96];

	for (size_t mix = 0; mix < COUNT(texts); mix++) {
		size_t used = 0;

		for (size_t i = 0; i < COUNT(names); i++) {
			if (__builtin_parityl(mix & (i | 8)))
				used += (size_t)snprintf(texts[mix] + used, sizeof(*texts) - used,
							 "%s,", names[i]);
		}
		mixes[mix] = texts[mix];
	}
}

TEST_EACH(mixes_of_modes_are_put_in_force_and_work, mixes)
{
	struct side side = open_alone(variant);
	const struct node *node = &side.node;

	for (size_t i = 0; i < COUNT(names); i++)
		EQUAL(!(mr_mode_of(node) & FI_MR_LOCAL << i), !strstr(variant, names[i]));
	fill(side.own.bytes, 8, 1);
	OK(write_error(&side, remote_offset(side.peer, 8)));
	CHECK(has_pattern(side.shared.bytes + 8, 8, 1));
	POST(node, fi_recv(node->ep, side.own.bytes + 8, 8, side.own.desc, ANY, NULL));
	POST(node, fi_send(node->ep, side.own.bytes, 8, side.own.desc, 0, NULL));
	EXPECT(node, NULL, 0);
	EXPECT(node, NULL, 0);
	CHECK(has_pattern(side.own.bytes + 8, 8, 1));
	side_close(&side);
}

/* Returns the mr_mode that fi_getinfo() gives for these hints, or -FI_ENODATA. */
static int negotiate(uint32_t version, int mr_mode, uint64_t mode)
{
	struct fi_info *hints = hints_for(&(struct setup){ .caps = FI_RMA, .mr_mode = mr_mode });
	struct fi_info *info;
	int ret;

	hints->mode = mode;
	ret = fi_getinfo(version, NULL, NULL, 0, hints, &info);
	fi_freeinfo(hints);
	if (ret)
		return ret;
	ret = info->domain_attr->mr_mode;
	EQUAL(info->mode, getenv("FI_WEFT_MR_MODE") && ret <= SCALABLE ? mode : 0);
	fi_freeinfo(info);
	return ret;
}

TEST(no_mode_is_needed_and_the_old_ones_are_kept)
{
	EQUAL(negotiate(fi_version(), ALL_MODE_BITS, OLD_LOCAL), 0);
	EQUAL(negotiate(fi_version(), BASIC, OLD_LOCAL), BASIC);
	EQUAL(negotiate(fi_version(), SCALABLE, 0), SCALABLE);
	EQUAL(negotiate(FI_VERSION(1, 4), BASIC, 0), BASIC);
}

TEST(hints_that_lack_a_mode_in_force_are_refused_by_name)
{
	setenv("FI_WEFT_MR_MODE", "local, Prov_Key", 1);
	setenv("FI_LOG_LEVEL", "warn", 1);
	EQUAL(negotiate(fi_version(), ALL_MODE_BITS, 0), FI_MR_LOCAL | FI_MR_PROV_KEY);
	EXPECT_LOGGED_ERROR(negotiate(fi_version(), FI_MR_LOCAL, 0), FI_ENODATA,
			    "demands FI_MR_PROV_KEY");
	EXPECT_LOGGED_ERROR(negotiate(fi_version(), BASIC, 0), FI_ENODATA, "demands FI_MR_LOCAL");
	EQUAL(negotiate(fi_version(), SCALABLE, OLD_LOCAL), -FI_ENODATA);
	EQUAL(negotiate(fi_version(), BASIC, OLD_LOCAL), BASIC);
	EQUAL(negotiate(FI_VERSION(1, 4), 0, OLD_LOCAL), BASIC);
}

TEST(an_unknown_mode_is_named_with_those_that_there_are)
{
	without_default_key();
	setenv("FI_WEFT_MR_MODE", "LOCAL,HMEM", 1);
	EXPECT_LOGGED_ERROR(negotiate(fi_version(), ALL_MODE_BITS, 0), FI_ENODATA,
			    "MMU_NOTIFY RMA_EVENT ENDPOINT");
}

TEST(without_the_local_mode_a_descriptor_may_be_anything)
{
	struct side side = open_alone("");

	side.own.desc = &side;
	OK(write_error(&side, side.peer));
	OK(fi_writev(side.node.ep, &(struct iovec){ &side, 8 }, fi_mr_desc(side.own.mr), 1, 0, 0,
		     side.peer.key, NULL));
	EXPECT(&side.node, NULL, 0);
	side_close(&side);
}

TEST(the_local_mode_names_each_mistake_with_a_descriptor)
{
	struct side side = open_alone("LOCAL");
	const struct region send_only = region_open(&side.node, PAGES, FI_SEND);
	const struct region closed = region_open(&side.node, PAGES, LOCAL);
	const uint64_t key = side.peer.key;
	struct fid_ep *ep = side.node.ep;
	uint8_t *own = side.own.bytes;
	void *desc = side.own.desc;
	struct fid_mr *both;

	OK(fi_close(&closed.mr->fid));
	OK(write_error(&side, side.peer));
	EXPECT_LOGGED_ERROR(fi_send(ep, own, 8, NULL, 0, NULL), FI_EINVAL, "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_trecv(ep, own, 8, NULL, ANY, 0, 0, NULL), FI_EINVAL,
			    "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_write(ep, own, 8, NULL, 0, 0, key, NULL), FI_EINVAL,
			    "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_readv(ep, &(struct iovec){ own, 8 }, NULL, 1, 0, 0, key, NULL),
			    FI_EINVAL, "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_fetch_atomic(ep, own, 1, desc, own, NULL, 0, 0, key, FI_INT8, FI_SUM,
					    NULL),
			    FI_EINVAL, "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_compare_atomic(ep, own, 1, desc, own, NULL, own, desc, 0, 0, key,
					      FI_INT8, FI_CSWAP, NULL),
			    FI_EINVAL, "has no descriptor");
	EXPECT_LOGGED_ERROR(fi_send(ep, closed.bytes, 8, closed.desc, 0, NULL), FI_EINVAL,
			    "an open region");
	EXPECT_LOGGED_ERROR(fi_sendv(ep, &(struct iovec){ own, 8 }, desc, 1, 0, NULL), FI_EINVAL,
			    "an array");
	EXPECT_LOGGED_ERROR(fi_send(ep, own, 8, own, 0, NULL), FI_EINVAL, "an open region");
	EXPECT_LOGGED_ERROR(fi_send(ep, own + PAGES - 7, 8, desc, 0, NULL), FI_EACCES, "outside");
	EXPECT_LOGGED_ERROR(fi_recv(ep, send_only.bytes, 8, send_only.desc, ANY, NULL), FI_EACCES,
			    "lacks FI_RECV");
	EXPECT_LOGGED_ERROR(fi_write(ep, send_only.bytes, 8, send_only.desc, 0, 0, key, NULL),
			    FI_EACCES, "lacks FI_WRITE");
	both = mr_open(&side.node, (struct iovec[]){ { own, 4 }, { own + 4, 4 } }, 2, FI_RECV,
		       NULL);
	OK(fi_recv(ep, own, 8, fi_mr_desc(both), ANY, NULL));
	OK(fi_close(&both->fid));
	OK(fi_tinject(ep, &key, sizeof(key), 0, 1));
	EXPECT_QUIET(&side.node);
	region_close(&send_only);
	side_close(&side);
}

TEST(the_raw_mode_names_a_key_that_is_not_mapped)
{
	struct side side = open_alone("RAW");
	const struct remote mapped = import_key(&side.node, 0);

	CHECK(fi_mr_key(side.shared.mr) == FI_KEY_NOTAVAIL);
	EXPECT_LOGGED_ERROR(write_flags(&side, 0, 8, (struct remote){ 0 }, NULL, 0), FI_ENOKEY,
			    "fi_mr_map_raw");
	OK(write_error(&side, mapped));
	release_key(&side.node, mapped);
	EXPECT_LOGGED_ERROR(write_flags(&side, 0, 8, mapped, NULL, 0), FI_ENOKEY, "fi_mr_map_raw");

	region_close(&side.own);
	region_close(&side.shared);
	OK(fi_close(&side.node.ep->fid));
	OK(fi_close(&side.node.cq->fid));
	OK(fi_close(&side.node.av->fid));
	EXPECT_LOGGED_ERROR(fi_close(&side.node.domain->fid), FI_EBUSY, "not been unmapped");
	release_key(&side.node, side.peer);
	OK(fi_close(&side.node.domain->fid));
	OK(fi_close(&side.node.fabric->fid));
	fi_freeinfo(side.node.info);
}

TEST(addresses_and_keys_of_the_wrong_mode_are_refused)
{
	struct side side = open_alone("VIRT_ADDR,PROV_KEY");

	EQUAL(side.peer.addr, (uintptr_t)side.shared.bytes);
	EQUAL(write_error(&side, (struct remote){ 0, side.peer.key }), FI_EACCES);
	EQUAL(write_error(&side, (struct remote){ side.peer.addr, 0 }), FI_ENOKEY);
	side_close(&side);
}

static void remap(uint8_t *pages)
{
	CHECK(mmap(pages, PAGES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		   -1, 0) == pages);
}

static void expect_remapped(const struct side *side, struct remote at)
{
	POST(&side->node, write_flags(side, 0, 8, at, NULL, 0));
	EXPECT_REMOTE_ERROR(&side->node, NULL, FI_EFAULT, "fi_mr_refresh");
}

TEST(the_allocated_mode_names_memory_that_is_missing_or_replaced)
{
	struct side side = open_alone("ALLOCATED");
	struct fid_mr *mr;

	EXPECT_LOGGED_ERROR(fi_mr_reg(side.node.domain, NULL, PAGES, FI_SEND, 0, 99, 0, &mr, NULL),
			    FI_EFAULT, "FI_MR_ALLOCATED");
	EXPECT_LOGGED_ERROR(fi_mr_reg(side.node.domain, "constant", 8, FI_RECV, 0, 99, 0, &mr,
				      NULL),
			    FI_EFAULT, "FI_MR_ALLOCATED");
	remap(side.shared.bytes);
	expect_remapped(&side, side.peer);
	side_close(&side);
}

TEST(the_notify_mode_names_pages_that_were_remapped_with_no_refresh)
{
	struct side side = open_alone("MMU_NOTIFY,LOCAL");
	const struct iovec middle = { side.shared.bytes + PAGES, PAGES };
	const struct iovec last = { side.shared.bytes + 2 * PAGES, PAGES };
	const struct remote at = remote_offset(side.peer, PAGES);
	struct fid_mr *newer;

	OK(write_error(&side, at));
	remap(middle.iov_base);
	expect_remapped(&side, at);
	expect_remapped(&side, remote_offset(side.peer, PAGES - 4));
	OK(write_error(&side, side.peer));
	OK(fi_mr_refresh(side.shared.mr, &last, 1, 0));
	expect_remapped(&side, at);
	EXPECT_LOGGED_ERROR(fi_mr_refresh(side.own.mr, &middle, 1, 0), FI_EINVAL, "outside");
	OK(fi_mr_refresh(side.shared.mr, &middle, 1, 0));
	OK(write_error(&side, at));

	/* Registering the new pages as another region does not refresh the old region. */
	remap(middle.iov_base);
	newer = mr_open(&side.node, &middle, 1, REMOTE, NULL);
	OK(write_error(&side, (struct remote){ 0, fi_mr_key(newer) }));
	expect_remapped(&side, at);
	OK(fi_mr_refresh(side.shared.mr, NULL, 0, 0));
	OK(write_error(&side, at));
	OK(fi_close(&newer->fid));

	remap(side.own.bytes);
	EXPECT_LOGGED_ERROR(write_flags(&side, 0, 8, at, NULL, 0), FI_EFAULT, "fi_mr_refresh");
	OK(munmap(last.iov_base, PAGES));
	OK(fi_mr_refresh(side.own.mr, NULL, 0, 0));
	EQUAL(write_error(&side, remote_offset(at, PAGES)), FI_EFAULT);
	side_close(&side);
}

TEST(the_notify_mode_knows_each_page_of_regions_that_overlap)
{
	struct side side = open_alone("MMU_NOTIFY");
	const struct iovec all = { side.shared.bytes, 3 * PAGES }, first = { all.iov_base, PAGES };
	struct fid_mr *overlapping = mr_open(&side.node, &all, 1, REMOTE, NULL);

	remap(side.shared.bytes);
	remap(side.shared.bytes + 2 * PAGES);
	OK(fi_mr_refresh(overlapping, NULL, 0, 0));
	OK(write_error(&side, remote_offset(side.peer, PAGES)));
	OK(fi_mr_refresh(side.shared.mr, &first, 1, 0));
	OK(fi_close(&overlapping->fid));
	OK(write_error(&side, side.peer));
	expect_remapped(&side, remote_offset(side.peer, 2 * PAGES));
	side_close(&side);
}

TEST(a_closed_region_leaves_its_mapping_whole)
{
	struct side side = open_alone("MMU_NOTIFY");
	uint8_t *pages = map_pages(2000 * PAGES);
	const size_t before = count_mappings();

	for (size_t i = 0; i < 2000; i++)
		OK(fi_close(&mr_open(&side.node, &(struct iovec){ pages + i * PAGES, 8 }, 1, REMOTE,
				     NULL)
				     ->fid));
	CHECK(count_mappings() < before + 200);
	side_close(&side);
}

TEST(the_notify_mode_says_when_it_cannot_watch)
{
	struct side side;

	refuse_syscall(SYS_userfaultfd);
	start_capture();
	side = open_alone("MMU_NOTIFY");
	CHECK(strstr(stop_capture(), "remapping will go unseen"));
	remap(side.shared.bytes);
	OK(write_error(&side, side.peer));
	side_close(&side);
}

TEST(the_event_mode_names_a_region_that_is_not_ready_for_counters)
{
	struct side side = open_alone("RMA_EVENT");
	struct fid_cntr *cntr = cntr_open(&side.node);
	const struct remote at = { 0, 99 };
	struct fid_mr *mr;

	EXPECT_LOGGED_ERROR(fi_mr_bind(side.shared.mr, &cntr->fid, FI_REMOTE_WRITE), FI_EINVAL,
			    "without FI_RMA_EVENT");
	OK(fi_mr_reg(side.node.domain, side.shared.bytes, 8, REMOTE, 0, 99, FI_RMA_EVENT, &mr,
		     NULL));
	POST(&side.node, write_flags(&side, 0, 8, at, NULL, 0));
	EXPECT_REMOTE_ERROR(&side.node, NULL, FI_EOPBADSTATE, "fi_mr_enable");
	OK(fi_mr_enable(mr));
	EXPECT_LOGGED_ERROR(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE), FI_EOPBADSTATE,
			    "before fi_mr_enable");
	OK(write_error(&side, at));
	OK(fi_close(&mr->fid));
	OK(fi_close(&cntr->fid));
	side_close(&side);
}

TEST(the_endpoint_mode_names_a_region_that_is_not_on_the_endpoint)
{
	struct side side = open_alone("ENDPOINT,LOCAL");
	struct fid_ep *second = node_add_ep(&side.node);
	uint8_t *bytes = side.shared.bytes;
	const struct remote at = { 0, 99 };
	struct fid_mr *mr;

	OK(fi_mr_reg(side.node.domain, bytes, 8, REMOTE | LOCAL, 0, 99, 0, &mr, NULL));
	EXPECT_LOGGED_ERROR(fi_mr_enable(mr), FI_EOPBADSTATE, "not been bound");
	OK(fi_mr_bind(mr, &second->fid, 0));
	EXPECT_LOGGED_ERROR(fi_mr_bind(mr, &side.node.ep->fid, 0), FI_EINVAL, "already has");
	EQUAL(write_error(&side, at), FI_EOPBADSTATE);
	EXPECT_LOGGED_ERROR(fi_send(second, bytes, 8, fi_mr_desc(mr), 0, NULL), FI_EOPBADSTATE,
			    "fi_mr_enable");
	OK(fi_mr_enable(mr));
	POST(&side.node, write_flags(&side, 0, 8, at, NULL, 0));
	EXPECT_REMOTE_ERROR(&side.node, NULL, FI_EACCES, "another endpoint");
	EXPECT_LOGGED_ERROR(fi_send(side.node.ep, bytes, 8, fi_mr_desc(mr), 0, NULL), FI_EACCES,
			    "another endpoint");
	side.other = insert_ep(&side.node, second);
	OK(write_error(&side, at));
	EXPECT_LOGGED_ERROR(fi_close(&second->fid), FI_EBUSY, "must be closed first");
	OK(fi_close(&mr->fid));
	OK(fi_close(&second->fid));
	side_close(&side);
}
