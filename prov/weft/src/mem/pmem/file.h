/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A file or a device whose shared mappings can persist.
 *
 * The process has one of these for each, whatever the number of regions in it. That is because the
 * kernel reports a failed write-back once, to whichever sync of an open file comes first.
 *
 * Its descriptor is only a path, since closing any other kind would drop the program's locks.
 *
 * Threads: any.
 */
#ifndef WEFT_MEM_PMEM_FILE_H
#define WEFT_MEM_PMEM_FILE_H

#include <pthread.h>

#include "mem/maps.h"
#include "mem/nak.h"

struct weft_pmem_file;

/* Returns 0, or a negative errno with the reason in *@why. */
int weft_pmem_file_get(const struct weft_mapping *mapping, struct weft_pmem_file **file,
		       const char **why);
void weft_pmem_file_put(struct weft_pmem_file *file);

/* Then a store persists as soon as it leaves the cache, and nothing else makes it persist. */
bool weft_pmem_file_is_dax_device(const struct weft_pmem_file *file);
/* Held from an atomic's load to its store, since several regions may have the same bytes. */
pthread_mutex_t *weft_pmem_file_atomics_mutex(struct weft_pmem_file *file);

/* Whether it still has a name and @end bytes, and no sync of it has failed. */
enum weft_nak weft_pmem_file_check(const struct weft_pmem_file *file, uint64_t end);
/*
 * Maps the pages of @mapping again, with no access, from a new open of the file. A sync of those
 * reports a failed write-back even if a sync of the program's has. The caller unmaps them. The
 * result is empty if that cannot be done.
 */
struct iovec weft_pmem_file_map_again(const struct weft_pmem_file *file,
				      const struct weft_mapping *mapping);
/* @range is mapped from it. It takes as long as the disk does. */
enum weft_nak weft_pmem_file_sync(struct weft_pmem_file *file, struct iovec range);

#endif
