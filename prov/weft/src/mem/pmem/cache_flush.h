/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing the processor's cache back to persistent memory. */
#ifndef WEFT_MEM_PMEM_CACHE_FLUSH_H
#define WEFT_MEM_PMEM_CACHE_FLUSH_H

#include <sys/uio.h>

/* When it returns, the bytes have left the cache. */
typedef void weft_write_back_fn(struct iovec range);

/* The best way that this processor has, and its *@name; or NULL. */
weft_write_back_fn *weft_write_back_choose(const char **name);

#endif
