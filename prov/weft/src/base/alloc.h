/* SPDX-License-Identifier: BSD-2-Clause */
/* Allocation that avoids false sharing, for objects that a hot path writes. */
#ifndef WEFT_BASE_ALLOC_H
#define WEFT_BASE_ALLOC_H

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/*
 * Returns zeroed memory that shares no cache line with another object, or NULL. Release with
 * free().
 */
static inline void *weft_alloc_cache_aligned(size_t size)
{
	void *object = aligned_alloc(WEFT_CACHE_LINE, weft_round_up(size, WEFT_CACHE_LINE));

	return object ? memset(object, 0, size) : NULL;
}

#endif
