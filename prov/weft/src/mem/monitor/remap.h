/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A memory monitor: detects that a region's pages are no longer the ones that were registered,
 * which a NIC that pins memory would miss.
 *
 * Watched mappings are registered with a userfaultfd. A replacement mapping is unregistered, but
 * only until some region is registered or refreshed on it. So each watched page also has a
 * generation, which every new userfaultfd registration advances, and a region records the
 * generation of each of its pages. Where userfaultfd registration fails, no change is reported.
 *
 * Threads: any. The userfaultfd belongs to the process, so all regions share one mutex.
 */
#ifndef WEFT_MEM_MONITOR_REMAP_H
#define WEFT_MEM_MONITOR_REMAP_H

#include "mem/maps.h"

/* Size, in bytes, of the largest region that is watched. */
#define WEFT_REMAP_MAX (16384 * WEFT_MIB)

struct weft_remap {
	const struct iovec *iov;
	size_t count;
	/* Recorded generation of each page; NULL if the region is not watched. */
	uint32_t *generations;
};

/* Starts watching the pages of @iov, which must stay valid until weft_remap_unwatch(). */
void weft_remap_watch(struct weft_remap *remap, const struct iovec *iov, size_t count);
void weft_remap_unwatch(struct weft_remap *remap);
/* Accepts the pages now mapped in @range as the registered ones. */
void weft_remap_refresh(struct weft_remap *remap, struct iovec range);
/*
 * Returns whether any page of @range, which must be mapped, has been remapped since it was
 * registered or refreshed.
 */
bool weft_remap_changed(const struct weft_remap *remap, struct iovec range);

#endif
