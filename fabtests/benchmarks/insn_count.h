/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counts the instructions of the calling thread, by single-stepping. It needs no performance
 * counters, so it works under emulation, but it does need x86-64.
 *
 * An instruction is charged to the library that contains it, except that one in the C library is
 * charged to the calling library. Instructions of the program itself and of the kernel do not
 * count.
 */
#ifndef WEFT_BENCHMARKS_INSN_COUNT_H
#define WEFT_BENCHMARKS_INSN_COUNT_H

#include <stdint.h>

struct insn_count {
	uint64_t fabric; /* instructions in libfabric and its providers */
	uint64_t driver; /* instructions in libibverbs and other libraries */
};

/*
 * Starts counting; call it once all libraries are loaded. It stops CLOCK_MONOTONIC for the whole
 * process, since stepping is so slow that every timer would otherwise be due at every call.
 */
void insn_count_open(void);
/* Restarts the clock from where it stood, and returns the counts. */
struct insn_count insn_count_close(void);
/* Advances the stopped clock by @ns. */
void insn_count_advance_clock(uint64_t ns);

/*
 * Starts stepping. The process exits if more than @limit instructions run before
 * insn_count_pause().
 */
void insn_count_resume(uint64_t limit);
void insn_count_pause(void);

#endif
