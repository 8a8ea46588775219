/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A hash table of embedded nodes. The caller computes hashes and compares keys.
 *
 * Order:  a bucket keeps its nodes in the order they were added, also when the table grows.
 * Errors: adding cannot fail. If the table cannot allocate more buckets, its chains get longer.
 */
#ifndef WEFT_BASE_HASH_H
#define WEFT_BASE_HASH_H

#include "base/list.h"

struct weft_hash {
	/* Each the oldest node of a circular list with no head, or NULL. */
	struct weft_list **buckets;
	size_t mask;
	size_t count;
	uint64_t (*hash_of)(const struct weft_hash *table, const struct weft_list *node);
	struct weft_list *first_bucket; /* the only bucket until the table first grows */
};

static inline struct weft_list **weft_hash_bucket(const struct weft_hash *table, uint64_t hash)
{
	return &table->buckets[hash & table->mask];
}

#define weft_hash_each(node, table, hash) \
	for (struct weft_list *node##_first = *weft_hash_bucket(table, hash), \
			      *(node) = node##_first; \
	     (node); (node) = (node)->next == node##_first ? NULL : (node)->next)

void weft_hash_init(struct weft_hash *table,
		    uint64_t (*hash_of)(const struct weft_hash *, const struct weft_list *));
/* Drops every node and frees the buckets. The table stays usable. */
void weft_hash_clear(struct weft_hash *table);
void weft_hash_add(struct weft_hash *table, struct weft_list *node, uint64_t hash);
void weft_hash_remove(struct weft_hash *table, const struct weft_list *node, uint64_t hash);

#endif
