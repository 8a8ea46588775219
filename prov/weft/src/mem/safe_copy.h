/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies that cannot crash. The kernel makes them, so a page that cannot be had gives an error
 * where a plain access would raise SIGBUS. Some of the bytes may have been copied by then.
 */
#ifndef WEFT_MEM_SAFE_COPY_H
#define WEFT_MEM_SAFE_COPY_H

#include "base/compiler.h"

/* NULL if they work. Otherwise the system calls that a sandbox forbids, or the kernel lacks. */
const char *weft_safe_copy_missing_call(void);

/* @to is in doubt. An aligned word of 8 bytes, stored by itself, is not torn. */
bool weft_safe_copy_to(void *to, const void *from, size_t len);
/* @from is in doubt. */
bool weft_safe_copy_from(void *to, const void *from, size_t len);

#endif
