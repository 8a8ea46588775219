/* SPDX-License-Identifier: BSD-2-Clause */
/* Binary floating-point formats of 16 bits and fewer, which C cannot compute in. */
#ifndef WEFT_MEM_MINIFLOAT_H
#define WEFT_MEM_MINIFLOAT_H

#include "base/compiler.h"

struct weft_minifloat {
	uint8_t exponent_bits;
	uint8_t fraction_bits;
	bool finite; /* the top exponent is an ordinary one, and only all ones is not a number */
};

double weft_minifloat_value(struct weft_minifloat format, uint16_t bits);
/* Rounds to nearest, ties to even. What is too large becomes infinite, or else not a number. */
uint16_t weft_minifloat_bits(struct weft_minifloat format, double value);

#endif
