/* SPDX-License-Identifier: BSD-2-Clause */
/* What the benchmark's measurements share: its options and its team of processes. */
#ifndef WEFT_BENCHMARKS_BENCH_H
#define WEFT_BENCHMARKS_BENCH_H

#include <stdbool.h>

#include "benchmarks/backend.h"

#define TEAM_MAX 256
#define BYSTANDERS_MAX 1024

/* What a process does while it waits at a barrier. */
enum wait_mode { POLLING, COMPUTING, SLEEPING };

/* Whether a run must have had an authorization key in force; see -K. */
enum keying { EITHER, KEYED, UNKEYED };

struct options {
	const char *provider;
	enum backend_type type;
	size_t size;
	size_t window; /* messages in flight, or receives posted */
	size_t span; /* bytes of buffer to cycle through; 0 reuses one message's buffer */
	size_t regions;
	size_t regions_used; /* how many of @regions are accessed; 0 means all */
	enum wait_mode target;
	bool delivered;
	bool wide_mask; /* receives ignore many tag bits */
	bool neighbour; /* a halo step also exchanges messages within the host */
	enum keying keying;
	size_t processes;
	size_t milliseconds;
	size_t rounds; /* rounds to measure; 0 means as many as fill @milliseconds */
	/* When goodput starts to count, in seconds since 1970; 0 means after a warm-up. */
	size_t start;
	const char *hosts[2]; /* network namespaces of even and odd ranks; NULL means this one */
	size_t bystanders;
	const char *bystander_host; /* network namespace of the bystanders; NULL means rank 0's */
};

/*
 * Forks the team, and returns this process's rank in it. A pair is pinned to two processors.
 * A bystander is a further process, which exchanges one message with each member and then sleeps.
 */
int team_start(const struct options *options, size_t processes);
/* Enters a network namespace as "ip netns exec" does. team_load() calls it. */
void team_enter_host(const char *host);
/*
 * Enters this process's network namespace, and loads the backend there. Never returns in a
 * bystander.
 */
void team_load(const struct options *options, struct backend_config needs);
/* Opens the backend, and connects it to every process. */
void team_connect(void);
/* Waits for the whole team. In POLLING mode, a connected backend makes progress meanwhile. */
void team_barrier(void);
void team_set_wait_mode(enum wait_mode mode);
/* Returns, in every rank, the sum of all ranks' @value. */
double team_sum(double value);
/* Returns the one-way latency of a cache line between ranks 0 and 1, in microseconds. */
double team_cache_line_latency(void);
/* Ends this process, unless it is rank 0, which waits for all others to succeed. */
void team_end(void);
/* Closes the backend. Returns only in rank 0, once all other ranks have succeeded. */
void team_finish(void);

double seconds(void);
/* Returns the proportional set size in bytes, which divides a shared page among all who map it. */
double pss_bytes(void);
/* Lets this process open as many descriptors as its hard limit allows. */
void raise_descriptor_limit(void);
/* Parses optarg as the value of @option, and exits unless it is from @min to @max. */
size_t number(int option, size_t min, size_t max);
/* Parses optarg as the value of -K. */
enum keying parse_keying(void);

/* Exits unless the connected backend is keyed as -K asked. */
static inline void check_keying(const struct options *options)
{
	if (options->keying != EITHER && backend_keyed() != (options->keying == KEYED))
		die("the run was %s", options->keying == KEYED ? "not keyed" : "keyed");
}

/* Each measurement returns its figure in rank 0. */
double measure_latency(const struct options *options, int rank);
double measure_poll(const struct options *options, int rank);
double measure_rate(const struct options *options, int rank);
double measure_bandwidth(const struct options *options, int rank);
double measure_both_ways(const struct options *options, int rank);
double measure_halo(const struct options *options, int rank);
double measure_after_pause(const struct options *options, int rank);
double measure_after_connect(const struct options *options, int rank);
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
