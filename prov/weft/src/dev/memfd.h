/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory to share with a peer. It has no name, so it vanishes with its last user. */
#ifndef WEFT_DEV_MEMFD_H
#define WEFT_DEV_MEMFD_H

#include "base/compiler.h"

/* Returns a descriptor for @size zeros whose length nobody can change, or a negative errno. */
int weft_memfd_create(const char *name, size_t size);

/*
 * Maps @size bytes that a forked child will not inherit. Refuses, with -EPROTO, memory that a peer
 * could take away from under us.
 */
int weft_memfd_map(int fd, size_t size, void **memory);

#endif
