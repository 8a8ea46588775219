/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/key_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FIRST_SIZE 16
#define HUGE_PAGE (2 * WEFT_MIB)
#define DIRECT_MAX ((UINT64_C(1) << 48) - 1)

void weft_keys_init(struct weft_keys *keys, bool by_address)
{
	static struct weft_key_slot none;

	*keys = (struct weft_keys){ .slots = &none, .address_mask = by_address ? UINTPTR_MAX : 0 };
}

void weft_keys_fini(const struct weft_keys *keys)
{
	if (keys->regions)
		free(keys->slots);
	free(keys->regions);
}

static size_t index_of(const struct weft_keys *keys, uint64_t key)
{
	return (size_t)(weft_keys_slot(keys, key) - keys->slots);
}

const struct weft_region *weft_keys_find(const struct weft_keys *keys, uint64_t key)
{
	const size_t i = index_of(keys, key);

	return keys->slots[i].inverse ? keys->regions[i] : NULL;
}

static bool is_plain(const struct weft_region *region)
{
	return region->root == region && region->count == 1 && region->len <= DIRECT_MAX &&
	       region->enabled && !region->ep && !region->raw_only && !region->checked &&
	       !region->watched && !region->medium;
}

void weft_keys_update(const struct weft_keys *keys, const struct weft_region *region)
{
	const size_t i = index_of(keys, region->key);
	struct weft_key_slot *slot = &keys->slots[i];

	keys->regions[i] = region;
	*slot = (struct weft_key_slot){ .inverse = ~region->key, .cntr = region->cntr };
	if (!is_plain(region))
		return;
	slot->base = region->pieces[0].iov_base;
	slot->len = region->len;
	slot->direct = (region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) |
		       (region->audience ? region->audience->badge : 0);
}

bool weft_keys_grant(const struct weft_keys *keys, const struct weft_key_slot *slot,
		     struct weft_visitor visitor, uint64_t rights)
{
	return weft_slot_grants(slot, WEFT_BADGE_NOBODYS, rights) &&
	       weft_audience_admits(keys->regions[slot - keys->slots]->audience, visitor);
}

/* With small pages, a lookup in a large table would miss the TLB as well. */
static struct weft_key_slot *make_slots(size_t size)
{
	const size_t bytes = size * sizeof(struct weft_key_slot);
	void *slots = aligned_alloc(bytes < HUGE_PAGE ? WEFT_CACHE_LINE : HUGE_PAGE, bytes);

	if (slots && bytes >= HUGE_PAGE)
		madvise(slots, bytes, MADV_HUGEPAGE);
	return slots ? memset(slots, 0, bytes) : NULL;
}

static void move(const struct weft_keys *keys, size_t to, const struct weft_keys *from, size_t i)
{
	keys->slots[to] = from->slots[i];
	keys->regions[to] = from->regions[i];
}

static bool grow(struct weft_keys *keys)
{
	const size_t size = weft_max(FIRST_SIZE, 2 * (keys->mask + 1));
	const struct weft_keys old = *keys;
	const struct weft_region **regions = calloc(size, sizeof(struct weft_region *));
	struct weft_key_slot *slots = regions ? make_slots(size) : NULL;

	if (!slots) {
		free(regions);
		return false;
	}
	keys->slots = slots;
	keys->regions = regions;
	keys->mask = size - 1;
	for (size_t i = 0; old.count && i <= old.mask; i++) {
		if (old.slots[i].inverse)
			move(keys, index_of(keys, ~old.slots[i].inverse), &old, i);
	}
	weft_keys_fini(&old);
	return true;
}

bool weft_keys_add(struct weft_keys *keys, const struct weft_region *region)
{
	if (2 * keys->count >= keys->mask && !grow(keys))
		return false;
	weft_keys_update(keys, region);
	keys->count++;
	return true;
}

/* Each later slot of the run moves into the gap, unless that would put it before its home. */
void weft_keys_remove(struct weft_keys *keys, const struct weft_region *region)
{
	const size_t mask = keys->mask;
	size_t gap = index_of(keys, region->key);

	for (size_t i = (gap + 1) & mask; keys->slots[i].inverse; i = (i + 1) & mask) {
		const size_t home = weft_keys_home(keys, ~keys->slots[i].inverse);

		if (((i - home) & mask) >= ((i - gap) & mask)) {
			move(keys, gap, keys, i);
			gap = i;
		}
	}
	keys->slots[gap] = (struct weft_key_slot){ 0 };
	keys->count--;
}
