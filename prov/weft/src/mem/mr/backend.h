/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The way to a region that no plain copy may reach: one that is persistent, made of blocks, or
 * both. Offsets are those that peers see, in the root region.
 *
 * Blocks:  one is read or replaced whole. A write to part of one first reads and checks the rest.
 * Errors:  a write that fails may have placed the bytes before the fault.
 * Threads: any. Each call holds the medium's lock, so callers keep to WEFT_MR_BACKEND_CHUNK at a
 * time.
 */
#ifndef WEFT_MEM_MR_BACKEND_H
#define WEFT_MEM_MR_BACKEND_H

#include <pthread.h>

#include "mem/atomic.h"
#include "mem/blocks/codec.h"
#include "mem/pmem/syncer.h"

/* Enough to spread the cost of a system call, and little enough to stay in the cache. */
#define WEFT_MR_BACKEND_CHUNK (8 * (size_t)WEFT_BLOCK_WITH_DIF_MAX)

struct weft_mr_backend {
	pthread_mutex_t mutex;
	const struct iovec *iov;
	size_t count;
	struct weft_syncer *syncer; /* NULL unless it is persistent */
	struct weft_codec *codec; /* NULL unless it has blocks */
	bool may_fault; /* its pages may fail */
	uint8_t scratch[]; /* with a codec */
};

/* It keeps @pieces, and takes over @codec, from malloc(), even if it fails. Logs why it does. */
int weft_mr_backend_open(const struct iovec *iov, size_t count, bool persistent,
			 struct weft_codec *codec, struct weft_mr_backend **out);
/* It takes NULL. It waits for a last sync. */
void weft_mr_backend_close(struct weft_mr_backend *backend);

enum weft_nak weft_mr_backend_read(struct weft_mr_backend *backend, size_t offset, void *to,
				   size_t len);
enum weft_nak weft_mr_backend_write(struct weft_mr_backend *backend, size_t offset,
				    const void *from, size_t len);
/* As weft_atomic_apply(), but atomic only among this call's users. It has no blocks. */
enum weft_nak weft_mr_backend_atomic(struct weft_mr_backend *backend, size_t offset, size_t len,
				     struct weft_atomic atomic, struct weft_operands *operands);
/* It has blocks. Gives the first that was found bad, and forgets it. */
struct weft_bad_block weft_mr_backend_take_bad_block(struct weft_mr_backend *backend);

/* The bytes of its pieces that an access touches. */
struct weft_range weft_mr_backend_stored_range(const struct weft_mr_backend *backend, size_t offset,
					       size_t len);
/* Whether a write may start and end there. */
bool weft_mr_backend_write_aligned(const struct weft_mr_backend *backend, size_t offset,
				   size_t len);
/* How much of an access to hand over first, so that no block is cut needlessly. */
size_t weft_mr_backend_chunk_len(const struct weft_mr_backend *backend, size_t offset, size_t len);

#endif
