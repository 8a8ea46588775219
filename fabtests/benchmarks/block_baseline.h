/* SPDX-License-Identifier: BSD-2-Clause */
/* The speed of ISA-L and OpenSSL alone on blocks, as a baseline for regions of blocks. */
#ifndef WEFT_BENCHMARKS_BLOCK_BASELINE_H
#define WEFT_BENCHMARKS_BLOCK_BASELINE_H

#include <rdma/fi_ext_weft.h>

#include "benchmarks/bench.h"

/*
 * Returns bytes a second, for T10-DIF guards if @blocks has a dif_type, and AES-XTS if it has a
 * key.
 */
double block_baseline_speed(const struct fi_weft_block_attr *blocks, bool encrypting,
			    const struct options *options);

#endif
