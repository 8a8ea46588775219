/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A one-entry cache for buffers that are usually freed before the next is allocated. Above 1 KiB
 * glibc's malloc() takes a lock for each call, so the largest freed buffer is kept for reuse.
 *
 * Threads: the caller serializes.
 */
#ifndef WEFT_BASE_BUF_CACHE_H
#define WEFT_BASE_BUF_CACHE_H

#include <stdlib.h>

#include "base/compiler.h"

struct weft_buf_cache_block {
	size_t size;
	_Alignas(max_align_t) uint8_t bytes[];
};

/* A zero-initialised cache is empty. */
struct weft_buf_cache {
	struct weft_buf_cache_block *cached;
};

/*
 * Returns a buffer of at least @len bytes, or NULL if out of memory. The caller must have bounded
 * @len.
 */
static inline void *weft_buf_cache_get(struct weft_buf_cache *cache, size_t len)
{
	struct weft_buf_cache_block *block = cache->cached;

	if (block && block->size >= len) {
		cache->cached = NULL;
		return block->bytes;
	}
	block = malloc(sizeof(*block) + len);
	if (!block)
		return NULL;
	block->size = len;
	return block->bytes;
}

/* Caches or frees the buffer *@bytes, which may be NULL, and sets *@bytes to NULL. */
static inline void weft_buf_cache_put(struct weft_buf_cache *cache, void **bytes)
{
	struct weft_buf_cache_block *block, *other = cache->cached;

	if (!*bytes)
		return;
	block = (void *)((uint8_t *)*bytes - offsetof(struct weft_buf_cache_block, bytes));
	*bytes = NULL;
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed block is never the cached one */
	if (!other || other->size < block->size) {
		cache->cached = block;
		block = other;
	}
	if (block)
		free(block);
}

static inline void weft_buf_cache_fini(struct weft_buf_cache *cache)
{
	free(cache->cached);
}

#endif
