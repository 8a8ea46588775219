/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions that are registered with fi_mr_attr.base_mr. */
#include <sys/mman.h>

#include "common/disk.h"

#define PAGE (4 * KIB)
#define SUB_KEY 7

/*
 * Opens a node with API @version. libfabric 1.x cannot ask for 2.0, but a provider reads only
 * fabric->api_version.
 */
static struct node open_with_api(uint32_t version)
{
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	const struct node node = node_open(&setup);

	if (FI_VERSION_LT(node.fabric->api_version, version) || FI_MAJOR(version) < 2)
		node.fabric->api_version = version;
	return node;
}

static int open_sub(const struct node *node, const struct fid_mr *base, const struct iovec *pieces,
		    size_t count, struct fid_mr **mr)
{
	const struct fi_mr_attr attr = {
		.mr_iov = pieces, .iov_count = count, .access = FLUSHABLE, .requested_key = SUB_KEY
	};

	return fi_mr_regattr(node->domain, SUB_MR_ATTR(&attr, base), 0, mr);
}

/* Writes the byte 1 to the node itself, and returns the completion's error. */
static int write_one(const struct node *node, uint64_t key, uint64_t offset, uint64_t flags)
{
	const struct iovec byte = { "\1", 1 };
	const struct fi_rma_iov target = { offset, 1, key };
	const struct fi_msg_rma msg = { .msg_iov = &byte,
					.iov_count = 1,
					.addr = insert_ep(node, node->ep),
					.rma_iov = &target,
					.rma_iov_count = 1 };

	POST(node, fi_writemsg(node->ep, &msg, flags | FI_COMPLETION));
	return next_completion(node).entry.err;
}

TEST(a_sub_region_must_lie_inside_its_base_in_the_same_domain)
{
	struct node node = open_with_api(FI_VERSION(2, 0)), other = open_with_api(FI_VERSION(2, 0));
	uint8_t *bytes = map_pages(5 * PAGE);
	const struct iovec pieces[] = { { bytes + PAGE, PAGE }, { bytes + 3 * PAGE, PAGE } };
	const struct iovec outside[] = { { bytes, PAGE },
					 { bytes + PAGE - 1, 2 },
					 { bytes + PAGE, PAGE + 1 },
					 { bytes + PAGE, 3 * PAGE } };
	struct fid_mr *base = mr_open(&node, pieces, 2, LOCAL, NULL), *sub;

	for (size_t i = 0; i < COUNT(outside); i++) {
		EQUAL(open_sub(&node, base, &outside[i], 1, &sub), -FI_EINVAL);
		EQUAL(open_sub(&node, base, (struct iovec[]){ pieces[1], outside[i] }, 2, &sub),
		      -FI_EINVAL);
	}
	EQUAL(open_sub(&other, base, pieces, 1, &sub), -FI_EINVAL);
	OK(open_sub(&node, base, (struct iovec[]){ pieces[1], pieces[0] }, 2, &sub));
	OK(fi_close(&sub->fid));
	OK(fi_close(&base->fid));
	node_close(&other);
	node_close(&node);
}

TEST(a_sub_region_has_its_own_key_and_rights_and_keeps_its_base_open)
{
	struct node node = open_with_api(FI_VERSION(2, 0));
	const struct region base = region_open(&node, 2 * PAGE, FI_REMOTE_READ);
	struct fid_mr *sub;

	OK(open_sub(&node, base.mr, &(struct iovec){ base.bytes + PAGE, 10 }, 1, &sub));
	EQUAL(write_one(&node, fi_mr_key(base.mr), PAGE, 0), FI_EACCES);
	EQUAL(write_one(&node, SUB_KEY, 10, 0), FI_EACCES);
	OK(write_one(&node, SUB_KEY, 9, 0));
	EQUAL(base.bytes[PAGE + 9], 1);
	EQUAL(fi_close(&base.mr->fid), -FI_EBUSY);
	OK(fi_close(&sub->fid));
	region_close(&base);
	node_close(&node);
}

TEST(a_sub_region_of_a_persistent_region_is_persistent)
{
	const struct disk_file file = disk_file_open(2 * PAGE);
	struct node node = open_with_api(FI_VERSION(2, 0));
	struct fid_mr *sub, *base = mr_open_ext(&node, &(struct iovec){ file.bytes, 2 * PAGE }, 1,
						NULL, FI_RMA_PMEM, NULL);

	OK(open_sub(&node, base, &(struct iovec){ file.bytes + PAGE, PAGE }, 1, &sub));
	OK(write_one(&node, SUB_KEY, 0, FI_COMMIT_COMPLETE));
	EQUAL(file.bytes[PAGE], 1);
	OK(fi_close(&sub->fid));
	OK(fi_close(&base->fid));
	node_close(&node);
}

TEST(a_sub_region_cannot_bypass_the_blocks_of_its_base)
{
	const struct fi_weft_block_attr blocks = { .size = sizeof(blocks),
						   .block_size = 512,
						   .dif_type = 1,
						   .dif_flags = FI_WEFT_DIF_WIRE };
	struct node node = open_with_api(FI_VERSION(2, 0));
	const struct iovec page = { map_pages(PAGE), PAGE };
	struct fid_mr *sub, *base = mr_open_ext(&node, &page, 1, &blocks, 0, NULL);

	EQUAL(open_sub(&node, base, &page, 1, &sub), -FI_EINVAL);
	OK(fi_close(&base->fid));
	node_close(&node);
}

TEST(a_program_whose_headers_lack_base_mr_gets_no_sub_region)
{
	struct node old = open_with_api(FI_VERSION(1, 17)), node = open_with_api(FI_VERSION(2, 0));
	const struct region base = region_open(&old, PAGE, REMOTE);
	const struct iovec elsewhere = { map_pages(PAGE), PAGE };
	const void *const stray[] = { mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
					   0),
				      elsewhere.iov_base, base.bytes + 1 };
	struct fid_mr *mr;

	OK(open_sub(&old, base.mr, &elsewhere, 1, &mr));
	OK(fi_close(&mr->fid));
	for (size_t i = 0; i < COUNT(stray); i++) {
		OK(open_sub(&node, stray[i], &elsewhere, 1, &mr));
		OK(fi_close(&mr->fid));
	}
	region_close(&base);
	node_close(&node);
	node_close(&old);
}
