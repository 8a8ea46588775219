/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/dirty_ranges.h"

#include <string.h>

/* Puts @count ranges in the place of those from @first up to @last. */
static void replace(struct weft_dirt *dirt, size_t first, size_t last,
		    const struct weft_range *ranges, size_t count)
{
	memmove(&dirt->ranges[first + count], &dirt->ranges[last],
		(dirt->count - last) * sizeof(*ranges));
	memcpy(&dirt->ranges[first], ranges, count * sizeof(*ranges));
	dirt->count += count - (last - first);
}

static size_t gap_after(const struct weft_dirt *dirt, size_t i)
{
	return dirt->ranges[i + 1].start - dirt->ranges[i].end;
}

static void keep_within_limit(struct weft_dirt *dirt)
{
	struct weft_range both;
	size_t nearest = 0;

	if (dirt->count <= WEFT_DIRT_RANGES)
		return;
	for (size_t i = 1; i + 1 < dirt->count; i++) {
		if (gap_after(dirt, i) < gap_after(dirt, nearest))
			nearest = i;
	}
	both = weft_range_hull(dirt->ranges[nearest], dirt->ranges[nearest + 1]);
	replace(dirt, nearest, nearest + 2, &both, 1);
}

/* The ranges from *@first up to the result meet @range or touch it. */
static size_t neighbours(const struct weft_dirt *dirt, struct weft_range range, size_t *first)
{
	size_t i = 0;

	while (i < dirt->count && dirt->ranges[i].end < range.start)
		i++;
	*first = i;
	while (i < dirt->count && dirt->ranges[i].start <= range.end)
		i++;
	return i;
}

void weft_dirt_add(struct weft_dirt *dirt, struct weft_range range)
{
	size_t first, last;

	if (weft_range_empty(range))
		return;
	last = neighbours(dirt, range, &first);
	for (size_t i = first; i < last; i++)
		range = weft_range_hull(range, dirt->ranges[i]);
	replace(dirt, first, last, &range, 1);
	keep_within_limit(dirt);
}

struct weft_range weft_dirt_find(const struct weft_dirt *dirt, struct weft_range within)
{
	struct weft_range found = { 0 };

	for (size_t i = 0; i < dirt->count; i++)
		found = weft_range_hull(found, weft_range_common(dirt->ranges[i], within));
	return found;
}

void weft_dirt_remove(struct weft_dirt *dirt, struct weft_range range)
{
	struct weft_range left[2];
	size_t first, count = 0;
	const size_t last = neighbours(dirt, range, &first);

	if (weft_range_empty(range) || first == last)
		return;
	if (dirt->ranges[first].start < range.start)
		left[count++] = (struct weft_range){ dirt->ranges[first].start, range.start };
	if (dirt->ranges[last - 1].end > range.end)
		left[count++] = (struct weft_range){ range.end, dirt->ranges[last - 1].end };
	replace(dirt, first, last, left, count);
	keep_within_limit(dirt);
}
