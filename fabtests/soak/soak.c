/* SPDX-License-Identifier: BSD-2-Clause */
/* Each rank supervises one worker process. Rank 0 also varies the network's packet loss. */
#include "soak/soak.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/system.h"
#include "common/testbed.h"

#define LIFE_SECONDS 40
#define LOSS_MAX 5
#define ROUND_SECONDS 5
/*
 * How far the memory of a worker that is never restarted may grow: its minimum in the last tenth of
 * the run, less its maximum in the first half.
 */
#define GROWTH_MAX MIB

static struct soak_state *soak_state;

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : otherwise;
}

static pid_t start_worker(uint64_t seed)
{
	struct worker_status *worker = &soak_state->workers[rank];
	pid_t pid;

	worker->leave = false;
	pid = fork();
	CHECK(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		run_worker(soak_state, seed);
		exit(EXIT_SUCCESS);
	}
	while (worker->instance % 2 == 0) {
		OK(waitpid(pid, NULL, WNOHANG));
		nap(0.01);
	}
	return pid;
}

static void end_worker(pid_t pid, bool killed)
{
	struct worker_status *worker = &soak_state->workers[rank];
	int status;

	worker->changed = seconds();
	worker->instance++;
	if (killed)
		OK(kill(pid, SIGKILL));
	else
		worker->leave = true;
	EQUAL(waitpid(pid, &status, 0), pid);
	EQUAL(status, killed ? SIGKILL : 0);
}

static void end_and_restart(uint64_t *random)
{
	while (!soak_state->over) {
		const pid_t pid = start_worker(next_random(random));
		const double end = seconds() + 1 + (double)(next_random(random) % LIFE_SECONDS);

		while (!soak_state->over && seconds() < end) {
			OK(waitpid(pid, NULL, WNOHANG));
			nap(0.1);
		}
		end_worker(pid, next_random(random) % 3);
		nap((double)(next_random(random) % 1000) / 1000);
	}
}

static void monitor_stable_worker(uint64_t *random, double length)
{
	const struct worker_status *worker = &soak_state->workers[rank];
	const pid_t pid = start_worker(next_random(random));
	const double start = seconds();
	size_t early = 0, late = SIZE_MAX, peak = 0;

	while (seconds() < start + length) {
		size_t resident;

		if (!rank) {
			testbed_clear_faults();
			if (next_random(random) % 2)
				testbed_add_loss(1 + (int)(next_random(random) % LOSS_MAX));
		}
		nap(ROUND_SECONDS);
		OK(waitpid(pid, NULL, WNOHANG));
		resident = worker->resident;
		peak = resident > peak ? resident : peak;
		if (seconds() < start + length / 2)
			early = peak;
		else if (seconds() > start + 0.9 * length && resident < late)
			late = resident;
	}
	dprintf(STDOUT_FILENO,
		"worker %d: at most %zu KiB in the first half, %zu in all, and at least %zu near the end\n",
		rank, early / KIB, peak / KIB, late / KIB);
	CHECK(SANITIZED || late <= early + GROWTH_MAX);
	meet(2 - rank);
	soak_state->over = true;
	end_worker(pid, false);
}

NET_TEST(soak)
{
	uint64_t random = setting("WEFT_TEST_SEED", 1);

	alarm(0);
	soak_state = mmap(NULL, sizeof(*soak_state), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(soak_state != MAP_FAILED);
	testbed_team("0011");
	random = random * WORKERS + (uint64_t)rank;
	if (rank % 2)
		end_and_restart(&random);
	else
		monitor_stable_worker(&random, 60 * (double)setting("WEFT_TEST_MINUTES", 30));
	dprintf(STDOUT_FILENO,
		"worker %d: %u lives, %llu operations, of which %llu failed with a peer\n", rank,
		soak_state->workers[rank].instance / 2, soak_state->workers[rank].done,
		soak_state->workers[rank].failed);
	CHECK(soak_state->workers[rank].done > 2 * soak_state->workers[rank].failed);
}
