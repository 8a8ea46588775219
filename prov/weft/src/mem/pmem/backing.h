/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The files or DAX devices that back a persistent region, and how each part of the region is made
 * durable. Ranges are byte offsets into the region's iovecs, taken end to end.
 *
 * Threads: any, after weft_backing_open().
 */
#ifndef WEFT_MEM_PMEM_BACKING_H
#define WEFT_MEM_PMEM_BACKING_H

#include "mem/pmem/dirty_ranges.h"
#include "mem/pmem/file.h"

struct weft_backing {
	struct weft_backing_segment *segments; /* in ascending order of offset */
	size_t count;
};

/*
 * Finds the file behind each part of @iov. Returns 0; or logs why the memory cannot persist, and
 * returns a negative errno.
 */
int weft_backing_open(struct weft_backing *backing, const struct iovec *iov, size_t count);
void weft_backing_close(struct weft_backing *backing);

bool weft_backing_is_dax_device(const struct weft_backing *backing);
/*
 * Returns the atomics mutex of the file in which *@range starts, and trims *@range, which must not
 * be empty, to one mapping.
 */
pthread_mutex_t *weft_backing_atomics_mutex(const struct weft_backing *backing,
					    struct weft_range *range);
/*
 * Returns WEFT_NAK_NONE if the files behind @range still exist, are long enough, and have had no
 * failed sync.
 */
enum weft_nak weft_backing_check(const struct weft_backing *backing, struct weft_range range);
/*
 * Flushes the CPU cache for the parts of @range that are on a DAX device. Returns the smallest
 * range that covers the parts that still need a sync.
 */
struct weft_range weft_backing_write_back(const struct weft_backing *backing,
					  struct weft_range range);
/*
 * Calls msync() on the file-backed parts of @range, blocking until the disks finish. Returns
 * WEFT_NAK_NONE or the failure.
 */
enum weft_nak weft_backing_sync(const struct weft_backing *backing, struct weft_range range);

#endif
