/* SPDX-License-Identifier: BSD-2-Clause */
/* The measurements of messages. */
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "benchmarks/run.h"

#define WARM_UP_SECONDS 0.3
#define POLL_PRELUDE 1000

static double time_round(struct run *run, void (*round)(struct run *))
{
	double took;

	team_connect();
	took = time_warm(run, round);
	check_and_free(run);
	return took;
}

static void ping_pong(struct run *run)
{
	const size_t size = run->options->size;

	stamp(run->out, size, ++run->serial);
	if (!run->rank)
		backend_send(1, run->out, size, TAG_DATA);
	backend_recv(run->in, size, TAG_DATA);
	backend_wait();
	check_stamps(run->in, size, run->serial);
	if (run->rank) {
		backend_send(0, run->out, size, TAG_DATA);
		backend_wait();
	}
}

double measure_latency(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);

	run.used = 1;
	return time_round(&run, ping_pong) / 2 * 1e6;
}

static void poll_once(struct run *run)
{
	backend_progress();
}

/*
 * Times an empty poll just after a ping-pong, so that the peer is active, as it would be in a
 * program.
 */
double measure_poll(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	double took;

	team_connect();
	time_rounds(&run, ping_pong, POLL_PRELUDE);
	took = time_warm(&run, poll_once);
	check_and_free(&run);
	return took * 1e9;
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
			backend_recv(buf + i * step * size, size, TAG_DATA);
		backend_wait();
		backend_send(0, run->out, 0, TAG_GO);
		for (size_t i = 0; i < distinct; i++)
			check_stamps(buf + i * size, size, run->serial + i);
		if (run->used < first + distinct)
			run->used = first + distinct;
	} else {
		for (size_t i = 0; i < window; i++) {
			if (i < distinct)
				stamp(buf + i * size, size, run->serial + i);
			backend_send(1, buf + i * step * size, size, TAG_DATA);
		}
		backend_recv(run->in, 0, TAG_GO);
	}
	backend_wait();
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

/* Each rank sends a window of messages while it receives the other's. */
static void stream_both_ways(struct run *run)
{
	const size_t size = run->options->size;
	const size_t window = run->options->window;

	stamp(run->out, size, ++run->serial);
	for (size_t i = 0; i < window; i++)
		backend_recv(run->in, size, TAG_DATA);
	for (size_t i = 0; i < window; i++)
		backend_send(!run->rank, run->out, size, TAG_DATA);
	backend_wait();
	check_stamps(run->in, size, run->serial);
}

double measure_both_ways(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);

	run.used = 1;
	return (double)(2 * options->window * options->size) / time_round(&run, stream_both_ways) /
	       1e9;
}

/*
 * Posts one send or receive. With a full window it yields, since another pair may share the
 * processors.
 */
static void post_next(struct run *run)
{
	if (backend_pending() >= run->options->window) {
		backend_progress();
		sched_yield();
		return;
	}
	if (run->rank)
		backend_recv(run->in, run->options->size, TAG_DATA);
	else
		backend_send(1, run->out, run->options->size, TAG_DATA);
	run->serial++;
}

/* Posts until the time @end, and returns how many messages have completed in all. */
static size_t post_until(struct run *run, double end)
{
	while (seconds() < end)
		post_next(run);
	return run->serial - backend_pending();
}

static double seconds_to_start(const struct options *options)
{
	struct timespec now;
	double left;

	if (!options->start)
		return WARM_UP_SECONDS;
	clock_gettime(CLOCK_REALTIME, &now);
	left = (double)options->start - (double)now.tv_sec - (double)now.tv_nsec * 1e-9;
	if (left < WARM_UP_SECONDS)
		die("the time of -A leaves none to warm up");
	return left;
}

/* Measures over a fixed time in which the stream never pauses, so that stalls count in full. */
double measure_goodput(const struct options *options, int rank)
{
	const double duration = (double)options->milliseconds / 1e3;
	struct run run = prepare(options, rank, 1);
	size_t before, received, theirs;
	double start;

	stamp(run.out, options->size, 1);
	team_connect();
	start = team_sum(rank ? seconds() + seconds_to_start(options) : 0);
	before = post_until(&run, start);
	received = post_until(&run, start + duration) - before;

	theirs = (size_t)team_sum((double)run.serial) - run.serial;
	while (run.serial < theirs)
		post_next(&run);
	backend_wait();
	run.used = (size_t)rank;
	if (rank)
		check_stamps(run.in, options->size, 1);
	check_and_free(&run);
	return team_sum(rank ? (double)(received * options->size) : 0) / duration / 1e9;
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
		backend_send(0, run->out, 0, TAG_GO);
		backend_recv(run->in, 0, TAG_GO);
		backend_wait();
		for (size_t i = 0; i < depth; i++)
			backend_send(0, run->out + i * size, size, run->order[i]);
		backend_wait();
	} else {
		backend_recv(run->in, 0, TAG_GO);
		backend_wait();
		run->excluded += seconds() - start;
		for (size_t tag = 0; tag < depth; tag++)
			backend_recv(run->in + tag * size, size, tag);
		backend_send(1, run->out, 0, TAG_GO);
		backend_wait();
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

	run.order = shuffled(options->window);
	return time_round(&run, match) / (double)options->window * 1e9;
}

static void all_to_all(struct run *run)
{
	const size_t size = run->options->size;
	const size_t count = run->slots;
	const size_t rank = (size_t)run->rank;

	for (size_t from = 0; from < count; from++)
		backend_recv(run->in + from * size, size, from);
	for (size_t i = 0; i < count; i++) {
		const size_t to = (rank + i) % count;

		stamp(run->out + to * size, size, run->serial + rank * count + to);
		backend_send((int)to, run->out + to * size, size, rank);
	}
	/* The barrier yields the processor while it polls, which backend_wait() may not. */
	team_barrier();
	backend_wait();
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
	before = pss_bytes();
	team_barrier();
	team_connect();
	time_rounds(&run, all_to_all, options->rounds ? options->rounds : options->window);
	grown = team_sum(pss_bytes() - before);
	check_and_free(&run);
	return grown / (double)options->processes / (1 << 20);
}
