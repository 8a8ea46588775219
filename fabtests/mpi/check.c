/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI program that checks every result: point-to-point at all sizes, probes, collectives,
 * threads and one-sided operations. It runs on any number of ranks from two up.
 */
#include "check.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LARGEST (8 << 20)
#define THREADS 4

int rank, size, left, right;

void fail(const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank, text);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

void *allocate(size_t len)
{
	void *buf = calloc(1, len + 1);

	CHECK(buf);
	return buf;
}

static uint8_t byte_at(int offset, int seed)
{
	return (uint8_t)((uint32_t)(offset + seed) * 2654435761U >> 24);
}

uint8_t *pattern(int len, int seed)
{
	uint8_t *buf = allocate((size_t)len);

	for (int i = 0; i < len; i++)
		buf[i] = byte_at(i, seed);
	return buf;
}

static void check_and_free(uint8_t *buf, int len, int seed, const MPI_Status *status)
{
	bool same = true;
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	CHECK(count == len);
	for (int i = 0; i < len; i++)
		same &= buf[i] == byte_at(i, seed);
	CHECK(same && !buf[len]);
	free(buf);
}

enum style { POSTED_FIRST, SYNCHRONOUS, PROBED, CLAIMED, STYLES };

/* Every rank sends one message to its right neighbour, and receives one from its left. */
static void shift(int len, int tag, enum style style)
{
	uint8_t *out = pattern(len, rank + tag), *in = allocate((size_t)len);
	MPI_Request send, receive;
	MPI_Message message;
	MPI_Status status;

	if (style == POSTED_FIRST) {
		MPI_Irecv(in, len, MPI_BYTE, left, tag, MPI_COMM_WORLD, &receive);
		MPI_Send(out, len, MPI_BYTE, right, tag, MPI_COMM_WORLD);
		MPI_Wait(&receive, &status);
	} else {
		if (style == SYNCHRONOUS)
			MPI_Issend(out, len, MPI_BYTE, right, tag, MPI_COMM_WORLD, &send);
		else
			MPI_Isend(out, len, MPI_BYTE, right, tag, MPI_COMM_WORLD, &send);
		if (style == PROBED) {
			MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
			CHECK(status.MPI_SOURCE == left && status.MPI_TAG == tag);
		}
		if (style == CLAIMED) {
			MPI_Mprobe(left, tag, MPI_COMM_WORLD, &message, &status);
			MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
		} else {
			MPI_Recv(in, len, MPI_BYTE, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
		}
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
	CHECK(status.MPI_SOURCE == left);
	check_and_free(in, len, left + tag, &status);
	free(out);
}

static void point_to_point(void)
{
	int tag = 0;

	for (int len = 1; len <= LARGEST; len *= 2) {
		for (int step = -1; step <= 1; step++) {
			for (enum style style = 0; style < STYLES; style++)
				shift(len + step, tag++, style);
		}
	}
}

static void matching_order(void)
{
	enum { MESSAGES = 2000 };
	static int out[MESSAGES], in[MESSAGES];
	static MPI_Request requests[MESSAGES];
	MPI_Status status;
	int flag;

	for (int i = 0; i < MESSAGES; i++) {
		out[i] = i;
		MPI_Isend(&out[i], 1, MPI_INT, right, i / 2, MPI_COMM_WORLD, &requests[i]);
	}
	/* Tags are received last to first, and the two messages with each tag in the order sent. */
	for (int i = MESSAGES - 2; i >= 0; i -= 2) {
		MPI_Recv(&in[i], 1, MPI_INT, left, i / 2, MPI_COMM_WORLD, &status);
		MPI_Recv(&in[i + 1], 1, MPI_INT, MPI_ANY_SOURCE, i / 2, MPI_COMM_WORLD, &status);
	}
	for (int i = 0; i < MESSAGES; i++)
		MPI_Wait(&requests[i], &status);
	CHECK(!memcmp(in, out, sizeof(in)));

	MPI_Iprobe(MPI_ANY_SOURCE, MESSAGES, MPI_COMM_WORLD, &flag, &status);
	CHECK(!flag);
	MPI_Irecv(in, 1, MPI_INT, left, MESSAGES, MPI_COMM_WORLD, &requests[0]);
	MPI_Cancel(&requests[0]);
	MPI_Wait(&requests[0], &status);
	MPI_Test_cancelled(&status, &flag);
	CHECK(flag);
}

static void collectives_of(int count)
{
	const size_t total = (size_t)count * (size_t)size;
	int *out = allocate(total * sizeof(int)), *in = allocate(total * sizeof(int));
	bool good = true;

	for (int i = 0; i < count * size; i++)
		out[i] = i + rank * 1000;
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		good &= in[i] == i * size + 1000 * size * (size - 1) / 2;
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < count * size; i++)
		good &= in[i] == rank * count + i % count + i / count * 1000;
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < count * size; i++)
		good &= in[i] == i % count + i / count * 1000;
	MPI_Bcast(out, count, MPI_INT, size - 1, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		good &= out[i] == i + (size - 1) * 1000;
	CHECK(good);
	free(in);
	free(out);
}

static void collectives(void)
{
	for (int count = 1; count < 300000; count *= 5)
		collectives_of(count);
}

static void *run_thread(void *arg)
{
	const int tag = *(const int *)arg;

	for (int round = 0; round < 100; round++)
		shift(1 << (round + tag) % 19, tag, round % 2 ? POSTED_FIRST : CLAIMED);
	return NULL;
}

static void threads(void)
{
	pthread_t ids[THREADS];
	int tags[THREADS];

	for (int i = 0; i < THREADS; i++) {
		tags[i] = i;
		CHECK(!pthread_create(&ids[i], NULL, run_thread, &tags[i]));
	}
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(ids[i], NULL));
}

static void run(const char *name, void (*part)(void))
{
	part();
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("checked on %d ranks: %s\n", size, name);
}

/* libfabric's log names only the process id, so print which rank has it. */
static void print_rank_and_pid(void)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int len;

	MPI_Get_processor_name(host, &len);
	fprintf(stderr, "rank %d is process %d on %s\n", rank, (int)getpid(), host);
}

int main(int argc, char **argv)
{
	const bool threaded = argc > 1 && !strcmp(argv[1], "threads");
	int provided;

	MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
			&provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	left = (rank + size - 1) % size;
	right = (rank + 1) % size;
	print_rank_and_pid();
	if (threaded) {
		CHECK(provided == MPI_THREAD_MULTIPLE);
		run("threads", threads);
	} else if (argc > 1 && !strcmp(argv[1], "one-sided")) {
		run("puts and gets, 1 B to 4 MiB", puts_and_gets);
		run("accumulates, fetches and swaps", accumulates);
	} else {
		run("point-to-point and probes, 0 B to 8 MiB", point_to_point);
		run("matching order and cancel", matching_order);
		run("collectives", collectives);
	}
	MPI_Finalize();
	if (!rank)
		puts("all results are correct");
	return EXIT_SUCCESS;
}
