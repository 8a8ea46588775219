/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/region.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* FI_MR_BASIC and FI_MR_SCALABLE, whose names are deprecated in libfabric 2. */
enum { MODE_BASIC = 1, MODE_SCALABLE = 2 };

struct published_key {
	uint64_t base;
	uint64_t key;
	size_t raw_len;
	uint8_t raw[64];
};

#define EVERY_BIT "LOCAL,VIRT_ADDR,ALLOCATED,PROV_KEY,RAW,MMU_NOTIFY,RMA_EVENT,ENDPOINT"

#if defined(__SANITIZE_THREAD__)
/* The thread sanitizer is slow, and no single mode bit causes a race that EVERY_BIT does not. */
const char *const mr_modes[] = { "", "BASIC", EVERY_BIT, NULL };
#else
const char *const mr_modes[] = {
	"",    "BASIC",	     "SCALABLE",  "LOCAL",    "VIRT_ADDR", "ALLOCATED", "PROV_KEY",
	"RAW", "MMU_NOTIFY", "RMA_EVENT", "ENDPOINT", EVERY_BIT,   NULL,
};
#endif

struct setup with_mr_mode(const char *mode, struct setup setup)
{
	setup.caps |= FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE | FI_TRIGGER;
	if (!strcmp(mode, "BASIC")) {
		setup.mr_mode = MODE_BASIC;
	} else if (!strcmp(mode, "SCALABLE")) {
		setup.mr_mode = MODE_SCALABLE;
	} else {
		setup.mr_mode = ALL_MODE_BITS;
		OK(setenv("FI_WEFT_MR_MODE", mode, 1));
	}
	return setup;
}

int mr_mode_of(const struct node *node)
{
	const int mode = node->info->domain_attr->mr_mode;

	return mode == MODE_BASIC ? FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY : mode;
}

uint8_t *map_pages(size_t len)
{
	void *pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

struct fid_mr *mr_open(const struct node *node, const struct iovec *pieces, size_t count,
		       uint64_t access, struct fid_cntr *cntr)
{
	return mr_open_keyed(node, pieces, count, access, cntr, NULL);
}

struct fid_mr *mr_open_keyed(const struct node *node, const struct iovec *pieces, size_t count,
			     uint64_t access, struct fid_cntr *cntr, const char *auth)
{
	static atomic_ullong keys;
	const uint64_t key = keys++, flags = cntr ? FI_RMA_EVENT : 0;
	const struct fi_mr_attr attr = { .mr_iov = pieces,
					 .iov_count = count,
					 .access = access,
					 .requested_key = key,
					 .auth_key_size = auth ? strlen(auth) : 0,
					 .auth_key = (uint8_t *)auth };
	struct fid_mr *mr;

	OK(auth ? fi_mr_regattr(node->domain, FULL_MR_ATTR(&attr), flags, &mr) :
		  fi_mr_regv(node->domain, pieces, count, access, 0, key, flags, &mr, NULL));
	if (!(mr_mode_of(node) & (FI_MR_PROV_KEY | FI_MR_RAW)))
		EQUAL(fi_mr_key(mr), key);
	mr_make_ready(node, mr, cntr);
	return mr;
}

void mr_make_ready(const struct node *node, struct fid_mr *mr, struct fid_cntr *cntr)
{
	if (cntr)
		OK(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	if (mr_mode_of(node) & FI_MR_ENDPOINT)
		OK(fi_mr_bind(mr, &node->ep->fid, 0));
	if ((mr_mode_of(node) & FI_MR_ENDPOINT) || (cntr && (mr_mode_of(node) & FI_MR_RMA_EVENT)))
		OK(fi_mr_enable(mr));
}

struct region region_open(const struct node *node, size_t len, uint64_t access)
{
	const struct iovec pages = { map_pages(len), len };
	struct fid_mr *mr = mr_open(node, &pages, 1, access, NULL);

	return (struct region){ mr, fi_mr_desc(mr), pages.iov_base, len };
}

struct region region_open_keyed(const struct node *node, size_t len, uint64_t key,
				struct iovec auth, uint64_t flags)
{
	const struct iovec pages = { map_pages(len), len };
	const struct fi_mr_attr attr = { .mr_iov = &pages,
					 .iov_count = 1,
					 .access = REMOTE | LOCAL,
					 .requested_key = key,
					 .auth_key_size = auth.iov_len,
					 .auth_key = auth.iov_base };
	struct fid_mr *mr;

	OK(fi_mr_regattr(node->domain, FULL_MR_ATTR(&attr), flags, &mr));
	return (struct region){ mr, fi_mr_desc(mr), pages.iov_base, len };
}

void region_close(const struct region *region)
{
	if (region->mr)
		OK(fi_close(&region->mr->fid));
	OK(munmap(region->bytes, region->len));
}

void publish_key(struct fid_mr *mr)
{
	struct published_key posted = { .key = fi_mr_key(mr), .raw_len = sizeof(posted.raw) };

	OK(fi_mr_raw_attr(mr, &posted.base, posted.raw, &posted.raw_len, 0));
	memcpy(board->keys[rank], &posted, sizeof(posted));
}

static struct remote read_published_key(const struct node *node, int other, bool raw)
{
	struct published_key posted;

	memcpy(&posted, board->keys[other], sizeof(posted));
	if (raw)
		OK(fi_mr_map_raw(node->domain, posted.base, posted.raw, posted.raw_len, &posted.key,
				 0));
	return (struct remote){ posted.base, posted.key };
}

struct remote import_key(const struct node *node, int other)
{
	return read_published_key(node, other, mr_mode_of(node) & FI_MR_RAW);
}

struct remote import_raw_key(const struct node *node, int other)
{
	return read_published_key(node, other, true);
}

void release_key(const struct node *node, struct remote remote)
{
	if (mr_mode_of(node) & FI_MR_RAW)
		OK(fi_mr_unmap_key(node->domain, remote.key));
}

struct remote exchange_keys(const struct node *node, struct fid_mr *mr)
{
	struct remote remote;

	publish_key(mr);
	meet_with_progress(node, !rank);
	remote = import_key(node, !rank);
	meet_with_progress(node, !rank);
	return remote;
}

struct side side_open(size_t len, const struct setup *setup)
{
	const struct setup wanted = with_mr_mode(variant, setup ? *setup : (struct setup){ 0 });

	return side_on(team_open(2, &wanted), len);
}

struct side side_on(struct node node, size_t len)
{
	struct side side = { .node = node };

	side.other = !rank;
	side.shared = region_open(&side.node, len, REMOTE | LOCAL);
	side.own = region_open(&side.node, len, LOCAL);
	side.peer = exchange_keys(&side.node, side.shared.mr);
	return side;
}

void side_close(struct side *side)
{
	side_close_with(side, (struct fid_cntr *[]){ NULL });
}

void side_close_with(struct side *side, struct fid_cntr *const *cntrs)
{
	if (board->pids[!rank])
		meet_with_progress(&side->node, !rank);
	release_key(&side->node, side->peer);
	region_close(&side->own);
	region_close(&side->shared);
	if (side->node.ep)
		OK(fi_close(&side->node.ep->fid));
	side->node.ep = NULL;
	for (; *cntrs; cntrs++)
		OK(fi_close(&(*cntrs)->fid));
	node_close(&side->node);
}

static ssize_t transfer(const struct side *side, bool write, size_t offset, size_t len,
			struct remote at, void *context, uint64_t flags)
{
	const struct iovec iov = { side->own.bytes + offset, len };
	const struct fi_rma_iov target = { at.addr, len, at.key };
	void *desc = side->own.desc;
	const struct fi_msg_rma msg = { &iov, &desc, 1, side->other, &target, 1, context, ~len };

	return (write ? fi_writemsg : fi_readmsg)(side->node.ep, &msg, flags);
}

ssize_t write_flags(const struct side *side, size_t from, size_t len, struct remote at,
		    void *context, uint64_t flags)
{
	return transfer(side, true, from, len, at, context, flags);
}

ssize_t read_flags(const struct side *side, size_t to, size_t len, struct remote at, void *context,
		   uint64_t flags)
{
	return transfer(side, false, to, len, at, context, flags);
}

struct fid_cntr *cntr_open(const struct node *node)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_cntr *cntr;

	OK(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	return cntr;
}

void expect_remote_error_at(const struct node *node, const void *context, int error,
			    const char *words, const char *file, int line)
{
	const struct completion comp = expect_at(node, context, error, file, line);
	const char *text = fi_cq_strerror(node->cq, comp.entry.prov_errno, NULL, NULL, 0);

	if (!strstr(text, words))
		test_fail(file, line, "\"%s\" lacks \"%s\"", text, words);
}

bool all_zero(const uint8_t *bytes, size_t len)
{
	return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}
