/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory to share with a peer. A memfd has no name in any file system, so it cannot be leaked. */
#ifndef WEFT_DEV_MEMFD_H
#define WEFT_DEV_MEMFD_H

#include "base/compiler.h"

/* Returns a memfd of @size zero bytes, sealed against resizing; or a negative errno. */
int weft_memfd_create(const char *name, size_t size);

/*
 * Maps @size bytes of a memfd; a forked child does not inherit the mapping. Returns -EPROTO for a
 * file that a peer could shrink, or that could raise SIGBUS in another way.
 */
int weft_memfd_map(int fd, size_t size, void **memory);

#endif
