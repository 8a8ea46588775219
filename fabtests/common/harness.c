/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/harness.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/stack.h"
#include "common/system.h"

#define TIME_LIMIT 180
#define EXIT_USAGE 2
#define EXIT_SKIPPED 77
#define EXIT_LEFT_OUT 78

enum outcome { PASSED, FAILED, SKIPPED, LEFT_OUT, OUTCOMES };

struct board *board;
const char *provider = "weft";
const char *variant = "";
const char *only_device;
const char *net_device;
bool over_udp;
bool over_xdp;
bool default_key;
int loss_percent;
int rank;
int team_size = 1;

static struct test *tests;
static struct test **last_test = &tests;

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
	CHECK(team_size == 1);
	if (default_key)
		_exit(EXIT_LEFT_OUT);
}

const char *far_device(void)
{
	return net_device ? net_device : "udp";
}

bool device_is(const char *device)
{
	const char *const chosen = only_device ? only_device : net_device;

	return chosen && !strcmp(chosen, device);
}

void without_device(const char *device)
{
	CHECK(team_size == 1);
	if (device_is(device))
		_exit(EXIT_LEFT_OUT);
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

static _Noreturn void run_in_child(const struct test *test)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED);
	board->pids[0] = getpid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(TIME_LIMIT);
	if (over_udp || net_device)
		enter_namespaces(CLONE_NEWNET);
	if (over_xdp)
		start_hairpin();
	test->run();
	for (int other = 1; !rank && other < team_size; other++) {
		if (board->pids[other])
			team_reap(other);
	}
	exit(EXIT_SUCCESS);
}

/* Returns the wait status. */
static int run_once(const struct test *test)
{
	int status = -1;
	pid_t pid;

	fflush(stdout);
	pid = fork();
	if (!pid)
		run_in_child(test);
	if (pid > 0)
		waitpid(pid, &status, 0);
	return status;
}

static enum outcome run(const struct test *test)
{
	static const char *const once[] = { "", NULL };
	const char *const *variants = test->variants ? test->variants : once;
	const double start = seconds();
	size_t runs = 0;
	int status = 0;

	/* A guest takes long to start a process, and other devices have run the other variants. */
	while (!status && variants[runs] && !(runs && only_device && emulated())) {
		variant = variants[runs++];
		status = run_once(test);
	}
	if (!status) {
		printf("ok    %s (%zu in %.1f s)\n", test->name, runs, seconds() - start);
		return PASSED;
	}
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_LEFT_OUT)
		return LEFT_OUT;
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
		printf("skip  %s\n", test->name);
		return SKIPPED;
	}
	printf("FAIL  %s %s (%s)\n", test->name, variant,
	       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
	return FAILED;
}

static bool chosen(const struct test *test, char *const *words, int count)
{
	if ((test->scope == SHM_ONLY && over_udp) || (test->scope == OWN_NETWORK && only_device) ||
	    (test->scope != OWN_NETWORK && net_device))
		return false;
	for (int i = 0; i < count; i++) {
		if (strstr(test->name, words[i]))
			return true;
	}
	return !count;
}

static _Noreturn void usage(int status)
{
	fprintf(status ? stderr : stdout,
		"usage: %s [-p PROVIDER] [-k] [-s KIB] [-d DEVICE [-l PERCENT] | -n DEVICE] [WORD]...\n"
		"Runs the tests whose names contain a WORD, or all of them.\n\n"
		"  -k          set FI_WEFT_AUTH_KEY, and leave out the tests that need it unset\n"
		"  -s KIB      fail if a data or progress call uses more stack than that, up to 50\n"
		"  -d DEVICE   use that device alone, and leave out the tests that are not about it\n"
		"  -l PERCENT  with any device but shm, lose so many datagrams at random, up to 50\n"
		"  -n DEVICE   use that device between hosts, in the tests that have hosts of their own\n",
		program_invocation_short_name);
	exit(status);
}

static int read_number(const char *text)
{
	char *end;
	const long number = strtol(text, &end, 10);

	if (end == text || *end || number < 0 || number > 50)
		usage(EXIT_USAGE);
	return (int)number;
}

static void read_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "p:ks:d:n:l:h")) != -1;) {
		if (option == 'p')
			provider = optarg;
		else if (option == 'd')
			only_device = optarg;
		else if (option == 'n')
			net_device = optarg;
		else if (option == 'k')
			default_key = true;
		else if (option == 's')
			stack_limit = (size_t)read_number(optarg) * KIB;
		else if (option == 'l')
			loss_percent = read_number(optarg);
		else
			usage(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
	}
	over_udp = only_device && strcmp(only_device, "shm") != 0;
	over_xdp = only_device && !strcmp(only_device, "xdp");
	if ((loss_percent && !over_udp) || (net_device && only_device))
		usage(EXIT_USAGE);
}

int main(int argc, char **argv)
{
	int counts[OUTCOMES] = { 0 };
	char devices[64];

	read_options(argc, argv);
	if (only_device)
		setenv("FI_WEFT_DEVICES", only_device, 1);
	if (net_device) {
		snprintf(devices, sizeof(devices), "shm,%s", net_device);
		setenv("FI_WEFT_DEVICES", devices, 1);
	}
	if (default_key)
		setenv("FI_WEFT_AUTH_KEY", "the key of the whole suite", 1);
	/* libfabric then leaves its other providers, and their hardware, alone. */
	setenv("FI_PROVIDER", provider, 1);
	for (const struct test *test = tests; test; test = test->next) {
		if (chosen(test, argv + optind, argc - optind))
			counts[run(test)]++;
	}
	printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED],
	       counts[SKIPPED]);
	return counts[FAILED] || !counts[PASSED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
