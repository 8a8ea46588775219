/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Noticing that a region's pages are no longer the ones that were registered, which a NIC that
 * pins memory would miss.
 *
 * Mappings are marked by registering them with a userfaultfd for write protection. No page is ever
 * protected, so no fault comes; but a new mapping lacks the mark, and one call tells. Where the
 * kernel will not mark a region's memory, no change is reported.
 *
 * Threads: any. Marks belong to the process, so all watches share one mutex.
 */
#ifndef WEFT_MEM_REMAP_H
#define WEFT_MEM_REMAP_H

#include "base/list.h"
#include "mem/maps.h"

struct weft_remap {
	struct weft_list link;
	const struct iovec *pieces;
	size_t count;
	struct weft_extent stale; /* spans new mappings that another watch has marked since */
	bool blind;
};

/* @pieces last until weft_remap_unwatch(). */
void weft_remap_watch(struct weft_remap *remap, const struct iovec *pieces, size_t count);
void weft_remap_unwatch(struct weft_remap *remap);
/* Accepts whatever is mapped in @range now. */
void weft_remap_refresh(struct weft_remap *remap, struct iovec range);
/* @range is mapped. */
bool weft_remap_changed(const struct weft_remap *remap, struct iovec range);

#endif
