/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A pool of fixed-size objects, each with a stable address and a small index.
 *
 * Threads: the caller serializes.
 * Memory:  untouched until first allocated, and kept until weft_pool_fini(). A free object keeps
 *          all but its first word, so a state field can tell a stale index from a live one.
 */
#ifndef WEFT_BASE_POOL_H
#define WEFT_BASE_POOL_H

#include "base/compiler.h"

#define WEFT_POOL_CHUNKS 24

struct weft_pool {
	void **free;
	size_t size;
	uint32_t allocated; /* distinct objects allocated so far */
	char *chunks[WEFT_POOL_CHUNKS]; /* each chunk twice the size of the previous one */
};

void weft_pool_init(struct weft_pool *pool, size_t size);
void weft_pool_fini(struct weft_pool *pool);
/* Returns an object that has never been used, or NULL if out of memory. */
void *weft_pool_grow(struct weft_pool *pool);
uint32_t weft_pool_index(const struct weft_pool *pool, const void *object);
/*
 * Returns the object at @index, whether in use or free; or NULL if no object ever had that index.
 */
void *weft_pool_find(const struct weft_pool *pool, uint64_t index);

/* Returns an object from the free list, or NULL if the list is empty. Never allocates memory. */
static inline void *weft_pool_try_get(struct weft_pool *pool)
{
	void **object = pool->free;

	if (weft_likely(object)) {
		pool->free = *object;
		__builtin_prefetch(pool->free);
	}
	return object;
}

/* Returns an object, growing the pool if necessary; or NULL if out of memory. */
static inline void *weft_pool_get(struct weft_pool *pool)
{
	return weft_likely(pool->free) ? weft_pool_try_get(pool) : weft_pool_grow(pool);
}

static inline void weft_pool_put(struct weft_pool *pool, void *object)
{
	*(void **)object = pool->free;
	pool->free = object;
}

#endif
