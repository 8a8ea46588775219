/* SPDX-License-Identifier: BSD-2-Clause */
/* Detection of CPU oversubscription: more runnable ranks than cores. */
#ifndef WEFT_BASE_OS_OVERSUBSCRIBED_H
#define WEFT_BASE_OS_OVERSUBSCRIBED_H

#include "base/compiler.h"

/*
 * Returns whether the calling thread has recently been preempted at FI_WEFT_CROWDED_HZ or more, as
 * happens when ranks that wait for each other share a CPU. Reads the clock, and rarely makes a
 * system call.
 */
bool weft_oversubscribed(void);

#endif
