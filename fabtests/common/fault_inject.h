/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes one of the provider's allocations or system calls fail, in whichever thread makes it. Only
 * the provider's table of imports is patched, so other libraries and the test are unaffected.
 */
#ifndef WEFT_COMMON_FAULT_INJECT_H
#define WEFT_COMMON_FAULT_INJECT_H

#include <stddef.h>

/* Loads the provider and patches its imports. Call it once, before anything is opened. */
void fault_inject_init(void);
/* Counts the provider's calls from now on, starting at 1, and fails the call with @number. */
void fault_inject_start(long number);
/*
 * Stops counting. Returns the name of the function that failed, or NULL if there were too few
 * calls.
 */
const char *fault_inject_stop(void);
/* Returns how often the provider has set a timer since fault_inject_init(). */
size_t count_timer_calls(void);

#endif
