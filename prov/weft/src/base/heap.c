/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/heap.h"

#include <stdlib.h>

void weft_heap_fini(const struct weft_heap *heap)
{
	free(heap->nodes);
}

static void put(const struct weft_heap *heap, size_t index, struct weft_heap_node *node)
{
	heap->nodes[index] = node;
	node->index = index;
}

/* Fills the hole at @index with @node, moving others up or down as need be. */
static void sift(const struct weft_heap *heap, size_t index, struct weft_heap_node *node)
{
	for (; index && weft_heap_before(node, heap->nodes[(index - 1) / 2]);
	     index = (index - 1) / 2)
		put(heap, index, heap->nodes[(index - 1) / 2]);
	for (size_t child = 2 * index + 1; child < heap->count; child = 2 * index + 1) {
		child += child + 1 < heap->count &&
			 weft_heap_before(heap->nodes[child + 1], heap->nodes[child]);
		if (!weft_heap_before(heap->nodes[child], node))
			break;
		put(heap, index, heap->nodes[child]);
		index = child;
	}
	put(heap, index, node);
}

bool weft_heap_add(struct weft_heap *heap, struct weft_heap_node *node)
{
	if (heap->count == heap->size) {
		const size_t size = weft_max(2 * heap->size, 16);
		struct weft_heap_node **nodes = realloc(heap->nodes,
							size * sizeof(struct weft_heap_node *));

		if (!nodes)
			return false;
		heap->nodes = nodes;
		heap->size = size;
	}
	sift(heap, heap->count++, node);
	return true;
}

void weft_heap_remove(struct weft_heap *heap, const struct weft_heap_node *node)
{
	struct weft_heap_node *last = heap->nodes[--heap->count];

	if (last != node)
		sift(heap, node->index, last);
}

void weft_heap_set_key(const struct weft_heap *heap, struct weft_heap_node *node, uint64_t key)
{
	node->key = key;
	sift(heap, node->index, node);
}
