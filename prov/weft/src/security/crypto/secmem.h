/* SPDX-License-Identifier: BSD-2-Clause */
/* Secure memory for key material: excluded from core dumps, and wiped when freed. */
#ifndef WEFT_SECURITY_CRYPTO_SECMEM_H
#define WEFT_SECURITY_CRYPTO_SECMEM_H
#include "base/compiler.h"

/* Returns zeroed whole pages, or NULL. */
void *weft_secmem_alloc(size_t size);
/*
 * Like weft_secmem_alloc(), and also locked out of swap as far as RLIMIT_MEMLOCK allows. For keys
 * that outlive a connection.
 */
void *weft_secmem_alloc_locked(size_t size);
/* Wipes and unmaps @memory, which may be NULL. */
void weft_secmem_free(void *memory, size_t size);

/*
 * Wipes key material that returned calls may have left on this thread's stack and in its vector
 * registers. Clears 4 KiB of stack, or more on the large stack, so a data call must use
 * weft_with_large_stack() around it.
 */
void weft_secmem_wipe_stack(void);

#endif
