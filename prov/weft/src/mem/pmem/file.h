/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A file or device whose shared mappings can be made persistent.
 *
 * A process has one object for each file, however many regions map the file. The reason is that the
 * kernel reports a failed write-back only once, to the first sync of an open file.
 *
 * The object's descriptor is opened with O_PATH, since closing any other kind would drop the
 * program's POSIX locks on the file.
 *
 * Threads: any.
 */
#ifndef WEFT_MEM_PMEM_FILE_H
#define WEFT_MEM_PMEM_FILE_H

#include <pthread.h>

#include "mem/maps.h"
#include "mem/nak.h"

struct weft_pmem_file;

/*
 * Stores in *@file a new reference to the file behind @mapping. Returns 0, or a negative errno with
 * the reason in *@why.
 */
int weft_pmem_file_get(const struct weft_mapping *mapping, struct weft_pmem_file **file,
		       const char **why);
void weft_pmem_file_put(struct weft_pmem_file *file);

/*
 * Returns whether @file is a DAX device, on which a store persists once it leaves the CPU cache,
 * and no sync has any effect.
 */
bool weft_pmem_file_is_dax_device(const struct weft_pmem_file *file);
/*
 * Returns the mutex to hold from an atomic operation's load to its store, since several regions may
 * map the same bytes of the file.
 */
pthread_mutex_t *weft_pmem_file_atomics_mutex(struct weft_pmem_file *file);

/*
 * Returns WEFT_NAK_NONE if the file is still linked, has at least @end bytes, and has had no failed
 * sync.
 */
enum weft_nak weft_pmem_file_check(const struct weft_pmem_file *file, uint64_t end);
/*
 * Maps the pages of @mapping a second time, PROT_NONE, through a new open of the file. msync() on
 * the new mapping reports a failed write-back even if the program's own sync has already consumed
 * the error. Returns the mapping, which the caller unmaps; or an empty iovec on failure.
 */
struct iovec weft_pmem_file_map_again(const struct weft_pmem_file *file,
				      const struct weft_mapping *mapping);
/*
 * Calls msync() on @range, which is mapped from @file, blocking until the disk finishes. Returns
 * WEFT_NAK_NONE or the failure.
 */
enum weft_nak weft_pmem_file_sync(struct weft_pmem_file *file, struct iovec range);

#endif
