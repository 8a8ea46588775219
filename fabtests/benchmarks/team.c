/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The benchmark's processes, which synchronize through shared memory and not through the backend.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "benchmarks/bench.h"

#define LINE_TRIPS 4000
#define LINES 64
#define TAG_GREETING (UINT64_C(1) << 33)

struct line {
	_Alignas(128) atomic_uint value;
};

static struct board {
	struct line arrivals;
	struct line lines[2][LINES];
	double values[TEAM_MAX];
	struct backend_name names[TEAM_MAX + BYSTANDERS_MAX];
	pthread_barrier_t with_bystanders;
} * board;

static unsigned int size;
static unsigned int bystanders; /* how many; their ranks follow the team's */
static unsigned int barriers;
static int rank;
static bool connected;
static bool pinned;
static enum wait_mode wait_mode;

void die(const char *format, ...)
{
	va_list args;

	fprintf(stderr, "%s: ", program_invocation_short_name);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	/* The other processes would wait for this one for ever. Ending rank 0 ends them all. */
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

double pss_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Pss:", strlen("Pss:"))) {
			fclose(file);
			return strtod(line + strlen("Pss:"), NULL) * 1024;
		}
	}
	die("cannot read /proc/self/smaps_rollup");
}

void raise_descriptor_limit(void)
{
	struct rlimit descriptors;

	if (!getrlimit(RLIMIT_NOFILE, &descriptors)) {
		descriptors.rlim_cur = descriptors.rlim_max;
		setrlimit(RLIMIT_NOFILE, &descriptors);
	}
}

/* Pins this process to the rank-th of the processors that it may use. */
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

int team_start(const struct options *options, size_t processes)
{
	const struct sigaction action = { .sa_sigaction = on_child,
					  .sa_flags = SA_SIGINFO | SA_RESTART };
	pthread_barrierattr_t shared;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	size = (unsigned int)processes;
	bystanders = (unsigned int)options->bystanders;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&board->with_bystanders, &shared, size + bystanders);
	sigaction(SIGCHLD, &action, NULL);
	for (unsigned int i = 1; i < size + bystanders && !rank; i++) {
		const pid_t pid = fork();

		if (pid < 0)
			die("fork: %s", strerror(errno));
		if (!pid) {
			rank = (int)i;
			prctl(PR_SET_PDEATHSIG, SIGKILL);
		}
	}
	if (size == 2 && rank < 2)
		pin();
	return rank;
}

/* Libraries look for interfaces in /sys, so that is mounted anew. */
void team_enter_host(const char *host)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "/run/netns/%s", host);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, CLONE_NEWNET) || unshare(CLONE_NEWNS) ||
	    mount("", "/", "", MS_REC | MS_SLAVE, NULL) ||
	    mount(host, "/sys", "sysfs", MS_RDONLY, NULL))
		die("cannot enter %s: %s", path, strerror(errno));
	close(fd);
}

static void find_interface(const char *host, struct backend_config *needs)
{
	static char interface[IF_NAMESIZE], address[INET_ADDRSTRLEN];
	struct ifaddrs *list;

	if (getifaddrs(&list))
		die("getifaddrs: %s", strerror(errno));
	for (const struct ifaddrs *entry = list; entry && !*address; entry = entry->ifa_next) {
		const struct sockaddr_in *in = (const void *)entry->ifa_addr;

		if (in && in->sin_family == AF_INET && !(entry->ifa_flags & IFF_LOOPBACK)) {
			snprintf(interface, sizeof(interface), "%s", entry->ifa_name);
			inet_ntop(AF_INET, &in->sin_addr, address, sizeof(address));
		}
	}
	freeifaddrs(list);
	if (!*address)
		die("%s has no IPv4 address", host);
	needs->interface = interface;
	needs->address = address;
}

static void meet_bystanders(void)
{
	if (bystanders)
		pthread_barrier_wait(&board->with_bystanders);
}

/*
 * A bystander's whole run. It sends first and the members reply, since only the members go on
 * polling.
 */
static _Noreturn void run_bystander(void)
{
	char nothing = 0;

	backend_open(&board->names[rank]);
	meet_bystanders(); /* pairs with team_load() */
	meet_bystanders(); /* pairs with team_connect(), once all names are there */
	backend_connect(board->names, (int)size);
	for (int member = 0; member < (int)size; member++) {
		backend_send(member, &nothing, 0, TAG_GREETING);
		backend_recv(&nothing, 0, TAG_GREETING);
	}
	backend_wait();
	meet_bystanders(); /* pairs with team_finish() */
	backend_close();
	exit(EXIT_SUCCESS);
}

static void answer_bystanders(void)
{
	char nothing = 0;

	for (unsigned int i = 0; i < bystanders; i++)
		backend_recv(&nothing, 0, TAG_GREETING);
	backend_wait();
	for (unsigned int i = 0; i < bystanders; i++)
		backend_send((int)(size + i), &nothing, 0, TAG_GREETING);
	backend_wait();
}

void team_load(const struct options *options, struct backend_config needs)
{
	const bool member = rank < (int)size;
	const char *host = options->hosts[member ? rank % 2 : 0];

	if (!member && options->bystander_host)
		host = options->bystander_host;
	if (host) {
		team_enter_host(host);
		find_interface(host, &needs);
	}
	needs.ignore = options->wide_mask ? UINT64_MAX << 40 : 0;
	backend_load(&needs);
	if (!member)
		run_bystander();
	meet_bystanders();
}

void team_barrier(void)
{
	barriers += size;
	board->arrivals.value++;
	while (board->arrivals.value < barriers) {
		if (wait_mode == SLEEPING)
			usleep(10000);
		if (connected && wait_mode == POLLING)
			backend_progress();
		if (!pinned)
			sched_yield();
	}
}

void team_set_wait_mode(enum wait_mode mode)
{
	wait_mode = mode;
}

void team_connect(void)
{
	backend_open(&board->names[rank]);
	team_barrier();
	meet_bystanders();
	backend_connect(board->names, (int)(size + bystanders));
	answer_bystanders();
	connected = true;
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

/* Cache lines differ in their distance from the two cores, so this averages over many. */
double team_cache_line_latency(void)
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

void team_end(void)
{
	int status;

	if (rank)
		exit(EXIT_SUCCESS);
	while (wait(&status) > 0) {
		if (status)
			die("a process of the benchmark failed");
	}
}

void team_finish(void)
{
	team_barrier();
	connected = false;
	team_barrier();
	meet_bystanders();
	backend_close();
	team_end();
}
