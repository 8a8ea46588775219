/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory for objects that a hot path writes. */
#ifndef WEFT_BASE_ALLOC_H
#define WEFT_BASE_ALLOC_H

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

/* Zeroed, and sharing no cache line with anything else. It is given back with free(). */
static inline void *weft_alloc_cache_aligned(size_t size)
{
	void *object = aligned_alloc(WEFT_CACHE_LINE, weft_round_up(size, WEFT_CACHE_LINE));

	return object ? memset(object, 0, size) : NULL;
}

#endif
