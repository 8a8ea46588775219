/* SPDX-License-Identifier: BSD-2-Clause */
/* What ISA-L and OpenSSL do with blocks by themselves. */
#ifndef WEFT_BENCHMARKS_BLOCK_BASELINE_H
#define WEFT_BENCHMARKS_BLOCK_BASELINE_H

#include <rdma/fi_ext_weft.h>

#include "benchmarks/bench.h"

/* Bytes a second, of guards if @blocks has integrity, and of the cipher if it has a key. */
double block_baseline_speed(const struct fi_weft_block_attr *blocks, bool encrypting,
			    const struct options *options);

#endif
