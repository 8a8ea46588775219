/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory for key material: no core dump holds it, and it is wiped when it is given back. */
#ifndef WEFT_SECURITY_CRYPTO_SECMEM_H
#define WEFT_SECURITY_CRYPTO_SECMEM_H
#include "base/compiler.h"

/* Zeroed whole pages, or NULL. */
void *weft_secmem_alloc(size_t size);
/* The same, and kept out of swap as far as the limit allows. For what outlasts a connection. */
void *weft_secmem_alloc_locked(size_t size);
/* @memory may be NULL. */
void weft_secmem_free(void *memory, size_t size);

/*
 * Wipes what calls that have returned may have left on this thread's stack and in its registers.
 * It goes 4 KiB deep, or further under weft_with_large_stack(), which a data call therefore needs.
 */
void weft_secmem_wipe_stack(void);

#endif
