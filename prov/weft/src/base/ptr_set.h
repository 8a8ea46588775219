/* SPDX-License-Identifier: BSD-2-Clause */
/* A small set of pointers, in an array that is fast to iterate over. A search is linear. */
#ifndef WEFT_BASE_PTR_SET_H
#define WEFT_BASE_PTR_SET_H

#include "base/compiler.h"

/* A zero-initialised set is empty. */
struct weft_ptr_set {
	void **items;
	uint32_t count;
};

void weft_ptr_set_fini(const struct weft_ptr_set *set);
bool weft_ptr_set_has(const struct weft_ptr_set *set, const void *item);
/* Adds @item, which is not in the set. Returns false if out of memory. */
bool weft_ptr_set_add(struct weft_ptr_set *set, void *item);
/* Removes @item if it is in the set. The last item takes its place. */
void weft_ptr_set_remove(struct weft_ptr_set *set, const void *item);

#endif
