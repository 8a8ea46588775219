/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counts the instructions of the calling thread, by stepping through them. It needs no counters in
 * the processor, so it works under emulation, but it does need x86-64.
 *
 * An instruction belongs to the library that it is in. One in the C library belongs to the caller.
 * Those of the program itself and of the kernel do not count.
 */
#ifndef WEFT_BENCHMARKS_INSN_COUNT_H
#define WEFT_BENCHMARKS_INSN_COUNT_H

#include <stdint.h>

struct insn_count {
	uint64_t fabric; /* in libfabric and its providers */
	uint64_t driver; /* in libibverbs and the rest */
};

/*
 * Call it once all libraries are loaded. It stops CLOCK_MONOTONIC for the whole process, since
 * stepping is so slow that every timer would otherwise be due at every call.
 */
void insn_count_open(void);
/* Starts the clock again, from where it stood. */
struct insn_count insn_count_close(void);
/* Moves the stopped clock on. */
void insn_count_advance_clock(uint64_t ns);

/* The process dies if more than @limit instructions pass before tally_pause(). */
void insn_count_resume(uint64_t limit);
void insn_count_pause(void);

#endif
