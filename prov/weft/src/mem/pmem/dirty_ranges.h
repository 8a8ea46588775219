/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The byte ranges of a region that have been written and not yet synced.
 *
 * The set may cover more than was written, but never less: beyond WEFT_DIRTY_RANGES_MAX ranges, the
 * two closest are merged.
 */
#ifndef WEFT_MEM_PMEM_DIRTY_RANGES_H
#define WEFT_MEM_PMEM_DIRTY_RANGES_H

#include "base/compiler.h"

#define WEFT_DIRTY_RANGES_MAX 32

/* The byte range [start, end), which is empty unless start < end. */
struct weft_range {
	size_t start;
	size_t end;
};

/* A zero-initialised set is empty. */
struct weft_dirty_ranges {
	size_t count;
	struct weft_range ranges[WEFT_DIRTY_RANGES_MAX + 1]; /* sorted and disjoint */
};

void weft_dirty_ranges_add(struct weft_dirty_ranges *dirty, struct weft_range range);
/* Returns the smallest range that covers all dirty bytes in @within. */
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

/* Returns the smallest range that covers both @a and @b. */
static inline struct weft_range weft_range_hull(struct weft_range a, struct weft_range b)
{
	if (weft_range_empty(a) || weft_range_empty(b))
		return weft_range_empty(a) ? b : a;
	return (struct weft_range){ weft_min(a.start, b.start), weft_max(a.end, b.end) };
}

#endif
