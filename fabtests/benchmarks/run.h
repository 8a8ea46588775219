/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the measurements share: buffers, their checks, and timing.
 *
 * Every buffer is stamped in each page and at its end before it is sent, and the stamps are checked
 * inside the timed loop. The bytes between the stamps are checked when the loop has ended.
 */
#ifndef WEFT_BENCHMARKS_RUN_H
#define WEFT_BENCHMARKS_RUN_H

#include <string.h>

#include "benchmarks/bench.h"

#define PAGE 4096
#define TAG_DATA 0
#define TAG_GO (UINT64_C(1) << 32)

struct run {
	const struct options *options;
	int rank;
	uint8_t *out;
	uint8_t *in;
	size_t slots; /* how many messages fit @out, and @in */
	size_t used; /* how many slots of @in have been received into */
	uint64_t serial;
	size_t *order;
	double excluded; /* seconds to leave out of the measured time */
};

/* Allocates page-aligned, zeroed memory, to be freed with free(). */
void *allocate(size_t len);
/* Returns the numbers below @count, in the same shuffled order each time. */
size_t *shuffled(size_t count);

struct run prepare(const struct options *options, int rank, size_t slots);
void check_and_free(struct run *run);
double time_rounds(struct run *run, void (*round)(struct run *), size_t rounds);
/* Warms up, and returns the seconds that one round takes. */
double time_warm(struct run *run, void (*round)(struct run *));

static inline void stamp(uint8_t *buf, size_t len, uint64_t serial)
{
	if (len < sizeof(serial)) {
		memcpy(buf, &serial, len);
		return;
	}
	for (size_t at = 0; at + 2 * sizeof(serial) <= len; at += PAGE)
		memcpy(buf + at, &serial, sizeof(serial));
	memcpy(buf + len - sizeof(serial), &serial, sizeof(serial));
}

static inline void check_stamps(const uint8_t *buf, size_t len, uint64_t serial)
{
	bool good = len < sizeof(serial) ?
			    !memcmp(buf, &serial, len) :
			    !memcmp(buf + len - sizeof(serial), &serial, sizeof(serial));

	for (size_t at = 0; at + 2 * sizeof(serial) <= len; at += PAGE)
		good &= !memcmp(buf + at, &serial, sizeof(serial));
	if (!good)
		die("message %llu is corrupt", (unsigned long long)serial);
}

#endif
