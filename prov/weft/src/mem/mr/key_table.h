/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The regions of a domain that peers can reach, by key.
 *
 * The table is open-addressed, and a slot holds all that the common access needs. So among any
 * number of regions, such an access costs one cache line.
 *
 * Threads: as for a region. So a lookup takes no lock and writes nothing.
 */
#ifndef WEFT_MEM_MR_KEY_TABLE_H
#define WEFT_MEM_MR_KEY_TABLE_H

#include <rdma/fabric.h>

#include "mem/mr/region.h"

struct weft_key_slot {
	uint64_t inverse; /* of the key, which is never all ones; so 0 marks a free slot */
	uint8_t *base;
	uint64_t len : 48;
	uint64_t direct : 16; /* the rights that need only bounds and audience checked; its badge */
	struct weft_cntr *cntr;
};
static_assert(sizeof(struct weft_key_slot) == WEFT_CACHE_LINE / 2, "a slot lies in one line");
static_assert(!((FI_REMOTE_READ | FI_REMOTE_WRITE) & UINT8_MAX), "the low byte is the badge's");

struct weft_keys {
	struct weft_key_slot *slots; /* at least half are free */
	size_t mask;
	uintptr_t address_mask; /* all ones if peers give addresses, and 0 if they give offsets */
	const struct weft_region **regions; /* by slot */
	size_t count;
};

void weft_keys_init(struct weft_keys *keys, bool by_address);
void weft_keys_fini(const struct weft_keys *keys);
/* No other region has its key. False if memory is short. */
bool weft_keys_add(struct weft_keys *keys, const struct weft_region *region);
/* Follows any change of a region that has been added. */
void weft_keys_update(const struct weft_keys *keys, const struct weft_region *region);
void weft_keys_remove(struct weft_keys *keys, const struct weft_region *region);
/* NULL if there is none. */
const struct weft_region *weft_keys_find(const struct weft_keys *keys, uint64_t key);

WEFT_INLINE size_t weft_keys_home(const struct weft_keys *keys, uint64_t key)
{
	return weft_mix(key) & keys->mask;
}

/* The key's slot, or else a free one. */
WEFT_INLINE struct weft_key_slot *weft_keys_slot(const struct weft_keys *keys, uint64_t key)
{
	size_t i = weft_keys_home(keys, key);

	while (weft_unlikely(keys->slots[i].inverse != ~key) && keys->slots[i].inverse)
		i = (i + 1) & keys->mask;
	return &keys->slots[i];
}

/* Whether a peer with @badge has the @rights directly. False means only "not so". */
WEFT_INLINE bool weft_slot_grants(const struct weft_key_slot *slot, uint32_t badge, uint64_t rights)
{
	return ((slot->direct ^ badge) & (UINT8_MAX | rights)) == rights;
}

/* The same for a peer whose badge does not settle it. */
bool weft_keys_grant(const struct weft_keys *keys, const struct weft_key_slot *slot,
		     struct weft_visitor visitor, uint64_t rights);

/* Where an access that is granted goes, or NULL if it is out of bounds. */
WEFT_INLINE uint8_t *weft_keys_direct(const struct weft_keys *keys,
				      const struct weft_key_slot *slot, uint64_t addr, size_t len)
{
	const uint64_t offset = addr - ((uintptr_t)slot->base & keys->address_mask);
	const uint64_t size = slot->len;

	if (weft_unlikely(offset > size || len > size - offset))
		return NULL;
	return slot->base + offset;
}

/* Whether lookups miss the cache. */
WEFT_INLINE bool weft_keys_are_vast(const struct weft_keys *keys)
{
	return keys->count > 1024;
}

/* A wrong guess does no harm. */
WEFT_INLINE void weft_keys_foresee(const struct weft_keys *keys, uint64_t key)
{
	__builtin_prefetch(&keys->slots[weft_keys_home(keys, key)]);
}

#endif
