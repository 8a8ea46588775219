/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/ptr_set.h"

#include <stdlib.h>

void weft_ptr_set_fini(const struct weft_ptr_set *set)
{
	free((void *)set->items);
}

static uint32_t index_of(const struct weft_ptr_set *set, const void *item)
{
	uint32_t i = 0;

	while (i < set->count && set->items[i] != item)
		i++;
	return i;
}

bool weft_ptr_set_has(const struct weft_ptr_set *set, const void *item)
{
	return index_of(set, item) < set->count;
}

bool weft_ptr_set_add(struct weft_ptr_set *set, void *item)
{
	void **items = (void **)realloc((void *)set->items, (set->count + 1) * sizeof(*items));

	if (!items)
		return false;
	set->items = items;
	items[set->count++] = item;
	return true;
}

void weft_ptr_set_remove(struct weft_ptr_set *set, const void *item)
{
	const uint32_t i = index_of(set, item);

	if (i < set->count)
		set->items[i] = set->items[--set->count];
}
