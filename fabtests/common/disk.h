/* SPDX-License-Identifier: BSD-2-Clause */
/* Files for persistent regions, and a disk that a test can watch, hold up and break. */
#ifndef WEFT_COMMON_DISK_H
#define WEFT_COMMON_DISK_H

#include <rdma/fi_ext_weft.h>

#include "common/region.h"

#define FLUSHABLE (REMOTE | FI_WEFT_REMOTE_FLUSH)

/* A file of zeros, mapped shared. A team that is forked later has it at the same address. */
struct disk_file {
	char path[256];
	int fd;
	uint8_t *bytes;
	size_t len;
};

/* It is in WEFT_TEST_DISK, or else /var/tmp, and is removed when its maker exits. */
struct disk_file disk_file_open(size_t len);

/* The calls of msync() of the process that watches. The whole team sees it. */
struct disk {
	atomic_uint syncs; /* that have begun */
	atomic_uint allowed; /* how many may end; at first, all */
	atomic_int error; /* that they end with */
	atomic_size_t start; /* of the last, in its file */
	atomic_size_t len;
};

/* It comes before the team is forked. */
struct disk *disk_open(void);
/* It comes before libfabric starts a thread. */
void disk_watch(struct disk *disk);
/* Later syncs do not end until disk_release(). */
void disk_hold(struct disk *disk);
void disk_release(struct disk *disk);
/* Makes progress until that many have begun. */
void disk_await(const struct disk *disk, const struct node *node, unsigned int syncs);

const struct fi_weft_ops_mr *mr_ops(const struct node *node);
const struct fi_weft_ops_rma *rma_ops(const struct node *node);

/* As mr_open(), with FI_RMA_PMEM or 0 for @flags. @blocks and @cntr may be NULL. */
struct fid_mr *mr_open_ext(const struct node *node, const struct iovec *pieces, size_t count,
			   const struct fi_weft_block_attr *blocks, uint64_t flags,
			   struct fid_cntr *cntr);
/* Both sides call it. Rank 1 gives its region, and rank 0 gets the way to it. */
struct remote share_with_rank_0(const struct node *node, struct fid_mr *mr);

/* These post to the other side. The flush is a persistent one. */
void post_write(const struct side *side, size_t len, struct remote at, void *context,
		uint64_t flags);
void post_flush(const struct side *side, struct remote at, size_t len, void *context);
void post_atomic_write(const struct side *side, struct remote at, uint64_t value, void *context);

/* Takes the next @count completions, in any order. Each context points to the error it expects. */
void expect_completions(const struct node *node, size_t count);

static inline uint64_t word_at(const uint8_t *bytes)
{
	return atomic_load((const _Atomic uint64_t *)(const void *)bytes);
}

#endif
