/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs tests that need real processes.
 *
 * Each test has a fresh process, which has not called libfabric yet, so the test may set variables,
 * limits and seccomp filters freely. It may fork into a team of ranks, which all run the rest of
 * the test.
 *
 * Several tests run at once, and each one's output is printed when it ends. So a test must not
 * depend on how soon it is scheduled, unless it calls run_alone().
 *
 * Most tests hold for any device. With -d tcp they run over tcp alone, each in a network namespace
 * of its own. With -k they run with an authorization key in the environment.
 */
#ifndef WEFT_COMMON_HARNESS_H
#define WEFT_COMMON_HARNESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TEAM_MAX 80
#define NAME_BYTES 256
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum scope {
	ANY_DEVICE,
	SHM_ONLY, /* about rings, bounce buffers, cross-memory attach or the Unix socket */
	/* In the scopes below, the test builds its own hosts. */
	ANY_NETWORK, /* holds whichever device joins the hosts */
	TCP_NETWORK, /* about the tcp device, or the choice between it and udp */
	UDP_NETWORK, /* about the datagram devices; uses udp unless -n names another */
	MULTICAST, /* needs a datagram device, beside whichever carries unicast */
};

struct test {
	enum scope scope;
	const char *name;
	void (*run)(void);
	const char *const *variants; /* ends with NULL; or is NULL for a test that runs once */
	struct test *next;
	bool pending; /* selected, and not yet started */
};

void test_register(struct test *test);

#define TEST(name) TEST_EACH(name, NULL)
/* Runs once for each of @variants. */
#define TEST_EACH(name, variants) TEST_IN(ANY_DEVICE, name, variants)
/* Left out if -d names another device. */
#define SHM_TEST(name) TEST_IN(SHM_ONLY, name, NULL)
#define SHM_TEST_EACH(name, variants) TEST_IN(SHM_ONLY, name, variants)
/* This and the kinds below are left out by -d, and -n runs no others. */
#define NET_TEST(name) TEST_IN(ANY_NETWORK, name, NULL)
#define NET_TEST_EACH(name, variants) TEST_IN(ANY_NETWORK, name, variants)
/* Left out if -n names another device. */
#define TCP_NET_TEST(name) TEST_IN(TCP_NETWORK, name, NULL)
#define TCP_NET_TEST_EACH(name, variants) TEST_IN(TCP_NETWORK, name, variants)
/* These two kinds are left out by -n tcp, and by -n udp, which would repeat the default run. */
#define UDP_NET_TEST(name) TEST_IN(UDP_NETWORK, name, NULL)
#define UDP_NET_TEST_EACH(name, variants) TEST_IN(UDP_NETWORK, name, variants)
#define MCAST_TEST(name) TEST_IN(MULTICAST, name, NULL)
#define MCAST_TEST_EACH(name, variants) TEST_IN(MULTICAST, name, variants)
#define TEST_IN(scope, name, variants) \
	static void name(void); \
	__attribute__((constructor)) static void register_##name(void) \
	{ \
		static struct test test = { scope, #name, name, variants, NULL, false }; \
		test_register(&test); \
	} \
	static void name(void)

_Noreturn void test_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Skips a test that this machine cannot run. With CI set in the environment, it fails the test. */
_Noreturn void test_skip(const char *reason);
/* Skips a test that means nothing in this build or with these options, in CI too. */
_Noreturn void test_inapplicable(const char *reason);

/* Set by every check. A test that returns with this flag clear is skipped as by test_skip(). */
extern atomic_bool test_has_checked;

static inline void test_check(bool good, const char *text, const char *file, int line)
{
	atomic_store_explicit(&test_has_checked, true, memory_order_relaxed);
	if (!good)
		test_fail(file, line, "%s", text);
}

static inline void test_equal(int64_t got, int64_t wanted, const char *text, const char *file,
			      int line)
{
	atomic_store_explicit(&test_has_checked, true, memory_order_relaxed);
	if (got != wanted)
		test_fail(file, line, "%s is %lld, not %lld", text, (long long)got,
			  (long long)wanted);
}

#define CHECK(condition) test_check((condition), #condition, __FILE__, __LINE__)
#define EQUAL(got, wanted) test_equal((int64_t)(got), (int64_t)(wanted), #got, __FILE__, __LINE__)
#define OK(call) EQUAL(call, 0)

/* Memory that the whole team shares. */
struct board {
	char names[TEAM_MAX][NAME_BYTES]; /* each rank's endpoint address */
	pid_t pids[TEAM_MAX];
	atomic_bool doomed[TEAM_MAX]; /* the rank is expected to die of SIGKILL */
	atomic_uint meetings[TEAM_MAX][TEAM_MAX]; /* [a][b]: how often rank a has called meet(b) */
	uint8_t keys[TEAM_MAX][NAME_BYTES]; /* what each rank publishes about its memory region */
	atomic_ullong words[8]; /* for the test's own use */
};

extern struct board *board;
extern const char *provider;
extern const char *variant; /* "" in a test that has none */
extern const char *only_device; /* the argument of -d, or NULL */
extern const char *net_device; /* the argument of -n; else "udp" in a UDP_NET_TEST, or NULL */
extern bool over_net; /* -d names a network device, which local peers then use too */
extern bool over_xdp; /* -d xdp: local traffic leaves by a veth and is routed back */
extern bool default_key; /* FI_WEFT_AUTH_KEY is set */
extern int loss_percent; /* of the device's packets on loopback, when over_net */
extern int rank;
extern int team_size;

/* Whether the variant's name contains @word. */
bool variant_has(const char *word);

/*
 * Postpones the test until no other is running. It is for a test that measures time, CPU use or
 * wake-ups, or uses up a limit that the kernel keeps for each user. Call it first, and say why.
 */
void run_alone(void);
/* Skips the test under -k. It is for a test that is about having no key, or brings its own. */
void without_default_key(void);
/* Skips the test if -d or -n names @device. */
void without_device(const char *device);
/* Whether -d or -n names @device. */
bool device_is(const char *device);
/* Returns the name of the device that is used between the hosts of a NET_TEST. */
const char *far_device(void);
bool far_device_is(const char *device);

/* Forks into @size ranks. The caller stays rank 0. */
void team(int size);
/* A barrier between this rank and rank @other, which makes no call to libfabric. */
void meet(int other);
/* As meet(), but calls @meanwhile(@arg) before, during and after the wait. */
void meet_busily(int other, void (*meanwhile)(const void *), const void *arg);
void barrier(void);
/* Kills the calling rank with SIGKILL, which does not fail the test. */
_Noreturn void perish(void);
/* For rank 0: kills rank @other, or waits for it to end. Both return once it has been reaped. */
void team_kill(int other);
void team_reap(int other);
/* For rank 0: stops all threads of rank @other with SIGSTOP, and continues them. */
void team_stop(int other);
void team_resume(int other);

double seconds(void);
void nap(double duration);
/*
 * For polling loops. If tests are running in parallel, it sleeps for a moment now and then, so that
 * the rank that the caller waits for gets a CPU before the end of the caller's time slice.
 */
void share_cpu(void);
uint64_t next_random(uint64_t *state);

#endif
