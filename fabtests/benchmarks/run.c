/* SPDX-License-Identifier: BSD-2-Clause */
#include "benchmarks/run.h"

#include <getopt.h>
#include <stdlib.h>

#define TRIAL_SECONDS 0.02

void *allocate(size_t len)
{
	void *buf = aligned_alloc(PAGE, (len / PAGE + 1) * PAGE);

	if (!buf)
		die("cannot allocate %zu bytes", len);
	return memset(buf, 0, len);
}

size_t number(int option, size_t min, size_t max)
{
	char *end;
	const unsigned long long value = strtoull(optarg, &end, 10);

	if (*optarg < '0' || *optarg > '9' || *end || value < min || value > max)
		die("-%c takes a whole number from %zu to %zu", option, min, max);
	return value;
}

enum keying parse_keying(void)
{
	if (!strcmp(optarg, "yes"))
		return KEYED;
	if (!strcmp(optarg, "no"))
		return UNKEYED;
	die("-K takes yes or no");
}

static uint8_t filler(size_t offset)
{
	return (uint8_t)(offset % 251 + 1);
}

struct run prepare(const struct options *options, int rank, size_t slots)
{
	const size_t size = options->size;
	const struct run run = {
		.options = options,
		.rank = rank,
		.out = allocate(slots * size),
		.in = allocate(slots * size),
		.slots = slots,
	};

	for (size_t i = 0; i < size; i++)
		run.out[i] = filler(i);
	for (size_t slot = 1; slot < slots; slot++)
		memcpy(run.out + slot * size, run.out, size);
	return run;
}

void check_and_free(struct run *run)
{
	const size_t size = run->options->size;

	team_barrier();
	stamp(run->out, size, 0);
	for (size_t slot = 0; slot < run->used; slot++) {
		stamp(run->in + slot * size, size, 0);
		if (memcmp(run->in + slot * size, run->out, size) != 0)
			die("a payload is corrupt between its stamps");
	}
	free(run->order);
	free(run->in);
	free(run->out);
}

double time_rounds(struct run *run, void (*round)(struct run *), size_t rounds)
{
	double start;

	team_barrier();
	run->excluded = 0;
	start = seconds();
	for (size_t i = 0; i < rounds; i++)
		round(run);
	return team_sum(run->rank ? 0 : seconds() - start - run->excluded);
}

double time_warm(struct run *run, void (*round)(struct run *))
{
	size_t rounds = run->options->rounds;
	double took;

	time_rounds(run, round, 1);
	if (!rounds) {
		for (rounds = 1; (took = time_rounds(run, round, rounds)) < TRIAL_SECONDS;)
			rounds *= 2;
		rounds =
			(size_t)((double)rounds * (double)run->options->milliseconds / 1e3 / took) +
			1;
	}
	return time_rounds(run, round, rounds) / (double)rounds;
}

size_t *shuffled(size_t count)
{
	size_t *order = allocate(count * sizeof(*order));
	uint64_t random = 1;

	for (size_t i = 0; i < count; i++) {
		size_t j;

		random = random * 6364136223846793005ULL + 1442695040888963407ULL;
		j = (size_t)(random >> 33) % (i + 1);
		order[i] = order[j];
		order[j] = i;
	}
	return order;
}
