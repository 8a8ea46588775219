/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The measurements.
 *
 * Every buffer is stamped in each page and at its end before it is sent, and the stamps are checked
 * inside the timed loop. The bytes between the stamps are checked when the loop has ended.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/bench.h"

#define PAGE 4096
#define TAG_DATA 0
#define TAG_GO (UINT64_C(1) << 32)
#define TRIAL_SECONDS 0.02

struct run {
	const struct options *options;
	int rank;
	uint8_t *out;
	uint8_t *in;
	size_t slots; /* messages that fit each buffer */
	size_t used; /* of those in the receiving one */
	uint64_t serial;
	size_t *order;
	double excluded; /* seconds */
};

static void *allocate(size_t len)
{
	void *buf = aligned_alloc(PAGE, (len / PAGE + 1) * PAGE);

	if (!buf)
		die("cannot allocate %zu bytes", len);
	return memset(buf, 0, len);
}

static uint8_t filler(size_t offset)
{
	return (uint8_t)(offset % 251 + 1);
}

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

static struct run prepare(const struct options *options, int rank, size_t slots)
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

static void check_and_free(struct run *run)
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

static double time_rounds(struct run *run, void (*round)(struct run *), size_t rounds)
{
	double start;

	team_barrier();
	run->excluded = 0;
	start = seconds();
	for (size_t i = 0; i < rounds; i++)
		round(run);
	return team_sum(run->rank ? 0 : seconds() - start - run->excluded);
}

/* Warms up, and returns the seconds that one round takes. */
static double time_round(struct run *run, void (*round)(struct run *))
{
	size_t rounds = run->options->rounds;
	double took;

	team_connect();
	time_rounds(run, round, 1);
	if (!rounds) {
		for (rounds = 1; (took = time_rounds(run, round, rounds)) < TRIAL_SECONDS;)
			rounds *= 2;
		rounds =
			(size_t)((double)rounds * (double)run->options->milliseconds / 1e3 / took) +
			1;
	}
	took = time_rounds(run, round, rounds);
	check_and_free(run);
	return took / (double)rounds;
}

static void ping_pong(struct run *run)
{
	const size_t size = run->options->size;

	stamp(run->out, size, ++run->serial);
	if (!run->rank)
		link_send(1, run->out, size, TAG_DATA);
	link_recv(run->in, size, TAG_DATA);
	link_wait();
	check_stamps(run->in, size, run->serial);
	if (run->rank) {
		link_send(0, run->out, size, TAG_DATA);
		link_wait();
	}
}

double measure_latency(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);

	run.used = 1;
	return time_round(&run, ping_pong) / 2 * 1e6;
}

/* Rank 0 sends a window of messages, and rank 1 answers when it has them all. */
static void stream(struct run *run)
{
	const size_t size = run->options->size;
	const size_t window = run->options->window;
	/* With one slot, the whole window is the same message. */
	const size_t step = run->slots > 1;
	const size_t distinct = step ? window : 1;
	const size_t first = run->serial % run->slots;
	uint8_t *buf = (run->rank ? run->in : run->out) + first * size;

	if (run->rank) {
		for (size_t i = 0; i < window; i++)
			link_recv(buf + i * step * size, size, TAG_DATA);
		link_wait();
		link_send(0, run->out, 0, TAG_GO);
		for (size_t i = 0; i < distinct; i++)
			check_stamps(buf + i * size, size, run->serial + i);
		if (run->used < first + distinct)
			run->used = first + distinct;
	} else {
		for (size_t i = 0; i < window; i++) {
			if (i < distinct)
				stamp(buf + i * size, size, run->serial + i);
			link_send(1, buf + i * step * size, size, TAG_DATA);
		}
		link_recv(run->in, 0, TAG_GO);
	}
	link_wait();
	run->serial += distinct;
}

double measure_rate(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, options->window);

	return (double)options->window / time_round(&run, stream) / 1e6;
}

double measure_bandwidth(const struct options *options, int rank)
{
	const size_t window_bytes = options->window * options->size;
	const size_t windows = window_bytes ? (options->span + window_bytes - 1) / window_bytes : 0;
	struct run run = prepare(options, rank, windows ? windows * options->window : 1);

	return (double)window_bytes / time_round(&run, stream) / 1e9;
}

/* Rank 0 posts a receive for each of many tags, and rank 1 then sends them in a shuffled order. */
static void match(struct run *run)
{
	const size_t size = run->options->size;
	const size_t depth = run->options->window;
	double start = seconds();

	if (run->rank) {
		for (size_t i = 0; i < depth; i++)
			stamp(run->out + i * size, size, run->serial + run->order[i]);
		link_send(0, run->out, 0, TAG_GO);
		link_recv(run->in, 0, TAG_GO);
		link_wait();
		for (size_t i = 0; i < depth; i++)
			link_send(0, run->out + i * size, size, run->order[i]);
		link_wait();
	} else {
		link_recv(run->in, 0, TAG_GO);
		link_wait();
		run->excluded += seconds() - start;
		for (size_t tag = 0; tag < depth; tag++)
			link_recv(run->in + tag * size, size, tag);
		link_send(1, run->out, 0, TAG_GO);
		link_wait();
		start = seconds();
		for (size_t tag = 0; tag < depth; tag++)
			check_stamps(run->in + tag * size, size, run->serial + tag);
		run->used = depth;
		run->excluded += seconds() - start;
	}
	run->serial += depth;
}

double measure_match(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, options->window);
	uint64_t random = 1;

	run.order = allocate(options->window * sizeof(*run.order));
	for (size_t i = 0; i < options->window; i++) {
		size_t j;

		random = random * 6364136223846793005ULL + 1442695040888963407ULL;
		j = (size_t)(random >> 33) % (i + 1);
		run.order[i] = run.order[j];
		run.order[j] = i;
	}
	return time_round(&run, match) / (double)options->window * 1e9;
}

/* The proportional set size, which counts a shared page once over all who map it. */
static double resident_mib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Pss:", strlen("Pss:"))) {
			fclose(file);
			return strtod(line + strlen("Pss:"), NULL) / 1024;
		}
	}
	die("cannot read /proc/self/smaps_rollup");
}

static void all_to_all(struct run *run)
{
	const size_t size = run->options->size;
	const size_t count = run->slots;
	const size_t rank = (size_t)run->rank;

	for (size_t from = 0; from < count; from++)
		link_recv(run->in + from * size, size, from);
	for (size_t i = 0; i < count; i++) {
		const size_t to = (rank + i) % count;

		stamp(run->out + to * size, size, run->serial + rank * count + to);
		link_send((int)to, run->out + to * size, size, rank);
	}
	/* The barrier gives way to other processes while it polls, and link_wait() need not. */
	team_barrier();
	link_wait();
	for (size_t from = 0; from < count; from++)
		check_stamps(run->in + from * size, size, run->serial + from * count + rank);
	run->serial += count * count;
	run->used = count;
}

double measure_memory(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, options->processes);
	double before, grown;

	team_barrier();
	before = resident_mib();
	team_barrier();
	team_connect();
	time_rounds(&run, all_to_all, options->rounds ? options->rounds : options->window);
	grown = team_sum(resident_mib() - before);
	check_and_free(&run);
	return grown / (double)options->processes;
}
