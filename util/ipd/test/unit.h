/* SPDX-License-Identifier: BSD-2-Clause */
/* Unit and property tests of the parts of weft-ipd that need neither the kernel nor the fabric. */
#ifndef IPD_TEST_UNIT_H
#define IPD_TEST_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

int test_packets(void);
int test_paths(void);

/*
 * Feeds @bytes to every parser, and checks what they accept. Returns whether it was a valid frame.
 */
bool try_parsers(const uint8_t *bytes, size_t len);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

#endif
