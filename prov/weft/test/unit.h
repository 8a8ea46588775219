/* SPDX-License-Identifier: BSD-2-Clause */
/* Unit and property tests of the layers below the API. Each file gives one group. */
#ifndef WEFT_TEST_UNIT_H
#define WEFT_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/compiler.h"

int test_base(void);
int test_lock(void);
int test_ring(void);
int test_match(void);
int test_av(void);
int test_mem(void);
int test_packets(void);
int test_rel_stream(void);
int test_rel_handshake(void);
int test_rel_auth(void);
int test_keyfile(void);
int test_mcast(void);
int test_verbs(void);

/* Starts libfabric, whose log and parameters the code under test uses, with no provider. */
bool start_testing(void);

static inline void unhex(uint8_t *bytes, const char *text)
{
	for (; *text; text += 2)
		*bytes++ = (uint8_t)strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
}

/* The same numbers below @bound for the same seed. */
static inline uint64_t seeded_random(uint64_t *seed, uint64_t bound)
{
	return weft_mix(++*seed * 0x9e3779b97f4a7c15ULL) % bound;
}

/* A test's choice: in the unit tests a shuffle(), and in a fuzzer its input. */
uint64_t pick_below(uint64_t *seed, uint64_t bound);

#endif
