/* SPDX-License-Identifier: BSD-2-Clause */
/* What the benchmark's measurements share: its options and its team of processes. */
#ifndef WEFT_BENCHMARKS_BENCH_H
#define WEFT_BENCHMARKS_BENCH_H

#include <stdbool.h>

#include "benchmarks/backend.h"

#define TEAM_MAX 256
#define BYSTANDERS_MAX 1024

/* What a process does while it waits for the others. */
enum wait_mode { POLLING, COMPUTING, SLEEPING };

/* What a run must turn out to have been. */
enum keying { EITHER, KEYED, UNKEYED };

struct options {
	const char *provider;
	enum backend_type type;
	size_t size;
	size_t window; /* messages in flight, or receives posted */
	size_t span; /* bytes of buffer to cycle through; 0 reuses one message's worth */
	size_t regions;
	size_t regions_used; /* 0 means all */
	enum wait_mode target;
	bool delivered;
	enum keying keying;
	size_t processes;
	size_t milliseconds;
	size_t rounds; /* 0 means as many as fill the time */
	size_t start; /* seconds since 1970; 0 means after a warm-up */
	const char *hosts[2]; /* network namespaces of even and odd ranks; NULL means this one */
	size_t bystanders;
	const char *bystander_host; /* NULL means rank 0's */
};

/*
 * Forks the team, and returns this process's rank in it. A pair is pinned to two processors.
 * A bystander is a further process, which exchanges one message with each member and then sleeps.
 */
int team_start(const struct options *options, size_t processes);
/* Moves to this process's host, and loads the link there. It does not return in a bystander. */
void team_load(const struct options *options, struct backend_config needs);
/* Opens the link, and connects it to every process. */
void team_connect(void);
/* An open link makes progress meanwhile, unless another manner has been set. */
void team_barrier(void);
void team_set_wait_mode(enum wait_mode mode);
/* Gives everyone the sum of all @value. */
double team_sum(double value);
/* One-way time of a cache line between ranks 0 and 1, in microseconds. */
double team_cache_line_latency(void);
/* Returns only in rank 0, when all have succeeded. */
void team_finish(void);

double seconds(void);
/* The proportional set size in bytes, which counts a shared page once over all who map it. */
double pss_bytes(void);
/* The value of the option that getopt() has just given. */
size_t number(int option, size_t min, size_t max);

/* Each returns its figure in rank 0. */
double measure_latency(const struct options *options, int rank);
double measure_poll(const struct options *options, int rank);
double measure_rate(const struct options *options, int rank);
double measure_bandwidth(const struct options *options, int rank);
double measure_goodput(const struct options *options, int rank);
double measure_match(const struct options *options, int rank);
double measure_memory(const struct options *options, int rank);
double measure_write(const struct options *options, int rank);
double measure_read(const struct options *options, int rank);
double measure_fetch_add(const struct options *options, int rank);
double measure_write_rate(const struct options *options, int rank);
double measure_write_bandwidth(const struct options *options, int rank);
double measure_read_bandwidth(const struct options *options, int rank);

#endif
