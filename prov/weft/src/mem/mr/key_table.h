/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A domain's table of remotely accessible regions, indexed by remote key.
 *
 * The table uses open addressing, and a slot holds all that the common access needs. So the common
 * access touches one cache line, however many regions there are.
 *
 * Threads: the table changes only while all engines of the domain are stopped, so a lookup takes no
 *          lock and writes nothing.
 */
#ifndef WEFT_MEM_MR_KEY_TABLE_H
#define WEFT_MEM_MR_KEY_TABLE_H

#include <rdma/fabric.h>

#include "mem/mr/region.h"

struct weft_key_slot {
	uint64_t inverted_key; /* ~key; a key is never all ones, so 0 marks a free slot */
	uint8_t *base;
	uint64_t len : 48;
	/* FI_REMOTE_* rights allowed on the fast path; low byte: the ACL's key id. */
	uint64_t fast_access : 16;
	struct weft_cntr *cntr;
};
static_assert(sizeof(struct weft_key_slot) == WEFT_CACHE_LINE / 2, "a slot lies in one line");
static_assert(!((FI_REMOTE_READ | FI_REMOTE_WRITE) & UINT8_MAX), "the key id has the low byte");

struct weft_key_table {
	struct weft_key_slot *slots; /* at least half of the slots are free */
	size_t mask;
	uintptr_t address_mask; /* all ones if peers use virtual addresses, 0 if they use offsets */
	const struct weft_region **regions; /* the region of each slot, at the same index */
	size_t count;
};

void weft_key_table_init(struct weft_key_table *table, bool by_address);
void weft_key_table_fini(const struct weft_key_table *table);
/* Adds @region, whose key must not be in the table yet. Returns false if out of memory. */
bool weft_key_table_add(struct weft_key_table *table, const struct weft_region *region);
/* Refreshes the slot of @region. Call after any change to a region that is in the table. */
void weft_key_table_update(const struct weft_key_table *table, const struct weft_region *region);
void weft_key_table_remove(struct weft_key_table *table, const struct weft_region *region);
/* Returns the region that has @key, or NULL. */
const struct weft_region *weft_key_table_find(const struct weft_key_table *table, uint64_t key);

WEFT_INLINE size_t weft_key_table_hash_index(const struct weft_key_table *table, uint64_t key)
{
	return weft_mix(key) & table->mask;
}

/* Returns the slot that holds @key, or the free slot that ends its probe sequence. */
WEFT_INLINE struct weft_key_slot *weft_key_table_slot(const struct weft_key_table *table,
						      uint64_t key)
{
	size_t i = weft_key_table_hash_index(table, key);

	while (weft_unlikely(table->slots[i].inverted_key != ~key) && table->slots[i].inverted_key)
		i = (i + 1) & table->mask;
	return &table->slots[i];
}

/*
 * Returns true if a peer with @key_id has @rights on the fast path. False is not a denial: the
 * caller then tries weft_key_table_acl_allows() or weft_region_check_access().
 */
WEFT_INLINE bool weft_key_slot_allows(const struct weft_key_slot *slot, uint32_t key_id,
				      uint64_t rights)
{
	return ((slot->fast_access ^ key_id) & (UINT8_MAX | rights)) == rights;
}

/* Like weft_key_slot_allows(), for a region whose ACL has no key id and so must be searched. */
bool weft_key_table_acl_allows(const struct weft_key_table *table, const struct weft_key_slot *slot,
			       struct weft_initiator initiator, uint64_t rights);

/*
 * Returns the local address for an allowed access of @len bytes at remote address @addr, or NULL if
 * the access is out of bounds.
 */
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

/* Returns whether the table is so large that lookups are likely to miss the CPU cache. */
WEFT_INLINE bool weft_key_table_is_large(const struct weft_key_table *table)
{
	return table->count > 1024;
}

/* Prefetches the slot of @key. The key need not be valid. */
WEFT_INLINE void weft_key_table_prefetch(const struct weft_key_table *table, uint64_t key)
{
	__builtin_prefetch(&table->slots[weft_key_table_hash_index(table, key)]);
}

#endif
