/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A long run of all kinds of operation, among workers that are killed and restarted. See
 * scripts/soak.
 */
#ifndef WEFT_SOAK_SOAK_H
#define WEFT_SOAK_SOAK_H

#include "common/node.h"

/* Two workers run on each host. The workers of even rank are never restarted. */
#define WORKERS 4

/* State that all processes share. Times come from seconds(). */
struct soak_state {
	struct worker_status {
		/* Incremented at each start and end, so odd while the worker runs. */
		atomic_uint instance;
		_Atomic double changed;
		atomic_bool leave;
		atomic_ullong done;
		atomic_ullong failed;
		atomic_size_t resident;
	} workers[WORKERS];
	atomic_bool over;
};

/* Runs the worker of this rank, until its leave flag is set. */
void run_worker(struct soak_state *shared, uint64_t seed);

#endif
