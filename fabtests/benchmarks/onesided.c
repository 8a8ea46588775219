/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The measurements of reads, writes and atomics. Rank 0 makes them, on the memory of rank 1.
 *
 * Results are checked inside the timed loop. What is written is checked by rank 1: after each
 * window for bandwidth, and otherwise at the end, when every slot must hold its last write.
 */
#include <stdlib.h>

#include "benchmarks/run.h"

#define SLOTS 64

static size_t region;

/* Rank 1 registers @bytes and sends the keys shuffled, so that rank 0 can use them in sequence. */
static void expose(const struct run *run, uint8_t *bytes)
{
	const size_t count = run->options->regions;
	struct backend_key *keys = allocate(2 * count * sizeof(*keys));
	size_t *order = shuffled(count);

	if (run->rank) {
		backend_register(bytes, run->slots * run->options->size, keys + count, count);
		for (size_t i = 0; i < count; i++)
			keys[i] = keys[count + order[i]];
		backend_send(0, keys, count * sizeof(*keys), TAG_DATA);
		backend_wait();
	} else {
		backend_recv(keys, count * sizeof(*keys), TAG_DATA);
		backend_wait();
		backend_import_keys(1, keys, count);
	}
	free(order);
	free(keys);
}

static double time_on(struct run *run, uint8_t *bytes, void (*round)(struct run *))
{
	double took;

	team_connect();
	expose(run, bytes);
	team_barrier();
	team_set_wait_mode(run->rank ? run->options->target : POLLING);
	took = time_warm(run, round);
	team_set_wait_mode(POLLING);
	run->serial = (uint64_t)team_sum(run->rank ? 0 : (double)run->serial);
	return took;
}

static size_t next_region(const struct run *run)
{
	if (++region == run->options->regions || region == run->options->regions_used)
		region = 0;
	return region;
}

static void write_next(struct run *run)
{
	const size_t size = run->options->size;
	const size_t offset = run->serial % SLOTS * size;

	stamp(run->out + offset, size, run->serial++);
	backend_write(next_region(run), offset, run->out + offset, size);
}

static double time_writes(const struct options *options, int rank, void (*round)(struct run *))
{
	struct run run = prepare(options, rank, SLOTS);
	const double took = time_on(&run, run.in, round);

	if (rank)
		run.used = run.serial < SLOTS ? run.serial : SLOTS;
	for (uint64_t serial = run.serial - run.used; serial < run.serial; serial++)
		check_stamps(run.in + serial % SLOTS * options->size, options->size, serial);
	check_and_free(&run);
	return took;
}

static void write_one(struct run *run)
{
	if (run->rank)
		return;
	write_next(run);
	backend_wait();
}

double measure_write(const struct options *options, int rank)
{
	return time_writes(options, rank, write_one) * 1e6;
}

static void write_many(struct run *run)
{
	for (size_t i = 0; !run->rank && i < SLOTS; i++)
		write_next(run);
	backend_wait();
}

double measure_write_rate(const struct options *options, int rank)
{
	return SLOTS / time_writes(options, rank, write_many) / 1e6;
}

/*
 * Reads one slot. Each slot has its own stamp, so a read that did nothing leaves the wrong stamp.
 */
static void read_one(struct run *run)
{
	const size_t size = run->options->size;
	const size_t slot = run->serial++ % run->slots;

	if (run->rank)
		return;
	backend_read(next_region(run), slot * size, run->in, size);
	backend_wait();
	check_stamps(run->in, size, slot + 1);
}

static double time_reads(struct run run, void (*round)(struct run *))
{
	const size_t size = run.options->size;
	double took;

	for (size_t slot = 0; slot < run.slots; slot++)
		stamp(run.out + slot * size, size, slot + 1);
	took = time_on(&run, run.out, round);
	run.used = !run.rank;
	check_and_free(&run);
	return took;
}

double measure_read(const struct options *options, int rank)
{
	return time_reads(prepare(options, rank, SLOTS), read_one) * 1e6;
}

static void add_one(struct run *run)
{
	static const uint64_t one = 1;
	static uint64_t before;

	if (run->rank)
		return;
	backend_fetch_add(next_region(run), &one, &before);
	backend_wait();
	if (before != run->serial++)
		die("fetch-add %llu is wrong", (unsigned long long)run->serial);
}

double measure_fetch_add(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	double took;

	if (options->size != sizeof(uint64_t))
		die("fetch-add takes 8 bytes");
	took = time_on(&run, run.in, add_one);
	if (rank)
		check_stamps(run.in, options->size, run.serial);
	check_and_free(&run);
	return took * 1e6;
}

/*
 * A window of writes goes from one buffer to one buffer, and the target answers, as in the
 * bandwidth test for messages.
 */
static void write_window(struct run *run)
{
	const size_t size = run->options->size;

	run->serial++;
	if (run->rank) {
		backend_recv(run->out, 0, TAG_GO);
		backend_wait();
		check_stamps(run->in, size, run->serial);
		run->used = 1;
	} else {
		stamp(run->out, size, run->serial);
		for (size_t i = 0; i < run->options->window; i++)
			backend_write(next_region(run), 0, run->out, size);
		backend_wait();
		backend_recv(run->in, 0, TAG_GO);
	}
	backend_send(!run->rank, run->out, 0, TAG_GO);
	backend_wait();
}

double measure_write_bandwidth(const struct options *options, int rank)
{
	struct run run = prepare(options, rank, 1);
	const double took = time_on(&run, run.in, write_window);

	check_and_free(&run);
	return (double)(options->window * options->size) / took / 1e9;
}

static void read_window(struct run *run)
{
	const size_t size = run->options->size;

	if (run->rank)
		return;
	stamp(run->in, size, 0);
	for (size_t i = 0; i < run->options->window; i++)
		backend_read(next_region(run), 0, run->in, size);
	backend_wait();
	check_stamps(run->in, size, 1);
}

double measure_read_bandwidth(const struct options *options, int rank)
{
	return (double)(options->window * options->size) /
	       time_reads(prepare(options, rank, 1), read_window) / 1e9;
}
