/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Conversions for binary floating-point formats of 16 bits or fewer, which C has no arithmetic for.
 */
#ifndef WEFT_MEM_MINIFLOAT_H
#define WEFT_MEM_MINIFLOAT_H

#include "base/compiler.h"

struct weft_minifloat {
	uint8_t exponent_bits;
	uint8_t fraction_bits;
	bool finite; /* no infinities: the top exponent is ordinary, and only all ones is NaN */
};

double weft_minifloat_value(struct weft_minifloat format, uint16_t bits);
/*
 * Encodes @value in @format, rounding to nearest with ties to even. Overflow yields infinity, or
 * NaN in a format without infinities.
 */
uint16_t weft_minifloat_bits(struct weft_minifloat format, double value);

#endif
