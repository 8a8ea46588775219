/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Buffers that are mostly freed before the next is wanted. Past 1 KiB the C library takes a lock
 * for each, so the largest that has been freed is kept.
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

/* It starts as zeros. */
struct weft_buf_cache {
	struct weft_buf_cache_block *cached;
};

/* NULL if memory is short. The caller has bounded @len. */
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

/* Takes *@bytes, which may be NULL, and leaves NULL. */
static inline void weft_buf_cache_put(struct weft_buf_cache *cache, void **bytes)
{
	struct weft_buf_cache_block *block, *other = cache->cached;

	if (!*bytes)
		return;
	block = (void *)((uint8_t *)*bytes - offsetof(struct weft_buf_cache_block, bytes));
	*bytes = NULL;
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
