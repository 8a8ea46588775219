/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/hash.h"

#include <stdlib.h>

#define FIRST_BUCKETS 64
/* A small table stays sparse for speed; a large one fills up to save memory. */
#define SPARSE_BUCKETS ((size_t)1 << 17)

void weft_hash_init(struct weft_hash *table,
		    uint64_t (*hash_of)(const struct weft_hash *, const struct weft_list *))
{
	*table = (struct weft_hash){ .buckets = &table->first_bucket, .hash_of = hash_of };
}

void weft_hash_clear(struct weft_hash *table)
{
	if (table->buckets != &table->first_bucket)
		free(table->buckets);
	weft_hash_init(table, table->hash_of);
}

static void append(struct weft_list **bucket, struct weft_list *node)
{
	if (*bucket) {
		weft_list_append(*bucket, node);
	} else {
		weft_list_init(node);
		*bucket = node;
	}
}

static WEFT_COLD void grow(struct weft_hash *table)
{
	const size_t size = weft_max(FIRST_BUCKETS, 2 * (table->mask + 1));
	struct weft_list **buckets = calloc(size, sizeof(struct weft_list *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		struct weft_list *node = table->buckets[i];

		if (node)
			node->prev->next = NULL;
		while (node) {
			struct weft_list *next = node->next;

			append(&buckets[table->hash_of(table, node) & (size - 1)], node);
			node = next;
		}
	}
	if (table->buckets != &table->first_bucket)
		free(table->buckets);
	table->buckets = buckets;
	table->mask = size - 1;
}

void weft_hash_add(struct weft_hash *table, struct weft_list *node, uint64_t hash)
{
	const size_t size = table->mask + 1;

	if (weft_unlikely(table->count >= (size < SPARSE_BUCKETS ? size / 2 : size * 2)))
		grow(table);
	append(weft_hash_bucket(table, hash), node);
	table->count++;
}

void weft_hash_remove(struct weft_hash *table, const struct weft_list *node, uint64_t hash)
{
	struct weft_list **bucket = weft_hash_bucket(table, hash);

	if (*bucket == node)
		*bucket = node->next == node ? NULL : node->next;
	weft_list_remove(node);
	table->count--;
}
