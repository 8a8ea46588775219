/* SPDX-License-Identifier: BSD-2-Clause */
/* One measurement through MPI. scripts/bench builds it with the MPI's own compiler. */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "benchmarks/run.h"

#define TRIAL_SECONDS 0.05
#define SECONDS 0.3
#define WINDOW 64
/* The side of each rank's square of cells in the stencil, without the halo. */
#define SIDE 64

static int rank, ranks, size;
static uint8_t *out, *in;
static uint64_t serial;

void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

static void ping_pong(void)
{
	stamp(out, (size_t)size, ++serial);
	if (!rank)
		MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	check_stamps(in, (size_t)size, serial);
	if (rank)
		MPI_Send(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static void stream(void)
{
	MPI_Request requests[WINDOW];

	stamp(out, (size_t)size, ++serial);
	for (int i = 0; i < WINDOW; i++) {
		if (rank)
			MPI_Irecv(in, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Isend(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	if (rank) {
		check_stamps(in, (size_t)size, serial);
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
	} else {
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

static void stream_both_ways(void)
{
	MPI_Request requests[2 * WINDOW];

	stamp(out, (size_t)size, ++serial);
	for (int i = 0; i < WINDOW; i++)
		MPI_Irecv(in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &requests[i]);
	for (int i = 0; i < WINDOW; i++)
		MPI_Isend(out, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &requests[WINDOW + i]);
	MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
	check_stamps(in, (size_t)size, serial);
}

static void all_gather(void)
{
	const size_t len = (size_t)size;

	stamp(out, len, serial + (size_t)rank);
	MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
	for (size_t from = 0; from < (size_t)ranks; from++)
		check_stamps(in + from * len, len, serial + from);
	serial += (size_t)ranks;
}

/* The stamps are whole words, so those of the sum are the sum of the ranks'. */
static void all_reduce(void)
{
	stamp(out, (size_t)size, ++serial);
	MPI_Allreduce(out, in, size / (int)sizeof(uint64_t), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	check_stamps(in, (size_t)size, serial * (size_t)ranks);
}

static MPI_Win window;

/* Rank 0 adds its buffer to that of rank 1, which waits in the next collective call. */
static void accumulate(void)
{
	const int words = size / (int)sizeof(uint64_t);

	serial++;
	if (rank)
		return;
	MPI_Accumulate(out, words, MPI_UINT64_T, 1, 0, words, MPI_UINT64_T, MPI_SUM, window);
	MPI_Win_flush(1, window);
}

static void all_to_all(void)
{
	const size_t len = (size_t)size, count = (size_t)ranks, self = (size_t)rank;

	for (size_t to = 0; to < count; to++)
		stamp(out + to * len, len, serial + self * count + to);
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
	for (size_t from = 0; from < count; from++)
		check_stamps(in + from * len, len, serial + from * count + self);
	serial += count * count;
}

static uint64_t grids[2][SIDE + 2][SIDE + 2];

/* Fills the halo of @grid from the four neighbours. The ranks form a torus. */
static void exchange_halos(uint64_t (*grid)[SIDE + 2])
{
	static MPI_Comm torus = MPI_COMM_NULL;
	static int neighbours[4];
	uint64_t edges[4][SIDE], halos[4][SIDE];
	MPI_Request requests[8];

	if (torus == MPI_COMM_NULL) {
		int extents[2] = { 0 };

		MPI_Dims_create(ranks, 2, extents);
		MPI_Cart_create(MPI_COMM_WORLD, 2, extents, (int[]){ 1, 1 }, 0, &torus);
		MPI_Cart_shift(torus, 0, 1, &neighbours[0], &neighbours[1]);
		MPI_Cart_shift(torus, 1, 1, &neighbours[2], &neighbours[3]);
	}
	for (int i = 0; i < SIDE; i++) {
		edges[0][i] = grid[1][i + 1];
		edges[1][i] = grid[SIDE][i + 1];
		edges[2][i] = grid[i + 1][1];
		edges[3][i] = grid[i + 1][SIDE];
	}
	for (int dir = 0; dir < 4; dir++) {
		MPI_Irecv(halos[dir], SIDE, MPI_UINT64_T, neighbours[dir], dir ^ 1, torus,
			  &requests[dir]);
		MPI_Isend(edges[dir], SIDE, MPI_UINT64_T, neighbours[dir], dir, torus,
			  &requests[4 + dir]);
	}
	MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < SIDE; i++) {
		grid[0][i + 1] = halos[0][i];
		grid[SIDE + 1][i + 1] = halos[1][i];
		grid[i + 1][0] = halos[2][i];
		grid[i + 1][SIDE + 1] = halos[3][i];
	}
}

/*
 * Each cell becomes the sum of itself and its four neighbours, modulo 2^64. So the total grows
 * fivefold, unless a halo is wrong.
 */
static void stencil(void)
{
	static uint64_t expected;
	uint64_t(*old)[SIDE + 2] = grids[serial % 2], (*new)[SIDE + 2] = grids[(serial + 1) % 2];
	uint64_t total = 0;

	if (!expected) {
		old[1][1] = rank ? 2 * (uint64_t)rank : 1;
		expected = 1 + (uint64_t)ranks * (uint64_t)(ranks - 1);
	}
	exchange_halos(old);
	for (int y = 1; y <= SIDE; y++) {
		for (int x = 1; x <= SIDE; x++) {
			new[y][x] = old[y][x] + old[y - 1][x] + old[y + 1][x] + old[y][x - 1] +
				    old[y][x + 1];
			total += new[y][x];
		}
	}
	MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	expected *= 5;
	if (total != expected)
		die("step %llu of the stencil is wrong", (unsigned long long)serial);
	serial++;
}

static double time_round(void (*round)(void), long rounds)
{
	double took;

	MPI_Barrier(MPI_COMM_WORLD);
	took = MPI_Wtime();
	for (long i = 0; i < rounds; i++)
		round();
	took = MPI_Wtime() - took;
	MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return took / (double)rounds;
}

/* Warms up, and returns the microseconds that one round takes. */
static double measure(void (*round)(void))
{
	long rounds = 1;
	double each;

	time_round(round, 2);
	while ((each = time_round(round, rounds)) * (double)rounds < TRIAL_SECONDS)
		rounds *= 2;
	return time_round(round, (long)(SECONDS / each) + 1) * 1e6;
}

static double measure_accumulate(void)
{
	uint64_t *sums, addend;
	double figure;

	MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &sums, &window);
	memset(sums, 0, (size_t)size);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(0, window);
	figure = measure(accumulate);
	MPI_Win_sync(window);
	memcpy(&addend, out, sizeof(addend));
	for (size_t i = 0; rank && i < (size_t)size / sizeof(*sums); i++) {
		if (sums[i] != serial * addend)
			die("word %zu of the accumulated buffer is wrong", i);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	return figure;
}

int main(int argc, char **argv)
{
	const char *name = argc == 3 ? argv[1] : "", *unit = "us";
	const long bytes = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
	const bool words = bytes && bytes % (long)sizeof(uint64_t) == 0;
	double figure;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (bytes < 0 || bytes > 1 << 26)
		die("a message may have up to 64 MiB");
	size = (int)bytes;
	out = calloc((size_t)ranks, (size_t)size + 1);
	in = calloc((size_t)ranks, (size_t)size + 1);
	if (!out || !in)
		die("out of memory");
	memset(out, 1, (size_t)ranks * (size_t)size);

	if (!strcmp(name, "latency") && ranks == 2) {
		figure = measure(ping_pong) / 2;
	} else if (!strcmp(name, "bandwidth") && ranks == 2) {
		figure = (double)WINDOW * size / measure(stream) / 1e3;
		unit = "GB/s";
	} else if (!strcmp(name, "both-ways") && ranks == 2) {
		figure = 2.0 * WINDOW * size / measure(stream_both_ways) / 1e3;
		unit = "GB/s";
	} else if (!strcmp(name, "accumulate") && ranks == 2 && words) {
		figure = measure_accumulate();
	} else if (!strcmp(name, "all-reduce") && words) {
		figure = measure(all_reduce);
	} else if (!strcmp(name, "all-gather")) {
		figure = measure(all_gather);
	} else if (!strcmp(name, "all-to-all")) {
		figure = measure(all_to_all);
	} else if (!strcmp(name, "stencil")) {
		figure = measure(stencil);
	} else {
		die("usage: MEASUREMENT BYTES, with all-to-all, all-gather, all-reduce or stencil,\n"
		    "or on two ranks latency, bandwidth, both-ways or accumulate.\n"
		    "all-reduce and accumulate take a multiple of 8 bytes");
	}
	if (!rank)
		printf("%.4g %s 0 0\n", figure, unit);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
