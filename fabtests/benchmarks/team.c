/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmark's processes, which meet on a page of their own and not through the link. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "benchmarks/bench.h"

#define LINE_TRIPS 4000
#define LINES 64

struct line {
	_Alignas(128) atomic_uint value;
};

static struct board {
	struct line arrivals;
	struct line lines[2][LINES];
	double values[TEAM_MAX];
	struct link_name names[TEAM_MAX];
} * board;

static unsigned int size;
static unsigned int barriers;
static int rank;
static bool linked;
static bool pinned;
static enum manner manner;

void die(const char *format, ...)
{
	va_list args;

	fprintf(stderr, "%s: ", program_invocation_short_name);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	/* The others would wait for this one for ever. They end with rank 0. */
	if (rank)
		kill(getppid(), SIGTERM);
	_exit(EXIT_FAILURE);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Takes the rank-th of the processors that we may use. */
static void pin(void)
{
	cpu_set_t allowed, one;
	int skip = rank;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < 2)
		die("two processors are needed");
	CPU_ZERO(&one);
	for (int cpu = 0; !CPU_COUNT(&one); cpu++) {
		if (CPU_ISSET(cpu, &allowed) && !skip--)
			CPU_SET(cpu, &one);
	}
	if (sched_setaffinity(0, sizeof(one), &one))
		die("cannot pin: %s", strerror(errno));
	pinned = true;
}

static void on_child(int signal, siginfo_t *info, void *context)
{
	static const char message[] = "a process of the benchmark was killed\n";

	if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
		_exit(write(STDERR_FILENO, message, sizeof(message) - 1) < 0 ? 2 : EXIT_FAILURE);
}

int team_start(size_t processes)
{
	const struct sigaction action = { .sa_sigaction = on_child,
					  .sa_flags = SA_SIGINFO | SA_RESTART };

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	size = (unsigned int)processes;
	sigaction(SIGCHLD, &action, NULL);
	for (unsigned int i = 1; i < size && !rank; i++) {
		const pid_t pid = fork();

		if (pid < 0)
			die("fork: %s", strerror(errno));
		if (!pid) {
			rank = (int)i;
			prctl(PR_SET_PDEATHSIG, SIGKILL);
		}
	}
	if (size == 2)
		pin();
	return rank;
}

void team_barrier(void)
{
	barriers += size;
	board->arrivals.value++;
	while (board->arrivals.value < barriers) {
		if (manner == SLEEPING)
			usleep(10000);
		if (linked && manner == POLLING)
			link_progress();
		if (!pinned)
			sched_yield();
	}
}

void team_set_manner(enum manner new_manner)
{
	manner = new_manner;
}

void team_connect(void)
{
	link_open(&board->names[rank]);
	team_barrier();
	link_connect(board->names, (int)size);
	linked = true;
	team_barrier();
}

double team_sum(double value)
{
	double sum = 0;

	board->values[rank] = value;
	team_barrier();
	for (unsigned int i = 0; i < size; i++)
		sum += board->values[i];
	team_barrier();
	return sum;
}

/* Lines differ in how far their home is from the two cores, so it takes many in turn. */
double team_line_time(void)
{
	static unsigned int trip;
	double start;

	if (!pinned)
		return 0;
	team_barrier();
	start = seconds();
	for (int i = 0; i < LINE_TRIPS; i++) {
		const unsigned int line = ++trip % LINES;

		if (!rank)
			atomic_store_explicit(&board->lines[0][line].value, trip,
					      memory_order_release);
		while (atomic_load_explicit(&board->lines[!rank][line].value,
					    memory_order_acquire) != trip)
			continue;
		if (rank)
			atomic_store_explicit(&board->lines[1][line].value, trip,
					      memory_order_release);
	}
	return (seconds() - start) / LINE_TRIPS / 2 * 1e6;
}

void team_finish(void)
{
	int status;

	team_barrier();
	linked = false;
	team_barrier();
	link_close();
	if (rank)
		exit(EXIT_SUCCESS);
	while (wait(&status) > 0) {
		if (status)
			die("a process of the benchmark failed");
	}
}
