/* SPDX-License-Identifier: BSD-2-Clause */
/* Lengths on both sides of every threshold at which a message changes protocol or packet format. */
#ifndef WEFT_FUNCTIONAL_SIZES_H
#define WEFT_FUNCTIONAL_SIZES_H

#include "common/harness.h"

static const size_t sizes[] = {
	0,	 1,    2,	    3,	  7,	8,     9,     16,    17,    32,	   33,
	40,	 41,   48,	    49,	  64,	65,    511,   512,   1023,  1024,  2048,
	2049,	 4095, 4096,	    4097, 8192, 16383, 16384, 65535, 65536, 65537, 256 * KIB + 1,
	MIB - 1, MIB,  3 * MIB + 5,
};

#endif
