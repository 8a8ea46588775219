/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/minifloat.h"

#include <math.h>

#define DOUBLE_FRACTION 52
#define DOUBLE_BIAS 1023

union binary64 {
	double value;
	uint64_t bits;
};

static uint64_t ones(unsigned int count)
{
	return (UINT64_C(1) << count) - 1;
}

static int bias(struct weft_minifloat format)
{
	return (int)ones(format.exponent_bits - 1U);
}

static unsigned int width(struct weft_minifloat format)
{
	return (unsigned int)format.exponent_bits + format.fraction_bits;
}

/* Returns the smallest encoded magnitude that is infinity or NaN. */
static uint64_t first_non_finite(struct weft_minifloat format)
{
	return format.finite ? ones(width(format)) :
			       ones(format.exponent_bits) << format.fraction_bits;
}

static double power_of_two(int exponent)
{
	return (union binary64){ .bits = (uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION }
		.value;
}

double weft_minifloat_value(struct weft_minifloat format, uint16_t bits)
{
	const uint64_t magnitude = bits & ones(width(format));
	const uint64_t exponent = weft_max(magnitude >> format.fraction_bits, 1);
	/*
	 * Subtracting exponent - 1 leaves the implicit leading one above the fraction, except in a
	 * subnormal.
	 */
	const uint64_t digits = magnitude - ((exponent - 1) << format.fraction_bits);
	double value = (double)digits *
		       power_of_two((int)exponent - bias(format) - format.fraction_bits);

	if (magnitude >= first_non_finite(format))
		value = magnitude == first_non_finite(format) && !format.finite ? INFINITY : NAN;
	return bits >> width(format) ? -value : value;
}

static uint64_t shift_to_even(uint64_t digits, unsigned int shift)
{
	if (shift > DOUBLE_FRACTION + 1)
		return 0;
	return (digits + ones(shift - 1) + (digits >> shift & 1)) >> shift;
}

uint16_t weft_minifloat_bits(struct weft_minifloat format, double value)
{
	const uint64_t bits = (union binary64){ .value = value }.bits;
	const uint64_t digits = (bits & ones(DOUBLE_FRACTION)) | UINT64_C(1) << DOUBLE_FRACTION;
	const int wanted = (int)(bits >> DOUBLE_FRACTION & ones(11)) - DOUBLE_BIAS + bias(format);
	const int exponent = wanted > 1 ? wanted : 1;
	const int shift = DOUBLE_FRACTION - format.fraction_bits + exponent - wanted;
	/*
	 * The implicit leading one, and any carry from rounding, each add one to the exponent
	 * field.
	 */
	const uint64_t magnitude = ((uint64_t)(exponent - 1) << format.fraction_bits) +
				   shift_to_even(digits, (unsigned int)shift);

	return (uint16_t)(bits >> 63 << width(format) |
			  (isnan(value) ? ones(width(format)) :
					  weft_min(magnitude, first_non_finite(format))));
}
