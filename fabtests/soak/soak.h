/* SPDX-License-Identifier: BSD-2-Clause */
/* A long run of all kinds of operation, among workers that die and come back. See scripts/soak. */
#ifndef WEFT_SOAK_SOAK_H
#define WEFT_SOAK_SOAK_H

#include "common/node.h"

/* Two on each host. Those of even rank are never ended. */
#define WORKERS 4

/* What the team shares. Times are those of seconds(). */
struct soak_state {
	struct worker_status {
		atomic_uint instance; /* it is odd while the worker is there */
		_Atomic double changed;
		atomic_bool leave;
		atomic_ullong done;
		atomic_ullong failed;
		atomic_size_t resident;
	} workers[WORKERS];
	atomic_bool over;
};

/* It is the worker of this rank, until it is told to leave. */
void run_worker(struct soak_state *shared, uint64_t seed);

#endif
