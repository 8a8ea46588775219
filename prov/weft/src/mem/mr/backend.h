/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading and writing a persistent or block region, which must not be accessed with memcpy().
 * Offsets are as peers see them, in the outermost region and not in a window or sub-region.
 *
 * Blocks:  a block is read or replaced whole. A partial write first reads and checks the block.
 * Errors:  a failed write may have stored the bytes before the point of failure.
 * Threads: any. Each call holds the backend's mutex, so callers move at most
 *          WEFT_MR_BACKEND_CHUNK bytes a call.
 */
#ifndef WEFT_MEM_MR_BACKEND_H
#define WEFT_MEM_MR_BACKEND_H

#include <pthread.h>

#include "mem/atomic.h"
#include "mem/blocks/codec.h"
#include "mem/pmem/syncer.h"

/*
 * Bytes to move in one call: enough to amortise a system call, and few enough to stay in the CPU
 * cache.
 */
#define WEFT_MR_BACKEND_CHUNK (8 * (size_t)WEFT_BLOCK_WITH_DIF_MAX)

struct weft_mr_backend {
	pthread_mutex_t mutex;
	const struct iovec *iov;
	size_t count;
	struct weft_syncer *syncer; /* NULL unless the region is persistent */
	struct weft_codec *codec; /* NULL unless the region has blocks */
	bool may_fault; /* the pages may raise SIGBUS, so accesses use safe_copy.h */
	uint8_t scratch[]; /* buffer for block conversion; allocated only with a codec */
};

/*
 * Creates a backend for @iov, which must outlive it. Takes ownership of @codec (from malloc(), or
 * NULL), even on failure. Returns 0 or a negative errno, and logs why the memory is unsuitable.
 */
int weft_mr_backend_open(const struct iovec *iov, size_t count, bool persistent,
			 struct weft_codec *codec, struct weft_mr_backend **out);
/* Waits for a final sync, and frees @backend, which may be NULL. */
void weft_mr_backend_close(struct weft_mr_backend *backend);

enum weft_nak weft_mr_backend_read(struct weft_mr_backend *backend, size_t offset, void *to,
				   size_t len);
enum weft_nak weft_mr_backend_write(struct weft_mr_backend *backend, size_t offset,
				    const void *from, size_t len);
/*
 * Like weft_atomic_apply(), but atomic only with respect to other callers of this function. The
 * region must not have blocks.
 */
enum weft_nak weft_mr_backend_atomic(struct weft_mr_backend *backend, size_t offset, size_t len,
				     struct weft_atomic atomic, struct weft_operands *operands);
/*
 * Returns and clears the record of the first block that failed verification. The region must have
 * blocks.
 */
struct weft_bad_block weft_mr_backend_take_bad_block(struct weft_mr_backend *backend);

/*
 * Returns the range of stored bytes, as offsets into the backend's iovecs, that an access of @len
 * bytes at @offset touches.
 */
struct weft_range weft_mr_backend_stored_range(const struct weft_mr_backend *backend, size_t offset,
					       size_t len);
/*
 * Returns whether a write of @len bytes at @offset is acceptable: one that carries DIF tuples must
 * cover whole blocks.
 */
bool weft_mr_backend_write_aligned(const struct weft_mr_backend *backend, size_t offset,
				   size_t len);
/*
 * Returns how many bytes of an access to pass in the first call: at most WEFT_MR_BACKEND_CHUNK, and
 * splitting no block needlessly.
 */
size_t weft_mr_backend_chunk_len(const struct weft_mr_backend *backend, size_t offset, size_t len);

#endif
