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
	uint64_t inverted_key; /* of the key, which is never all ones; so 0 marks a free slot */
	uint8_t *base;
	uint64_t len : 48;
	uint64_t fast_access : 16; /* the rights that need only bounds and audience checked; its
				      badge */
	struct weft_cntr *cntr;
};
static_assert(sizeof(struct weft_key_slot) == WEFT_CACHE_LINE / 2, "a slot lies in one line");
static_assert(!((FI_REMOTE_READ | FI_REMOTE_WRITE) & UINT8_MAX), "the low byte is the badge's");

struct weft_key_table {
	struct weft_key_slot *slots; /* at least half are free */
	size_t mask;
	uintptr_t address_mask; /* all ones if peers give addresses, and 0 if they give offsets */
	const struct weft_region **regions; /* by slot */
	size_t count;
};

void weft_key_table_init(struct weft_key_table *table, bool by_address);
void weft_key_table_fini(const struct weft_key_table *table);
/* No other region has its key. False if memory is short. */
bool weft_key_table_add(struct weft_key_table *table, const struct weft_region *region);
/* Follows any change of a region that has been added. */
void weft_key_table_update(const struct weft_key_table *table, const struct weft_region *region);
void weft_key_table_remove(struct weft_key_table *table, const struct weft_region *region);
/* NULL if there is none. */
const struct weft_region *weft_key_table_find(const struct weft_key_table *table, uint64_t key);

WEFT_INLINE size_t weft_key_table_hash_index(const struct weft_key_table *table, uint64_t key)
{
	return weft_mix(key) & table->mask;
}

/* The key's slot, or else a free one. */
WEFT_INLINE struct weft_key_slot *weft_key_table_slot(const struct weft_key_table *table,
						      uint64_t key)
{
	size_t i = weft_key_table_hash_index(table, key);

	while (weft_unlikely(table->slots[i].inverted_key != ~key) && table->slots[i].inverted_key)
		i = (i + 1) & table->mask;
	return &table->slots[i];
}

/* Whether a peer with @badge has the @rights directly. False means only "not so". */
WEFT_INLINE bool weft_key_slot_allows(const struct weft_key_slot *slot, uint32_t key_id,
				      uint64_t rights)
{
	return ((slot->fast_access ^ key_id) & (UINT8_MAX | rights)) == rights;
}

/* The same for a peer whose badge does not settle it. */
bool weft_key_table_acl_allows(const struct weft_key_table *table, const struct weft_key_slot *slot,
			       struct weft_initiator initiator, uint64_t rights);

/* Where an access that is granted goes, or NULL if it is out of bounds. */
WEFT_INLINE uint8_t *weft_key_table_translate(const struct weft_key_table *table,
					      const struct weft_key_slot *slot, uint64_t addr,
					      size_t len)
{
	const uint64_t offset = addr - ((uintptr_t)slot->base & table->address_mask);
	const uint64_t size = slot->len;

	if (weft_unlikely(offset > size || len > size - offset))
		return NULL;
	return slot->base + offset;
}

/* Whether lookups miss the cache. */
WEFT_INLINE bool weft_key_table_is_large(const struct weft_key_table *table)
{
	return table->count > 1024;
}

/* A wrong guess does no harm. */
WEFT_INLINE void weft_key_table_prefetch(const struct weft_key_table *table, uint64_t key)
{
	__builtin_prefetch(&table->slots[weft_key_table_hash_index(table, key)]);
}

#endif
