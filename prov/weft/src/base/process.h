/* SPDX-License-Identifier: BSD-2-Clause */
/* What weft keeps per process, from loading to unloading and across fork(). */
#ifndef WEFT_BASE_PROCESS_H
#define WEFT_BASE_PROCESS_H

#include "base/compiler.h"

int weft_process_init(void);
void weft_process_fini(void);

/* Differs between a process and its children, so an object can tell that it was inherited. */
unsigned int weft_process_generation(void);

/* Unpredictable, and never zero. */
uint64_t weft_random(void);

#endif
