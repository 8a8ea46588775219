/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies that cannot crash the process. The kernel performs them, so a page that cannot be faulted
 * in yields an error where a plain access would raise SIGBUS. A failed copy may have copied some of
 * the bytes.
 */
#ifndef WEFT_MEM_SAFE_COPY_H
#define WEFT_MEM_SAFE_COPY_H

#include "base/compiler.h"

/*
 * Returns NULL if safe copies work. Otherwise returns the names of the system calls that a sandbox
 * forbids or the kernel lacks.
 */
const char *weft_safe_copy_missing_call(void);

/*
 * Copies to memory that may fault, and returns false if it does. A copy of one aligned 8-byte word
 * is not torn.
 */
bool weft_safe_copy_to(void *to, const void *from, size_t len);
/* Copies from memory that may fault, and returns false if it does. */
bool weft_safe_copy_from(void *to, const void *from, size_t len);

#endif
