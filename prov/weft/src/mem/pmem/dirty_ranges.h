/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The parts of a region that have been written and not synced.
 *
 * It may claim more than that, never less: past WEFT_DIRT_RANGES, the nearest two become one.
 */
#ifndef WEFT_MEM_PMEM_DIRTY_RANGES_H
#define WEFT_MEM_PMEM_DIRTY_RANGES_H

#include "base/compiler.h"

#define WEFT_DIRT_RANGES 32

/* Empty unless start < end. */
struct weft_range {
	size_t start;
	size_t end;
};

/* It starts as zeros. */
struct weft_dirt {
	size_t count;
	struct weft_range ranges[WEFT_DIRT_RANGES + 1]; /* in order, and apart */
};

void weft_dirt_add(struct weft_dirt *dirt, struct weft_range range);
/* The least range that holds all the dirt in @within. */
struct weft_range weft_dirt_find(const struct weft_dirt *dirt, struct weft_range within);
void weft_dirt_remove(struct weft_dirt *dirt, struct weft_range range);

static inline bool weft_range_empty(struct weft_range range)
{
	return range.start >= range.end;
}

static inline struct weft_range weft_range_common(struct weft_range a, struct weft_range b)
{
	return (struct weft_range){ weft_max(a.start, b.start), weft_min(a.end, b.end) };
}

static inline bool weft_ranges_meet(struct weft_range a, struct weft_range b)
{
	return !weft_range_empty(weft_range_common(a, b));
}

/* The least that holds both. */
static inline struct weft_range weft_range_hull(struct weft_range a, struct weft_range b)
{
	if (weft_range_empty(a) || weft_range_empty(b))
		return weft_range_empty(a) ? b : a;
	return (struct weft_range){ weft_min(a.start, b.start), weft_max(a.end, b.end) };
}

#endif
