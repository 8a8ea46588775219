/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/keys.h"

static uint64_t hash_region(const struct weft_hash *table, const struct weft_list *node)
{
	return weft_mix(weft_container(node, struct weft_region, by_key)->key);
}

void weft_keys_init(struct weft_keys *keys)
{
	weft_hash_init(&keys->regions, hash_region);
}

void weft_keys_fini(struct weft_keys *keys)
{
	weft_hash_clear(&keys->regions);
}

void weft_keys_add(struct weft_keys *keys, struct weft_region *region)
{
	weft_hash_add(&keys->regions, &region->by_key, weft_mix(region->key));
}

void weft_keys_remove(struct weft_keys *keys, const struct weft_region *region)
{
	weft_hash_remove(&keys->regions, &region->by_key, weft_mix(region->key));
}
