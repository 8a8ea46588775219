/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Parsers for sizes, times and booleans in parameter values. Each allows surrounding whitespace,
 * and returns false for invalid text.
 */
#ifndef WEFT_BASE_PARSE_H
#define WEFT_BASE_PARSE_H

#include "base/compiler.h"

#define WEFT_BLANKS " \t\r\n"

/*
 * Parses an integer, in decimal or 0x hexadecimal; or a decimal number, possibly with a fraction,
 * followed by a unit: B, or K, M, G or T with an optional B or iB, in either case. Units are powers
 * of 1024.
 */
bool weft_parse_size(const char *text, size_t *value);
/*
 * Like weft_parse_size(), but also accepts the units us, ms, s and min. The result is in units of
 * @period_us, rounded up so that only a zero time yields 0. A lone "m", which could mean minutes,
 * is rejected.
 */
bool weft_parse_time(const char *text, size_t period_us, size_t *value);
/* Parses a boolean with libfabric's words, in either case: 0, off, no, false; 1, on, yes, true. */
bool weft_parse_switch(const char *text, size_t *value);

#endif
