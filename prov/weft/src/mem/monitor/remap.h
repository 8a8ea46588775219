/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Noticing that a region's pages are no longer the ones that were registered, which a NIC that
 * pins memory would miss.
 *
 * A new mapping lacks the mark of the old one, until some region is registered on it or refreshed.
 * So each watched page also has a generation, which marking advances, and a region remembers the
 * generation of each of its pages. Where memory cannot be marked, no change is reported.
 *
 * Threads: any. Marks belong to the process, so all watches share one mutex.
 */
#ifndef WEFT_MEM_MONITOR_REMAP_H
#define WEFT_MEM_MONITOR_REMAP_H

#include "mem/maps.h"

/* A longer region is not watched. */
#define WEFT_REMAP_MAX (16384 * WEFT_MIB)

struct weft_remap {
	const struct iovec *iov;
	size_t count;
	uint32_t *generations; /* NULL if it is not being watched */
};

/* @pieces last until weft_remap_unwatch(). */
void weft_remap_watch(struct weft_remap *remap, const struct iovec *iov, size_t count);
void weft_remap_unwatch(struct weft_remap *remap);
/* Accepts whatever is mapped in @range now. */
void weft_remap_refresh(struct weft_remap *remap, struct iovec range);
/* @range is mapped. */
bool weft_remap_changed(const struct weft_remap *remap, struct iovec range);

#endif
