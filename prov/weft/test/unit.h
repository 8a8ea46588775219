/* SPDX-License-Identifier: BSD-2-Clause */
/* Unit and property tests of the layers below the API. Each file gives one group. */
#ifndef WEFT_TEST_UNIT_H
#define WEFT_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/compiler.h"

int test_base(void);
int test_lock(void);
int test_ring(void);
int test_match(void);
int test_av(void);
int test_mem(void);
int test_packets(void);

/* The same numbers below @bound for the same seed. */
static inline uint64_t roll(uint64_t *seed, uint64_t bound)
{
	return weft_mix(++*seed * 0x9e3779b97f4a7c15ULL) % bound;
}

#endif
