/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unit and property tests of the layers below the API. Each test file defines one of these
 * functions.
 */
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
int test_tcp_dgram_batch(void);
int test_tcp_parser(void);
int test_keyfile(void);
int test_mcast(void);
int test_verbs(void);

/* Runs those of the array @tests that the command line selects. Returns how many failed. */
#define RUN_GROUP(tests, setup, teardown) \
	run_group(#tests, tests, WEFT_COUNT(tests), setup, teardown)
int run_group(const char *name, const struct CMUnitTest *tests, size_t count,
	      CMFixtureFunction setup, CMFixtureFunction teardown);

/* Starts libfabric with no provider, because the code under test uses its log and parameters. */
bool start_testing(void);

static inline void unhex(uint8_t *bytes, const char *text)
{
	for (; *text; text += 2)
		*bytes++ = (uint8_t)strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
}

/* Returns a pseudo-random number below @bound. The same seed gives the same sequence. */
static inline uint64_t seeded_random(uint64_t *seed, uint64_t bound)
{
	return weft_mix(++*seed * 0x9e3779b97f4a7c15ULL) % bound;
}

/*
 * Returns a number below @bound: from seeded_random() in unit tests, and from the input in fuzzers.
 */
uint64_t pick_below(uint64_t *seed, uint64_t bound);

#endif
