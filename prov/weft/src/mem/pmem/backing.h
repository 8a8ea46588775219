/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What lies behind a persistent region: which file each of its bytes is in, and how it gets there.
 * Ranges count the bytes of the region's pieces, end to end.
 *
 * Threads: any, once it is open.
 */
#ifndef WEFT_MEM_PMEM_BACKING_H
#define WEFT_MEM_PMEM_BACKING_H

#include "mem/pmem/dirty_ranges.h"
#include "mem/pmem/file.h"

struct weft_backing {
	struct weft_backing_segment *segments; /* in order */
	size_t count;
};

/* Logs why the memory cannot persist, and returns a negative errno. */
int weft_backing_open(struct weft_backing *backing, const struct iovec *iov, size_t count);
void weft_backing_close(struct weft_backing *backing);

bool weft_backing_is_dax_device(const struct weft_backing *backing);
/* That of the file in which *@range starts. *@range is not empty, and is cut to one mapping. */
pthread_mutex_t *weft_backing_atomics_mutex(const struct weft_backing *backing,
					    struct weft_range *range);
/* Whether its files are sound, and hold @range. */
enum weft_nak weft_backing_check(const struct weft_backing *backing, struct weft_range range);
/* Makes what is on a DAX device persist. Returns the least range that still needs a sync. */
struct weft_range weft_backing_write_back(const struct weft_backing *backing,
					  struct weft_range range);
/* It takes as long as the disks do. */
enum weft_nak weft_backing_sync(const struct weft_backing *backing, struct weft_range range);

#endif
