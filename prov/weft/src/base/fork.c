/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/fork.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/syscall.h"

#define POLL_INTERVAL (50 * WEFT_US)
/*
 * If a fork has been pending this long and the forking thread is asleep, that thread is assumed to
 * be waiting for another. The value is far longer than an atfork handler waits for a merely
 * contended mutex.
 */
#define BLOCKED_MIN (250 * WEFT_MS)
/* Longer than any fork takes. Bounds the wait when an atfork handler spins on another thread. */
#define PENDING_MAX (10 * WEFT_SECOND)

static struct {
	pthread_mutex_t mutex; /* protects the other fields */
	unsigned int open; /* threads inside a critical section */
	unsigned int waiting; /* threads waiting to enter a critical section */
	bool pending; /* a fork is pending */
	bool yielding; /* the forking thread is in weft_fork_yield() */
	bool draining; /* the forking thread waits for critical sections to end */
	uint64_t since; /* time at which draining last finished */
	int stat_fd;
} gate = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static _Thread_local unsigned int depth;
static _Thread_local bool forking;

enum state { NEW_CHILD, RESETTING, READY };

static _Atomic enum state initial_state = READY;
/*
 * After weft_fork_init(), points into a page that the kernel zeroes (to NEW_CHILD) in every child.
 */
static _Atomic enum state *state = &initial_state;

int weft_fork_init(void)
{
	_Atomic enum state *page = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE,
					MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return -errno;
	madvise(page, sizeof(*page), MADV_WIPEONFORK);
	*page = READY;
	state = page;
	return 0;
}

/*
 * Returns whether the forking thread is in interruptible sleep. A thread inside the fork system
 * call is never in that state.
 */
static bool forker_is_asleep(void)
{
	char text[64] = "";
	const char *name_end;

	weft_syscall(SYS_read, gate.stat_fd, text, sizeof(text) - 1, 0, 0, 0);
	lseek(gate.stat_fd, 0, SEEK_SET);
	name_end = strrchr(text, ')');
	return name_end && !strncmp(name_end, ") S", 3);
}

static void sleep_unlocked(uint64_t span)
{
	pthread_mutex_unlock(&gate.mutex);
	weft_sleep_ns(span);
	pthread_mutex_lock(&gate.mutex);
}

static bool forker_is_blocked(void)
{
	const uint64_t waited = weft_now() - gate.since;

	return !gate.draining && waited >= BLOCKED_MIN &&
	       (gate.stat_fd < 0 || waited >= PENDING_MAX || forker_is_asleep());
}

static void wait_for_fork(void)
{
	gate.waiting++;
	while (gate.pending && !gate.yielding && !forker_is_blocked())
		sleep_unlocked(4 * POLL_INTERVAL);
	gate.waiting--;
}

static void drain_critical_sections(void)
{
	gate.draining = true;
	while (gate.open)
		sleep_unlocked(POLL_INTERVAL);
	gate.draining = false;
	gate.since = weft_now();
}

void weft_fork_block(void)
{
	if (depth++)
		return;
	pthread_mutex_lock(&gate.mutex);
	if (gate.pending && !forking)
		wait_for_fork();
	gate.open++;
	pthread_mutex_unlock(&gate.mutex);
}

void weft_fork_unblock(void)
{
	if (--depth)
		return;
	pthread_mutex_lock(&gate.mutex);
	gate.open--;
	if (forking)
		drain_critical_sections();
	pthread_mutex_unlock(&gate.mutex);
}

void weft_fork_begin(int stat_fd)
{
	forking = true;
	pthread_mutex_lock(&gate.mutex);
	gate.pending = true;
	gate.stat_fd = stat_fd;
	drain_critical_sections();
	pthread_mutex_unlock(&gate.mutex);
}

void weft_fork_end(void)
{
	forking = false;
	pthread_mutex_lock(&gate.mutex);
	gate.pending = false;
	pthread_mutex_unlock(&gate.mutex);
}

void weft_fork_yield(void)
{
	if (!forking || depth)
		return;
	pthread_mutex_lock(&gate.mutex);
	gate.yielding = true;
	while (gate.waiting)
		sleep_unlocked(POLL_INTERVAL);
	gate.yielding = false;
	drain_critical_sections();
	pthread_mutex_unlock(&gate.mutex);
}

bool weft_fork_is_new_child(void)
{
	return *state != READY;
}

void weft_fork_mark_child(void)
{
	if (forking)
		*state = NEW_CHILD;
}

void weft_fork_reset_child(void (*reset)(bool prepared))
{
	enum state expected = NEW_CHILD;

	if (*state == NEW_CHILD && atomic_compare_exchange_strong(state, &expected, RESETTING)) {
		const bool prepared = gate.pending;

		gate = (__typeof__(gate)){ .mutex = PTHREAD_MUTEX_INITIALIZER };
		forking = false;
		reset(prepared);
		*state = READY;
	}
	while (*state != READY)
		weft_sleep_ns(POLL_INTERVAL);
}
