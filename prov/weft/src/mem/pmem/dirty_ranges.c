/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/dirty_ranges.h"

#include <string.h>

/* Replaces the entries [@first, @last) with the @count entries of @ranges. */
static void replace(struct weft_dirty_ranges *dirty, size_t first, size_t last,
		    const struct weft_range *ranges, size_t count)
{
	memmove(&dirty->ranges[first + count], &dirty->ranges[last],
		(dirty->count - last) * sizeof(*ranges));
	memcpy(&dirty->ranges[first], ranges, count * sizeof(*ranges));
	dirty->count += count - (last - first);
}

static size_t gap_after(const struct weft_dirty_ranges *dirty, size_t i)
{
	return dirty->ranges[i + 1].start - dirty->ranges[i].end;
}

static void keep_within_limit(struct weft_dirty_ranges *dirty)
{
	struct weft_range both;
	size_t nearest = 0;

	if (dirty->count <= WEFT_DIRTY_RANGES_MAX)
		return;
	for (size_t i = 1; i + 1 < dirty->count; i++) {
		if (gap_after(dirty, i) < gap_after(dirty, nearest))
			nearest = i;
	}
	both = weft_range_hull(dirty->ranges[nearest], dirty->ranges[nearest + 1]);
	replace(dirty, nearest, nearest + 2, &both, 1);
}

/*
 * Finds the entries that overlap or adjoin @range. Stores the index of the first in *@first, and
 * returns the index after the last.
 */
static size_t neighbours(const struct weft_dirty_ranges *dirty, struct weft_range range,
			 size_t *first)
{
	size_t i = 0;

	while (i < dirty->count && dirty->ranges[i].end < range.start)
		i++;
	*first = i;
	while (i < dirty->count && dirty->ranges[i].start <= range.end)
		i++;
	return i;
}

void weft_dirty_ranges_add(struct weft_dirty_ranges *dirty, struct weft_range range)
{
	size_t first, last;

	if (weft_range_empty(range))
		return;
	last = neighbours(dirty, range, &first);
	for (size_t i = first; i < last; i++)
		range = weft_range_hull(range, dirty->ranges[i]);
	replace(dirty, first, last, &range, 1);
	keep_within_limit(dirty);
}

struct weft_range weft_dirty_ranges_find(const struct weft_dirty_ranges *dirty,
					 struct weft_range within)
{
	struct weft_range found = { 0 };

	for (size_t i = 0; i < dirty->count; i++)
		found = weft_range_hull(found, weft_range_intersect(dirty->ranges[i], within));
	return found;
}

void weft_dirty_ranges_remove(struct weft_dirty_ranges *dirty, struct weft_range range)
{
	struct weft_range left[2];
	size_t first, count = 0;
	const size_t last = neighbours(dirty, range, &first);

	if (weft_range_empty(range) || first == last)
		return;
	if (dirty->ranges[first].start < range.start)
		left[count++] = (struct weft_range){ dirty->ranges[first].start, range.start };
	if (dirty->ranges[last - 1].end > range.end)
		left[count++] = (struct weft_range){ range.end, dirty->ranges[last - 1].end };
	replace(dirty, first, last, left, count);
	keep_within_limit(dirty);
}
