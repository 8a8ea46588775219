/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/stack.h"
#include "common/system.h"

#define TIME_LIMIT 180 /* seconds, for one variant of a test */
#define JOBS_PER_CPU 2
#define JOBS_MAX 64
#define POLL_SLICE 100e-6 /* seconds that share_cpu() lets a thread poll */
#define EXIT_USAGE 2
#define EXIT_SKIPPED 77
#define EXIT_DEFERRED 78 /* from run_alone(): start this variant again when no other test runs */

enum outcome { PASSED, FAILED, SKIPPED, OUTCOMES };

/* A slot in which one test runs, a variant at a time. */
struct job {
	struct test *test; /* NULL if the slot is free */
	pid_t pid; /* of rank 0 */
	int output_fd; /* collects the test's output; -1 if the test writes straight to ours */
	size_t started, skipped; /* counts of variants */
	double start_time, cpu_seconds;
};

struct board *board;
const char *provider = "weft";
const char *variant = "";
const char *only_device;
const char *net_device;
bool over_net;
bool over_xdp;
bool default_key;
int loss_percent;
int rank;
int team_size = 1;
atomic_bool test_has_checked;

static struct test *tests;
static struct test **last_test = &tests;
static struct job jobs[JOBS_MAX];
static int job_limit; /* how many tests may run at once */
static bool list_only;
static int counts[OUTCOMES];

void test_register(struct test *test)
{
	*last_test = test;
	last_test = &test->next;
}

void test_fail(const char *file, int line, const char *format, ...)
{
	char text[512];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	dprintf(STDERR_FILENO, "%s:%d: rank %d: %s\n", file, line, rank, text);
	if (rank)
		kill(board->pids[0], SIGKILL);
	_exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
	dprintf(STDOUT_FILENO, "cannot run here: %s\n", reason);
	_exit(getenv("CI") ? EXIT_FAILURE : EXIT_SKIPPED);
}

/* Unlike CHECK(), this does not count as a check that the test has made. */
static void assert_no_team(const char *caller)
{
	if (team_size != 1)
		test_fail(__FILE__, __LINE__, "%s() must come before team()", caller);
}

void test_inapplicable(const char *reason)
{
	assert_no_team(__func__);
	dprintf(STDOUT_FILENO, "does not apply: %s\n", reason);
	_exit(EXIT_SKIPPED);
}

void run_alone(void)
{
	assert_no_team(__func__);
	if (job_limit > 1)
		_exit(EXIT_DEFERRED);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void nap(double duration)
{
	usleep((useconds_t)(duration * 1e6));
}

/* sched_yield() would count as a preemption, and weft would take the host for oversubscribed. */
void share_cpu(void)
{
	static _Thread_local double slice_end;

	if (job_limit == 1 || seconds() < slice_end)
		return;
	nap(1e-6);
	slice_end = seconds() + POLL_SLICE;
}

uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*state ^ *state >> 29) >> 11;
}

bool variant_has(const char *word)
{
	return strstr(variant, word);
}

void without_default_key(void)
{
	assert_no_team(__func__);
	if (default_key)
		test_inapplicable("-k has set a key");
}

const char *far_device(void)
{
	return net_device ? net_device : "tcp";
}

bool far_device_is(const char *device)
{
	return !strcmp(far_device(), device);
}

bool device_is(const char *device)
{
	const char *const chosen = only_device ? only_device : net_device;

	return chosen && !strcmp(chosen, device);
}

void without_device(const char *device)
{
	assert_no_team(__func__);
	if (device_is(device))
		test_inapplicable("the test cannot work on this device");
}

void team(int size)
{
	CHECK(team_size == 1 && size <= TEAM_MAX);
	team_size = size;
	for (int i = 1; i < size; i++) {
		const pid_t pid = fork();

		CHECK(pid >= 0);
		if (!pid) {
			rank = i;
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			return;
		}
		board->pids[i] = pid;
	}
}

void meet(int other)
{
	const unsigned int count = ++board->meetings[rank][other];

	for (int tries = 0; board->meetings[other][rank] < count; tries++)
		nap(tries < 100 ? 50e-6 : 2e-3);
}

void meet_busily(int other, void (*meanwhile)(const void *), const void *arg)
{
	unsigned int count;

	meanwhile(arg);
	count = ++board->meetings[rank][other];
	while (board->meetings[other][rank] < count)
		meanwhile(arg);
	meanwhile(arg);
}

void barrier(void)
{
	for (int round = 0; round < 2; round++) {
		if (rank)
			meet(0);
		for (int other = 1; !rank && other < team_size; other++)
			meet(other);
	}
}

void perish(void)
{
	board->doomed[rank] = true;
	kill(getpid(), SIGKILL);
	abort();
}

void team_reap(int other)
{
	int status;

	EQUAL(waitpid(board->pids[other], &status, 0), board->pids[other]);
	EQUAL(status, board->doomed[other] ? SIGKILL : 0);
	board->pids[other] = 0;
}

void team_kill(int other)
{
	board->doomed[other] = true;
	OK(kill(board->pids[other], SIGKILL));
	team_reap(other);
}

void team_stop(int other)
{
	int status;

	OK(kill(board->pids[other], SIGSTOP));
	EQUAL(waitpid(board->pids[other], &status, WUNTRACED), board->pids[other]);
	CHECK(WIFSTOPPED(status));
}

void team_resume(int other)
{
	OK(kill(board->pids[other], SIGCONT));
}

/*
 * Gives the test a network with only loopback, if that needs no user namespace. Another test can
 * then not be given the port of an endpoint that this test has closed and expects to find dead.
 */
static void try_private_network(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (unshare(CLONE_NEWNET))
		return;
	fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	OK(ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}

static void redirect_output(const struct job *own)
{
	if (own->output_fd >= 0) {
		EQUAL(dup2(own->output_fd, STDOUT_FILENO), STDOUT_FILENO);
		EQUAL(dup2(own->output_fd, STDERR_FILENO), STDERR_FILENO);
	}
	for (const struct job *job = jobs; job < jobs + JOBS_MAX; job++) {
		if (job->test && job->output_fd >= 0)
			close(job->output_fd);
	}
}

static void use_between_hosts(const char *device)
{
	char devices[64];

	net_device = device;
	snprintf(devices, sizeof(devices), "shm,%s", device);
	setenv("FI_WEFT_DEVICES", devices, 1);
}

static _Noreturn void run_in_child(const struct job *job)
{
	const struct test *test = job->test;

	redirect_output(job);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED);
	board->pids[0] = getpid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(TIME_LIMIT);
	if (over_net || net_device)
		enter_namespaces(CLONE_NEWNET);
	else if (job_limit > 1)
		try_private_network();
	if (over_xdp)
		start_hairpin();
	if (test->scope == UDP_NETWORK && !net_device)
		use_between_hosts("udp");
	test_has_checked = false;
	test->run();
	if (!test_has_checked)
		test_skip("the test returned before its first check");
	for (int other = 1; !rank && other < team_size; other++) {
		if (board->pids[other])
			team_reap(other);
	}
	exit(EXIT_SUCCESS);
}

static _Noreturn void harness_error(const char *call)
{
	perror(call);
	exit(EXIT_FAILURE);
}

static const char *variant_name(const struct test *test, size_t index)
{
	if (test->variants)
		return test->variants[index];
	return index ? NULL : "";
}

static void start_next_variant(struct job *job)
{
	variant = variant_name(job->test, job->started++);
	fflush(stdout);
	job->pid = fork();
	if (job->pid < 0)
		harness_error("fork");
	if (!job->pid)
		run_in_child(job);
}

static void start_job(struct job *job, struct test *test)
{
	*job = (struct job){ .test = test, .output_fd = -1, .start_time = seconds() };
	if (job_limit > 1) {
		job->output_fd = memfd_create("test output", MFD_CLOEXEC);
		if (job->output_fd < 0 || fcntl(job->output_fd, F_SETFL, O_APPEND))
			harness_error("memfd_create");
	}
	start_next_variant(job);
}

/* Frees the slot. If @show, it first prints the output that the test has left there. */
static void release_job(struct job *job, bool show)
{
	char text[4096];
	ssize_t len;

	job->test = NULL;
	if (job->output_fd < 0)
		return;
	for (off_t at = 0; show && (len = pread(job->output_fd, text, sizeof(text), at)) > 0;
	     at += len)
		fwrite(text, 1, (size_t)len, stdout);
	close(job->output_fd);
}

/* @status is the wait status of the last variant, or 0 if that variant was skipped. */
static void report_job(struct job *job, int status)
{
	const struct test *test = job->test;

	release_job(job, true);
	if (status) {
		printf("FAIL  %s %s (%s)\n", test->name, variant_name(test, job->started - 1),
		       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
		counts[FAILED]++;
	} else if (job->skipped) {
		printf("skip  %s (%zu of %zu)\n", test->name, job->skipped, job->started);
		counts[SKIPPED]++;
	} else {
		printf("ok    %s (%zu in %.1f s, %.1f s of CPU)\n", test->name, job->started,
		       seconds() - job->start_time, job->cpu_seconds);
		counts[PASSED]++;
	}
}

static void finish_variant(struct job *job, int status)
{
	const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
	/* A guest takes long to start a process, and other devices have run the other variants. */
	const bool first_only = only_device && emulated();

	if (code == EXIT_DEFERRED && job_limit > 1) {
		job->test->pending = true;
		release_job(job, false);
		return;
	}
	if (code == EXIT_SKIPPED) {
		job->skipped++;
		status = 0;
	}
	if (!status && !first_only && variant_name(job->test, job->started))
		start_next_variant(job);
	else
		report_job(job, status);
}

/* Waits for one test process to end. Returns false if no test is running. */
static bool await_variant(void)
{
	struct rusage usage;
	bool running = false;
	int status;
	pid_t pid;

	for (const struct job *job = jobs; job < jobs + job_limit; job++)
		running = running || job->test;
	if (!running)
		return false;
	fflush(stdout);
	pid = wait4(-1, &status, 0, &usage);
	if (pid < 0)
		harness_error("wait4");
	for (struct job *job = jobs; job < jobs + job_limit; job++) {
		if (!job->test || job->pid != pid)
			continue;
		job->cpu_seconds += (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
				    (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) *
					    1e-6;
		finish_variant(job, status);
		break;
	}
	return true;
}

static struct job *await_free_job(void)
{
	for (;; await_variant()) {
		for (struct job *job = jobs; job < jobs + job_limit; job++) {
			if (!job->test)
				return job;
		}
	}
}

/* Runs the pending tests. A test that calls run_alone() beside others is pending afterwards. */
static void run_pending(void)
{
	for (struct test *test = tests; test; test = test->next) {
		if (test->pending) {
			test->pending = false;
			start_job(await_free_job(), test);
		}
	}
	while (await_variant())
		;
}

static bool in_scope(const struct test *test)
{
	switch (test->scope) {
	case ANY_DEVICE:
		return !net_device;
	case SHM_ONLY:
		return !net_device && !over_net;
	case ANY_NETWORK:
		return !only_device;
	case TCP_NETWORK:
		return !only_device && far_device_is("tcp");
	default:
		return !only_device && !device_is("tcp") && !device_is("udp");
	}
}

/* Marks the tests whose names contain @word as pending, and returns how many there are. */
static int select_tests(const char *word)
{
	int count = 0;

	for (struct test *test = tests; test; test = test->next) {
		if (in_scope(test) && strstr(test->name, word)) {
			test->pending = true;
			count++;
		}
	}
	if (!count) {
		fprintf(stderr, "%s: with these options, no test has \"%s\" in its name\n",
			program_invocation_short_name, word);
		exit(EXIT_USAGE);
	}
	return count;
}

static void list_pending(void)
{
	for (const struct test *test = tests; test; test = test->next) {
		if (test->pending)
			puts(test->name);
	}
}

static _Noreturn void usage(int status)
{
	fprintf(status ? stderr : stdout,
		"usage: %s [-L] [-j JOBS] [-p PROVIDER] [-k] [-s KIB]\n"
		"       [-d DEVICE [-l PERCENT] | -n DEVICE] [WORD]...\n"
		"Runs the tests whose names contain a WORD, or all. Each WORD must match a test.\n\n"
		"  -L          list the tests instead of running them\n"
		"  -j JOBS     run so many tests at once, up to %d (default: %d for each CPU)\n"
		"  -k          set FI_WEFT_AUTH_KEY, and skip the tests that need it unset\n"
		"  -s KIB      fail if a data or progress call uses more stack than that, up to 50\n"
		"  -d DEVICE   use that device alone, and leave out the tests that are not about it\n"
		"  -l PERCENT  with any device but shm, lose so many packets at random, up to 50\n"
		"  -n DEVICE   use that device between hosts, in the tests that have hosts of their own;\n"
		"              leave out those about another device, or that use this one by default\n",
		program_invocation_short_name, JOBS_MAX, JOBS_PER_CPU);
	exit(status);
}

static int read_number(const char *text, int min, int max)
{
	char *end;
	const long number = strtol(text, &end, 10);

	if (end == text || *end || number < min || number > max)
		usage(EXIT_USAGE);
	return (int)number;
}

static int default_job_limit(void)
{
	cpu_set_t cpus;
	int limit;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return JOBS_MAX;
	limit = JOBS_PER_CPU * CPU_COUNT(&cpus);
	return limit < JOBS_MAX ? limit : JOBS_MAX;
}

static void read_options(int argc, char **argv)
{
	job_limit = default_job_limit();
	for (int option; (option = getopt(argc, argv, "Lj:p:ks:d:n:l:h")) != -1;) {
		if (option == 'L')
			list_only = true;
		else if (option == 'j')
			job_limit = read_number(optarg, 1, JOBS_MAX);
		else if (option == 'p')
			provider = optarg;
		else if (option == 'd')
			only_device = optarg;
		else if (option == 'n')
			net_device = optarg;
		else if (option == 'k')
			default_key = true;
		else if (option == 's')
			stack_limit = (size_t)read_number(optarg, 0, 50) * KIB;
		else if (option == 'l')
			loss_percent = read_number(optarg, 0, 50);
		else
			usage(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
	}
	over_net = only_device && strcmp(only_device, "shm") != 0;
	over_xdp = only_device && !strcmp(only_device, "xdp");
	if ((loss_percent && !over_net) || (net_device && only_device))
		usage(EXIT_USAGE);
}

int main(int argc, char **argv)
{
	int selected;

	read_options(argc, argv);
	selected = optind < argc ? 0 : select_tests("");
	for (int i = optind; i < argc; i++)
		selected += select_tests(argv[i]);
	if (list_only) {
		list_pending();
		return EXIT_SUCCESS;
	}
	/* The output of a single test then appears as it is written. */
	if (selected == 1)
		job_limit = 1;
	if (only_device)
		setenv("FI_WEFT_DEVICES", only_device, 1);
	if (net_device)
		use_between_hosts(net_device);
	if (default_key)
		setenv("FI_WEFT_AUTH_KEY", "the key of the whole suite", 1);
	/* libfabric then leaves its other providers, and their hardware, alone. */
	setenv("FI_PROVIDER", provider, 1);
	run_pending();
	/* What is pending now has called run_alone(). */
	job_limit = 1;
	run_pending();
	printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED],
	       counts[SKIPPED]);
	return counts[FAILED] || !counts[PASSED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
