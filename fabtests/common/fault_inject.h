/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes one of the provider's allocations or system calls fail, in whichever thread. Its table of
 * imports is rewritten for that, so the calls of other libraries and of the test are left alone.
 */
#ifndef WEFT_COMMON_FAULT_INJECT_H
#define WEFT_COMMON_FAULT_INJECT_H

/* It comes once, before anything is opened. */
void fault_inject_init(void);
/* From now on the calls are counted, and the one with that @number fails. The first has 1. */
void fault_inject_start(long number);
/* The name of the function that has failed, or NULL if there were too few calls. */
const char *fault_inject_stop(void);

#endif
