/* SPDX-License-Identifier: BSD-2-Clause */
/* A binary min-heap of embedded nodes. Any node can be removed, not only the minimum. */
#ifndef WEFT_BASE_HEAP_H
#define WEFT_BASE_HEAP_H

#include "base/compiler.h"

struct weft_heap_node {
	uint64_t key;
	uint64_t serial; /* breaks ties between equal keys */
	size_t index;
};

/* A zero-initialised heap is empty. */
struct weft_heap {
	struct weft_heap_node **nodes;
	size_t count;
	size_t size;
};

void weft_heap_fini(const struct weft_heap *heap);
/* Inserts @node, whose key and serial the caller has set. Returns false if out of memory. */
bool weft_heap_add(struct weft_heap *heap, struct weft_heap_node *node);
void weft_heap_remove(struct weft_heap *heap, const struct weft_heap_node *node);
/* Changes the key of @node, which is in the heap. */
void weft_heap_set_key(const struct weft_heap *heap, struct weft_heap_node *node, uint64_t key);

static inline bool weft_heap_before(const struct weft_heap_node *a, const struct weft_heap_node *b)
{
	return a->key != b->key ? a->key < b->key : a->serial < b->serial;
}

/* Returns the minimum node if its key is at most @limit, and otherwise NULL. */
static inline struct weft_heap_node *weft_heap_min(const struct weft_heap *heap, uint64_t limit)
{
	return heap->count && heap->nodes[0]->key <= limit ? heap->nodes[0] : NULL;
}

#endif
