/* SPDX-License-Identifier: BSD-2-Clause */
/* Flushing the CPU cache to persistent memory. */
#ifndef WEFT_MEM_PMEM_CACHE_FLUSH_H
#define WEFT_MEM_PMEM_CACHE_FLUSH_H

#include <sys/uio.h>

/* Writes the cache lines of @range back to memory, and waits until that is done. */
typedef void weft_write_back_fn(struct iovec range);

/*
 * Returns the best flush routine for this CPU (clwb, clflushopt or clflush) and stores its *@name;
 * or returns NULL if there is none.
 */
weft_write_back_fn *weft_write_back_choose(const char **name);

#endif
