/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The regions of a domain that peers can reach, by key.
 *
 * Threads: as for a region. So a lookup takes no lock and writes nothing.
 */
#ifndef WEFT_MEM_KEYS_H
#define WEFT_MEM_KEYS_H

#include "base/hash.h"
#include "mem/region.h"

struct weft_keys {
	struct weft_hash regions;
};

void weft_keys_init(struct weft_keys *keys);
void weft_keys_fini(struct weft_keys *keys);
/* No other region has its key. */
void weft_keys_add(struct weft_keys *keys, struct weft_region *region);
void weft_keys_remove(struct weft_keys *keys, const struct weft_region *region);

WEFT_INLINE const struct weft_region *weft_keys_find(const struct weft_keys *keys, uint64_t key)
{
	weft_hash_each(node, &keys->regions, weft_mix(key)) {
		const struct weft_region *region = weft_container(node, struct weft_region, by_key);

		if (weft_likely(region->key == key))
			return region;
	}
	return NULL;
}

#endif
