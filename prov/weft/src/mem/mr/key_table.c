/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/key_table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define FIRST_SIZE 16
#define HUGE_PAGE (2 * WEFT_MIB)
#define DIRECT_MAX ((UINT64_C(1) << 48) - 1)

void weft_key_table_init(struct weft_key_table *table, bool by_address)
{
	static struct weft_key_slot none;

	*table = (struct weft_key_table){ .slots = &none,
					  .address_mask = by_address ? UINTPTR_MAX : 0 };
}

void weft_key_table_fini(const struct weft_key_table *table)
{
	if (table->regions)
		free(table->slots);
	free(table->regions);
}

static size_t index_of(const struct weft_key_table *table, uint64_t key)
{
	return (size_t)(weft_key_table_slot(table, key) - table->slots);
}

const struct weft_region *weft_key_table_find(const struct weft_key_table *table, uint64_t key)
{
	const size_t i = index_of(table, key);

	return table->slots[i].inverted_key ? table->regions[i] : NULL;
}

static bool is_plain(const struct weft_region *region)
{
	return region->root == region && region->count == 1 && region->len <= DIRECT_MAX &&
	       region->enabled && !region->ep && !region->raw_only && !region->probe_pages &&
	       !region->monitored && !region->backend;
}

void weft_key_table_update(const struct weft_key_table *table, const struct weft_region *region)
{
	const size_t i = index_of(table, region->key);
	struct weft_key_slot *slot = &table->slots[i];

	table->regions[i] = region;
	*slot = (struct weft_key_slot){ .inverted_key = ~region->key, .cntr = region->cntr };
	if (!is_plain(region))
		return;
	slot->base = region->iov[0].iov_base;
	slot->len = region->len;
	slot->fast_access = (region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) |
			    (region->acl ? region->acl->key_id : 0);
}

bool weft_key_table_acl_allows(const struct weft_key_table *table, const struct weft_key_slot *slot,
			       struct weft_initiator initiator, uint64_t rights)
{
	return weft_key_slot_allows(slot, WEFT_KEY_ID_UNMATCHED, rights) &&
	       weft_mr_acl_allows(table->regions[slot - table->slots]->acl, initiator);
}

/*
 * Allocates zeroed slots. A large table uses huge pages, so that a lookup does not miss the TLB as
 * well as the cache.
 */
static struct weft_key_slot *make_slots(size_t size)
{
	const size_t bytes = size * sizeof(struct weft_key_slot);
	void *slots = aligned_alloc(bytes < HUGE_PAGE ? WEFT_CACHE_LINE : HUGE_PAGE, bytes);

	if (slots && bytes >= HUGE_PAGE)
		madvise(slots, bytes, MADV_HUGEPAGE);
	return slots ? memset(slots, 0, bytes) : NULL;
}

static void move(const struct weft_key_table *table, size_t to, const struct weft_key_table *from,
		 size_t i)
{
	table->slots[to] = from->slots[i];
	table->regions[to] = from->regions[i];
}

static bool grow(struct weft_key_table *table)
{
	const size_t size = weft_max(FIRST_SIZE, 2 * (table->mask + 1));
	const struct weft_key_table old = *table;
	const struct weft_region **regions = calloc(size, sizeof(struct weft_region *));
	struct weft_key_slot *slots = regions ? make_slots(size) : NULL;

	if (!slots) {
		free(regions);
		return false;
	}
	table->slots = slots;
	table->regions = regions;
	table->mask = size - 1;
	for (size_t i = 0; old.count && i <= old.mask; i++) {
		if (old.slots[i].inverted_key)
			move(table, index_of(table, ~old.slots[i].inverted_key), &old, i);
	}
	weft_key_table_fini(&old);
	return true;
}

bool weft_key_table_add(struct weft_key_table *table, const struct weft_region *region)
{
	if (2 * table->count >= table->mask && !grow(table))
		return false;
	weft_key_table_update(table, region);
	table->count++;
	return true;
}

/*
 * Backward-shift deletion: each later slot of the probe sequence moves into the gap, unless that
 * would put it before its hash index.
 */
void weft_key_table_remove(struct weft_key_table *table, const struct weft_region *region)
{
	const size_t mask = table->mask;
	size_t gap = index_of(table, region->key);

	for (size_t i = (gap + 1) & mask; table->slots[i].inverted_key; i = (i + 1) & mask) {
		const size_t hash_index = weft_key_table_hash_index(table,
								    ~table->slots[i].inverted_key);

		if (((i - hash_index) & mask) >= ((i - gap) & mask)) {
			move(table, gap, table, i);
			gap = i;
		}
	}
	table->slots[gap] = (struct weft_key_slot){ 0 };
	table->count--;
}
