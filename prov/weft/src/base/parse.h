/* SPDX-License-Identifier: BSD-2-Clause */
/* Numbers, sizes, times and switches, as people write them. Blanks may surround each. */
#ifndef WEFT_BASE_PARSE_H
#define WEFT_BASE_PARSE_H

#include "base/compiler.h"

#define WEFT_BLANKS " \t\r\n"

/*
 * A whole number, in decimal or after 0x; or a decimal one, which may have a fraction, and a unit:
 * B, or K, M, G or T with an optional B or iB, in either case. All units are powers of 1024.
 */
bool weft_parse_size(const char *text, size_t *value);
/*
 * The same, or with the unit us, ms, s or min. The result counts periods of @period_us, and is 0
 * only for no time at all. A lone m, which may mean minutes, is refused.
 */
bool weft_parse_time(const char *text, size_t period_us, size_t *value);
/* The words of libfabric's own switches, in either case: 0, off, no, false; 1, on, yes, true. */
bool weft_parse_switch(const char *text, size_t *value);

#endif
