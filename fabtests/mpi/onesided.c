/* SPDX-License-Identifier: BSD-2-Clause */
/* Windows of each kind, under each kind of synchronization. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

#define LARGEST (4 << 20)
#define ROUNDS 200

enum sync { FENCE, LOCK, GROUP, SYNCS };

static MPI_Group group_of(int member)
{
	MPI_Group world, group;

	MPI_Comm_group(MPI_COMM_WORLD, &world);
	MPI_Group_incl(world, 1, &member, &group);
	MPI_Group_free(&world);
	return group;
}

/* Opens an epoch in which every rank accesses the window of its right neighbour. */
static void begin(MPI_Win win, enum sync sync)
{
	MPI_Group from = group_of(left), to = group_of(right);

	MPI_Barrier(MPI_COMM_WORLD);
	if (sync == FENCE) {
		MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
	} else if (sync == LOCK) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
	} else {
		MPI_Win_post(from, 0, win);
		MPI_Win_start(to, 0, win);
	}
	MPI_Group_free(&from);
	MPI_Group_free(&to);
}

static void end(MPI_Win win, enum sync sync)
{
	if (sync == FENCE) {
		MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	} else if (sync == LOCK) {
		MPI_Win_unlock(right, win);
	} else {
		MPI_Win_complete(win);
		MPI_Win_wait(win);
	}
	MPI_Barrier(MPI_COMM_WORLD);
}

static void put_and_get(MPI_Win win, const uint8_t *memory, MPI_Aint base, int len, enum sync sync)
{
	uint8_t *out = pattern(len, rank + (int)sync), *in = allocate((size_t)len);
	uint8_t *wanted = pattern(len, left + (int)sync);

	begin(win, sync);
	MPI_Put(out, len, MPI_BYTE, right, base, len, MPI_BYTE, win);
	end(win, sync);
	CHECK(!memcmp(memory, wanted, (size_t)len));
	begin(win, sync);
	MPI_Get(in, len, MPI_BYTE, right, base, len, MPI_BYTE, win);
	end(win, sync);
	CHECK(!memcmp(in, out, (size_t)len));
	free(wanted);
	free(in);
	free(out);
}

static void put_strided(MPI_Win win, const uint8_t *memory, MPI_Aint base)
{
	enum { BLOCKS = 50, BLOCK = 3000, LEN = BLOCKS * BLOCK };
	uint8_t *out = pattern(LEN, rank), *wanted = pattern(LEN, left);
	MPI_Datatype strided;

	MPI_Type_vector(BLOCKS, BLOCK, 2 * BLOCK, MPI_BYTE, &strided);
	MPI_Type_commit(&strided);
	begin(win, FENCE);
	MPI_Put(out, LEN, MPI_BYTE, right, base, 1, strided, win);
	end(win, FENCE);
	for (size_t i = 0; i < BLOCKS; i++)
		CHECK(!memcmp(memory + 2 * i * BLOCK, wanted + i * BLOCK, BLOCK));
	MPI_Type_free(&strided);
	free(wanted);
	free(out);
}

static void use_window(MPI_Win win, const uint8_t *memory, MPI_Aint base)
{
	for (int len = 1; len <= LARGEST; len *= 4) {
		for (enum sync sync = 0; sync < SYNCS; sync++)
			put_and_get(win, memory, base, len, sync);
	}
	put_strided(win, memory, base);
}

/* Before 4.1.5, Open MPI's osc/rdma waits for its own lock when it looks up a remote region. */
static bool dynamic_windows_deadlock(void)
{
#if defined(OPEN_MPI) && \
	OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION < 40105
	MPI_Comm host;
	int neighbours;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &neighbours);
	MPI_Comm_free(&host);
	return neighbours < size;
#else
	return false;
#endif
}

static void use_dynamic_window(uint8_t *memory)
{
	MPI_Aint own, base;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_attach(win, memory, LARGEST);
	MPI_Get_address(memory, &own);
	MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &base, 1, MPI_AINT, right, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	use_window(win, memory, base);
	MPI_Win_detach(win, memory);
	MPI_Win_free(&win);
}

void puts_and_gets(void)
{
	uint8_t *memory = allocate(LARGEST), *allocated;
	MPI_Win win;

	MPI_Win_create(memory, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	use_window(win, memory, 0);
	MPI_Win_free(&win);

	MPI_Win_allocate(LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
	use_window(win, allocated, 0);
	MPI_Win_free(&win);

	if (!dynamic_windows_deadlock())
		use_dynamic_window(memory);
	else if (!rank)
		puts("left out: dynamic windows, which this MPI cannot use between hosts");
	free(memory);
}

enum { TICKETS, SUM, SWAPPED, WORDS };

/*
 * Updates shared counters in a race with the other ranks. Returns the sum of the values that it
 * fetched.
 */
static int64_t contend(MPI_Win win, bool swap)
{
	const int64_t one = 1;
	int64_t drawn = 0;

	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ROUNDS; i++) {
		int64_t ticket, seen = 0, guess;

		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, TICKETS, MPI_SUM, win);
		MPI_Accumulate(&one, 1, MPI_INT64_T, right, SUM, 1, MPI_INT64_T, MPI_SUM, win);
		MPI_Win_flush_all(win);
		for (bool swapped = !swap; !swapped; swapped = seen == guess) {
			const int64_t more = (guess = seen) + 1;

			MPI_Compare_and_swap(&more, &guess, &seen, MPI_INT64_T, right, SWAPPED,
					     win);
			MPI_Win_flush_all(win);
		}
		drawn += ticket;
	}
	MPI_Win_unlock_all(win);
	return drawn;
}

static void accumulate_with(MPI_Info info, bool swap)
{
	const int64_t tickets = (int64_t)size * ROUNDS;
	int64_t *words = allocate(WORDS * sizeof(*words));
	int64_t drawn;
	MPI_Win win;

	MPI_Win_create(words, WORDS * sizeof(*words), sizeof(*words), info, MPI_COMM_WORLD, &win);
	drawn = contend(win, swap);
	MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&win);
	CHECK(drawn == tickets * (tickets - 1) / 2 && words[TICKETS] == (rank ? 0 : tickets));
	CHECK(words[SUM] == ROUNDS && words[SWAPPED] == (swap ? ROUNDS : 0));
	free(words);
}

/* Runs with three sets of hints, since MPICH emulates atomics unless it is promised only sums. */
void accumulates(void)
{
	MPI_Info info;

	accumulate_with(MPI_INFO_NULL, true);
	MPI_Info_create(&info);
	MPI_Info_set(info, "disable_shm_accumulate", "true");
	MPI_Info_set(info, "acc_single_intrinsic", "true");
	accumulate_with(info, true);
	MPI_Info_set(info, "which_accumulate_ops", "sum");
	accumulate_with(info, false);
	MPI_Info_free(&info);
}
