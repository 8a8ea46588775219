/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * bin/bench-job: a job of many ranks on the hosts of scripts/testbed. There are far more ranks than
 * processors, so each waits in fi_cq_sread(). Every byte of every message is checked.
 *
 * A round lasts from the moment that the first rank starts it until the last has all its
 * completions.
 */
#include <errno.h>
#include <pthread.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "benchmarks/ofi.h"
#include "benchmarks/run.h"

#define HOSTS_MAX 99
/* How long a rank sleeps before it repeats a refused send, and before it looks at the others. */
#define RETRY_MS 1
#define LOOK_MS 100
/* The idle ranks' CPU time counts from SETTLE_MS after their last round. */
#define SETTLE_MS 500

static struct job {
	pthread_barrier_t barrier;
	atomic_size_t finishes; /* how many times a rank has finished a round */
	struct {
		pid_t pid;
		double start;
		double end;
	} ranks[TEAM_MAX];
} * job;

static struct options options = {
	.provider = "weft", .size = 64, .processes = 128, .rounds = 3, .milliseconds = 2000
};
static size_t hosts = 8;
/* Whether only rank 0 receives. It then has the last host to itself. */
static bool incast;
static size_t rank;
static uint64_t *out, *in;

static void create_job(void)
{
	pthread_barrierattr_t shared;

	job = mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (job == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&job->barrier, &shared, (unsigned int)options.processes);
}

static bool sends_to(size_t from, size_t to)
{
	return from != to && (!incast || !to);
}

/* A message is @words successive numbers, from one that no other message of the job contains. */
static uint64_t first_word(size_t round, size_t from, size_t to)
{
	return ((round * TEAM_MAX + from) * TEAM_MAX + to) << 32;
}

static void send_message(size_t round, size_t to, size_t words)
{
	const struct backend_ofi ofi = backend_ofi();
	uint64_t *buf = out + to * words;
	void *context = backend_context();
	ssize_t ret;

	for (size_t i = 0; i < words; i++)
		buf[i] = first_word(round, rank, to) + i;
	while ((ret = fi_tsend(ofi.ep, buf, words * sizeof(*buf), NULL, ofi.addrs[to], rank,
			       context)) == -FI_EAGAIN)
		backend_sleep(RETRY_MS);
	check(ret, "fi_tsend");
}

static void check_message(size_t round, size_t from, size_t words)
{
	for (size_t i = 0; i < words; i++) {
		if (in[from * words + i] != first_word(round, from, rank) + i)
			die("the message of round %zu from rank %zu to rank %zu is corrupt", round,
			    from, rank);
	}
}

static double round_seconds(void)
{
	double start = job->ranks[0].start, end = 0;

	for (size_t i = 0; i < options.processes; i++) {
		if (job->ranks[i].start < start)
			start = job->ranks[i].start;
		if (job->ranks[i].end > end)
			end = job->ranks[i].end;
	}
	return end - start;
}

/* Runs a round with messages of @size bytes, and returns its seconds. */
static double time_round(size_t size)
{
	static size_t round;
	const size_t ranks = options.processes, words = size / sizeof(uint64_t);
	double took;

	round++;
	pthread_barrier_wait(&job->barrier);
	job->ranks[rank].start = seconds();
	for (size_t from = 0; from < ranks; from++) {
		if (sends_to(from, rank))
			backend_recv(in + from * words, size, from);
	}
	for (size_t i = 1; i < ranks; i++) {
		if (sends_to(rank, (rank + i) % ranks))
			send_message(round, (rank + i) % ranks, words);
	}
	while (backend_pending())
		backend_sleep(LOOK_MS);
	job->ranks[rank].end = seconds();

	/* Other ranks may still need this one's progress. */
	for (job->finishes++; job->finishes < round * ranks;)
		backend_sleep(LOOK_MS);
	took = round_seconds();
	for (size_t from = 0; from < ranks; from++) {
		if (sends_to(from, rank))
			check_message(round, from, words);
	}
	return took;
}

static double time_later_round(void)
{
	double total = 0;

	for (size_t i = 0; i < options.rounds; i++)
		total += time_round(options.size);
	return total / (double)options.rounds;
}

/* Returns the CPU time that all threads of all ranks have used. */
static double job_cpu_seconds(void)
{
	double total = 0;

	for (size_t i = 0; i < options.processes; i++) {
		struct timespec used;
		clockid_t clock;

		if (clock_getcpuclockid(job->ranks[i].pid, &clock) || clock_gettime(clock, &used))
			die("cannot read the CPU time of rank %zu", i);
		total += (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
	}
	return total;
}

static void sleep_for(size_t milliseconds)
{
	const double end = seconds() + (double)milliseconds / 1e3;
	double left;

	while ((left = end - seconds()) > 0)
		backend_sleep((int)(left * 1e3) + 1);
}

/*
 * Returns, in rank 0, the share of one processor that the job uses while every rank waits for a
 * completion. The other ranks' waits begin before that time and end after it.
 */
static double idle_share(void)
{
	double start, cpu;

	pthread_barrier_wait(&job->barrier);
	if (rank) {
		sleep_for(SETTLE_MS + options.milliseconds + LOOK_MS);
		return 0;
	}
	sleep_for(SETTLE_MS);
	start = seconds();
	cpu = job_cpu_seconds();
	sleep_for(options.milliseconds);
	return (job_cpu_seconds() - cpu) / (seconds() - start);
}

static _Noreturn void usage(FILE *file, int status)
{
	fprintf(file,
		"usage, inside scripts/testbed: %s [options] all-to-all | incast\n\n"
		"  all-to-all  each rank sends to every other. Prints the time of the first round,\n"
		"              that of a later one, and the CPU that the ranks then use when idle\n"
		"  incast      each rank sends to rank 0, alone on the last host. Prints the goodput,\n"
		"              after a round of 8 B that makes the connections\n\n"
		"  -p NAME    libfabric provider (weft)\n"
		"  -n COUNT   ranks (128)\n"
		"  -H COUNT   hosts (8)\n"
		"  -s BYTES   message size, a multiple of 8 (64)\n"
		"  -r COUNT   rounds after the first (3)\n"
		"  -t MS      time to stay idle for, or 0 to leave that figure out (2000)\n"
		"  -K yes|no  fail unless weft had a key in force, or none (either)\n",
		program_invocation_short_name);
	exit(status);
}

static void parse(int argc, char **argv)
{
	int option;

	while ((option = getopt(argc, argv, "p:n:H:s:r:t:K:h")) != -1) {
		switch (option) {
		case 'p':
			options.provider = optarg;
			break;
		case 'n':
			options.processes = number(option, 2, TEAM_MAX);
			break;
		case 'H':
			hosts = number(option, 2, HOSTS_MAX);
			break;
		case 's':
			options.size = number(option, sizeof(uint64_t), 1 << 26);
			break;
		case 'r':
			options.rounds = number(option, 1, 10000);
			break;
		case 't':
			options.milliseconds = number(option, 0, 3600000);
			break;
		case 'K':
			options.keying = parse_keying();
			break;
		case 'h':
			usage(stdout, EXIT_SUCCESS);
		default:
			usage(stderr, 2);
		}
	}
	if (optind != argc - 1 || options.size % sizeof(uint64_t))
		usage(stderr, 2);
	incast = !strcmp(argv[optind], "incast");
	if (!incast && strcmp(argv[optind], "all-to-all") != 0)
		usage(stderr, 2);
}

/* Returns the number of this rank's host, from 1. */
static size_t own_host(void)
{
	if (!incast)
		return 1 + rank % hosts;
	return rank ? 1 + rank % (hosts - 1) : hosts;
}

static void join_job(void)
{
	static char host[32];

	raise_descriptor_limit();
	create_job();
	rank = (size_t)team_start(&options, options.processes);
	job->ranks[rank].pid = getpid();
	out = allocate((incast ? 1 : options.processes) * options.size);
	in = allocate(incast && rank ? 0 : options.processes * options.size);
	snprintf(host, sizeof(host), "host%zu", own_host());
	options.hosts[0] = options.hosts[1] = host;
	team_set_wait_mode(SLEEPING);
	team_load(&options,
		  (struct backend_config){ .provider = options.provider, .sleeps = true });
	team_connect();
}

int main(int argc, char **argv)
{
	double first, later, idle = 0;

	parse(argc, argv);
	join_job();
	first = time_round(incast ? sizeof(uint64_t) : options.size);
	later = time_later_round();
	if (!incast && options.milliseconds)
		idle = idle_share();
	pthread_barrier_wait(&job->barrier);
	check_keying(&options);
	free(in);
	free(out);
	team_finish();

	if (incast)
		printf("%.4g MB/s 0 0\n",
		       (double)((options.processes - 1) * options.size) / later / 1e6);
	else if (options.milliseconds)
		printf("%.4g ms 0 0 %.4g ms 0 0 %.4g %% 0 0\n", first * 1e3, later * 1e3,
		       idle * 100);
	else
		printf("%.4g ms 0 0 %.4g ms 0 0\n", first * 1e3, later * 1e3);
	return EXIT_SUCCESS;
}
