/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/pool.h"

#include <stdlib.h>

#define FIRST_CHUNK 64U

static unsigned int chunk_of(uint32_t index)
{
	return 31U - (unsigned int)__builtin_clz(index / FIRST_CHUNK + 1);
}

static uint32_t first_index(unsigned int chunk)
{
	return FIRST_CHUNK * ((1U << chunk) - 1);
}

static size_t chunk_bytes(const struct weft_pool *pool, unsigned int chunk)
{
	return (pool->size * FIRST_CHUNK) << chunk;
}

void weft_pool_init(struct weft_pool *pool, size_t size)
{
	*pool = (struct weft_pool){ .size = size };
}

void weft_pool_fini(struct weft_pool *pool)
{
	for (unsigned int i = 0; i < WEFT_POOL_CHUNKS; i++)
		free(pool->chunks[i]);
}

void *weft_pool_grow(struct weft_pool *pool)
{
	const unsigned int chunk = chunk_of(pool->allocated);

	if (chunk == WEFT_POOL_CHUNKS)
		return NULL;
	if (!pool->chunks[chunk])
		pool->chunks[chunk] = aligned_alloc(WEFT_CACHE_LINE, chunk_bytes(pool, chunk));
	if (!pool->chunks[chunk])
		return NULL;
	return weft_pool_find(pool, pool->allocated++);
}

uint32_t weft_pool_index(const struct weft_pool *pool, const void *object)
{
	for (unsigned int chunk = 0;; chunk++) {
		const uintptr_t offset = (uintptr_t)object - (uintptr_t)pool->chunks[chunk];

		if (offset < chunk_bytes(pool, chunk))
			return first_index(chunk) + (uint32_t)(offset / pool->size);
	}
}

void *weft_pool_find(const struct weft_pool *pool, uint64_t index)
{
	unsigned int chunk;

	if (index >= pool->allocated)
		return NULL;
	chunk = chunk_of((uint32_t)index);
	return pool->chunks[chunk] + (index - first_index(chunk)) * pool->size;
}
