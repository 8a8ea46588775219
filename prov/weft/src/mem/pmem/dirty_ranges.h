/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The parts of a region that have been written and not synced.
 *
 * It may claim more than that, never less: past WEFT_DIRTY_RANGES_MAX, the nearest two become one.
 */
#ifndef WEFT_MEM_PMEM_DIRTY_RANGES_H
#define WEFT_MEM_PMEM_DIRTY_RANGES_H

#include "base/compiler.h"

#define WEFT_DIRTY_RANGES_MAX 32

/* Empty unless start < end. */
struct weft_range {
	size_t start;
	size_t end;
};

/* It starts as zeros. */
struct weft_dirty_ranges {
	size_t count;
	struct weft_range ranges[WEFT_DIRTY_RANGES_MAX + 1]; /* in order, and apart */
};

void weft_dirty_ranges_add(struct weft_dirty_ranges *dirty, struct weft_range range);
/* The least range that holds all the dirt in @within. */
struct weft_range weft_dirty_ranges_find(const struct weft_dirty_ranges *dirty,
					 struct weft_range within);
void weft_dirty_ranges_remove(struct weft_dirty_ranges *dirty, struct weft_range range);

static inline bool weft_range_empty(struct weft_range range)
{
	return range.start >= range.end;
}

static inline struct weft_range weft_range_intersect(struct weft_range a, struct weft_range b)
{
	return (struct weft_range){ weft_max(a.start, b.start), weft_min(a.end, b.end) };
}

static inline bool weft_ranges_overlap(struct weft_range a, struct weft_range b)
{
	return !weft_range_empty(weft_range_intersect(a, b));
}

/* The least that holds both. */
static inline struct weft_range weft_range_hull(struct weft_range a, struct weft_range b)
{
	if (weft_range_empty(a) || weft_range_empty(b))
		return weft_range_empty(a) ? b : a;
	return (struct weft_range){ weft_min(a.start, b.start), weft_max(a.end, b.end) };
}

#endif
