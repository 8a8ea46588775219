/* SPDX-License-Identifier: BSD-2-Clause */
/* The measurements of messages that follow a phase without any: work, a pause, or start-up. */
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/run.h"

#define WORK_SECONDS 500e-6
/* The longest time between two readings of the clock that counts as work. */
#define READING_SECONDS 1e-6
#define NEIGHBOUR_PHASES 4
#define TAG_NEIGHBOUR (UINT64_C(1) << 34)
#define STEPS_A_BATCH 8
#define BASELINE_SECONDS 0.05
#define SAMPLES_MAX 4096
#define WARM_UP_ROUNDS 50
/* Longer than TCP's least retransmission time-out, after which it shrinks its window. */
#define PAUSE_US 250000
#define PAUSES 3

static int compare(const void *a, const void *b)
{
	const double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

static double median(double *samples, size_t count)
{
	qsort(samples, count, sizeof(*samples), compare);
	return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

/*
 * Computes for WORK_SECONDS. Time that an interrupt or another thread takes from this one does not
 * count as work, so it lengthens the call. The processor's speed does not change the length.
 */
static void work(void)
{
	double last = seconds(), done = 0;

	while (done < WORK_SECONDS) {
		const double now = seconds();

		done += now - last < READING_SECONDS ? now - last : READING_SECONDS;
		last = now;
	}
}

/*
 * Alternates work with short exchanges on this host. The rank is its own neighbour, since two
 * processors have no room for a third busy process.
 */
static void work_with_neighbour(const struct run *run)
{
	for (uint64_t phase = 1; phase <= NEIGHBOUR_PHASES; phase++) {
		uint64_t echo = 0;

		work();
		backend_recv(&echo, sizeof(echo), TAG_NEIGHBOUR);
		backend_send(run->rank, &phase, sizeof(phase), TAG_NEIGHBOUR);
		backend_wait();
		if (echo != phase)
			die("a neighbour's message is corrupt");
	}
}

static void compute(const struct run *run)
{
	if (run->options->neighbour)
		work_with_neighbour(run);
	else
		work();
}

static void exchange(struct run *run)
{
	const size_t size = run->options->size;

	stamp(run->out, size, ++run->serial);
	backend_recv(run->in, size, TAG_DATA);
	backend_send(!run->rank, run->out, size, TAG_DATA);
	backend_wait();
	check_stamps(run->in, size, run->serial);
}

/* The barrier makes each rank wait for the other's interrupts, as an exchange would. */
static void step_without_exchanges(struct run *run)
{
	compute(run);
	team_set_wait_mode(COMPUTING);
	team_barrier();
	team_set_wait_mode(POLLING);
}

static void step(struct run *run)
{
	compute(run);
	exchange(run);
	exchange(run);
}

/*
 * Returns the seconds that one @round takes, as the median over batches that last about @duration
 * in all. The median leaves out the few batches in which the machine took a processor away.
 */
static double time_batches(struct run *run, void (*round)(struct run *), double duration)
{
	static double samples[SAMPLES_MAX];
	size_t count = 0;

	time_rounds(run, round, STEPS_A_BATCH);
	for (double total = 0; total < duration && count < SAMPLES_MAX; count++) {
		samples[count] = time_rounds(run, round, STEPS_A_BATCH);
		total += samples[count];
	}
	return median(samples, count) / STEPS_A_BATCH;
}

double measure_halo(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	double without, with;

	team_connect();
	/* No message has crossed between the ranks yet, so no timer of theirs is in this time. */
	without = time_batches(&run, step_without_exchanges, BASELINE_SECONDS);
	with = time_batches(&run, step, (double)options->milliseconds / 1e3);
	run.used = 1;
	check_and_free(&run);
	return (with - without) * 1e6;
}

/* Rank 0 sends one message of @size bytes, and rank 1 answers with an empty one. */
static void send_and_confirm(struct run *run, size_t size)
{
	run->serial++;
	if (run->rank) {
		backend_recv(run->in, size, TAG_DATA);
		backend_wait();
		backend_send(0, run->out, 0, TAG_GO);
		check_stamps(run->in, size, run->serial);
	} else {
		stamp(run->out, size, run->serial);
		backend_recv(run->in, 0, TAG_GO);
		backend_send(1, run->out, size, TAG_DATA);
	}
	backend_wait();
}

static void long_message(struct run *run)
{
	send_and_confirm(run, run->options->size);
	run->used = (size_t)run->rank;
}

double measure_after_connect(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	double took;

	team_connect();
	send_and_confirm(&run, 0);
	took = time_rounds(&run, long_message, 1);
	check_and_free(&run);
	return took * 1e6;
}

double measure_after_pause(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	double samples[PAUSES];

	team_connect();
	time_rounds(&run, long_message, WARM_UP_ROUNDS);
	/* The library gets no call between a pause and the message that follows it. */
	for (size_t i = 0; i < PAUSES; i++) {
		double start;

		team_set_wait_mode(COMPUTING);
		usleep(PAUSE_US);
		team_barrier();
		start = seconds();
		long_message(&run);
		team_set_wait_mode(POLLING);
		samples[i] = team_sum(rank ? 0 : seconds() - start);
	}
	check_and_free(&run);
	return median(samples, PAUSES) * 1e6;
}
