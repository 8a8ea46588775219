/* SPDX-License-Identifier: BSD-2-Clause */
#include "input.h"

#include <string.h>

static const uint8_t *next;
static size_t left;

void input_start(const uint8_t *bytes, size_t len)
{
	next = bytes;
	left = len;
}

size_t input_left(void)
{
	return left;
}

void input_take(void *bytes, size_t len)
{
	const size_t taken = weft_min(len, left);

	memset(bytes, 0, len);
	memcpy(bytes, next, taken);
	next += taken;
	left -= taken;
}

uint64_t pick_below(uint64_t *seed, uint64_t bound)
{
	uint64_t value = 0;

	for (uint64_t rest = bound - 1; rest && left; rest >>= 8, left--)
		value = value << 8 | *next++;
	return value % bound;
}
