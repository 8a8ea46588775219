/* SPDX-License-Identifier: BSD-2-Clause */
/* Files for persistent regions, and a way to observe, delay and fail a process's msync() calls. */
#ifndef WEFT_COMMON_DISK_H
#define WEFT_COMMON_DISK_H

#include <rdma/fi_ext_weft.h>

#include "common/region.h"

#define FLUSHABLE (REMOTE | FI_WEFT_REMOTE_FLUSH)

/*
 * A file of zeros, mapped shared. A team that is forked later has the mapping at the same address.
 */
struct disk_file {
	char path[256];
	int fd;
	uint8_t *bytes;
	size_t len;
};

/* Creates the file in WEFT_TEST_DISK, or else /var/tmp. It is removed when its creator exits. */
struct disk_file disk_file_open(size_t len);

/*
 * Records and controls the msync() calls of the process that called disk_watch(). The whole team
 * shares this structure.
 */
struct disk {
	atomic_uint syncs; /* how many syncs have begun */
	atomic_uint allowed; /* how many syncs may finish; at first, all */
	atomic_int error; /* errno with which syncs fail, or 0 */
	atomic_size_t start; /* file offset of the last sync's range */
	atomic_size_t len;
};

/* Allocates the shared structure. Call it before forking the team. */
struct disk *disk_open(void);
/*
 * Intercepts this process's msync() calls with seccomp. Call it before libfabric starts a thread.
 */
void disk_watch(struct disk *disk);
/* Makes later syncs block until disk_release(). */
void disk_hold(struct disk *disk);
void disk_release(struct disk *disk);
/* Drives progress on @node until @syncs syncs have begun in all. */
void disk_await(const struct disk *disk, const struct node *node, unsigned int syncs);

const struct fi_weft_ops_mr *mr_ops(const struct node *node);
const struct fi_weft_ops_rma *rma_ops(const struct node *node);

/*
 * As mr_open() with FLUSHABLE access, but with FI_RMA_PMEM or 0 for @flags, and optional block
 * attributes. @blocks and @cntr may be NULL.
 */
struct fid_mr *mr_open_ext(const struct node *node, const struct iovec *pieces, size_t count,
			   const struct fi_weft_block_attr *blocks, uint64_t flags,
			   struct fid_cntr *cntr);
/* Both ranks of a pair call this. Rank 1 passes its region, and rank 0 gets its address and key. */
struct remote share_with_rank_0(const struct node *node, struct fid_mr *mr);

/* Post a write, a persistent flush or an 8-byte atomic write to the other side. */
void post_write(const struct side *side, size_t len, struct remote at, void *context,
		uint64_t flags);
void post_flush(const struct side *side, struct remote at, size_t len, void *context);
void post_atomic_write(const struct side *side, struct remote at, uint64_t value, void *context);

/*
 * Reads the next @count completions, in any order. The context of each must point to an int that
 * holds its expected error, or 0.
 */
void expect_completions(const struct node *node, size_t count);

static inline uint64_t word_at(const uint8_t *bytes)
{
	return atomic_load((const _Atomic uint64_t *)(const void *)bytes);
}

#endif
