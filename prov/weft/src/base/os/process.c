/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/checker.h"
#include "base/clock.h"
#include "base/copy.h"
#include "base/fork.h"
#include "base/large_stack.h"
#include "base/lock.h"
#include "base/os/fd.h"
#include "base/os/service.h"

static atomic_uint generation;
static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static int library_cancel_state;
static struct weft_child_hook *child_hooks;

/*
 * Serializes fork() calls. The program's atfork handler may fork again; "forks" counts that
 * nesting.
 */
static pthread_mutex_t fork_mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned int forks;
static int forker_stat = -1;

void weft_library_enter(void)
{
	weft_process_reset_if_child();
	weft_fork_block();
	pthread_mutex_lock(&library_mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &library_cancel_state);
}

void weft_library_leave(void)
{
	const int state = library_cancel_state;

	pthread_mutex_unlock(&library_mutex);
	weft_fork_unblock();
	pthread_setcancelstate(state, NULL);
}

void weft_child_hook_add(struct weft_child_hook *hook)
{
	hook->next = child_hooks;
	child_hooks = hook;
}

static void reset_child(bool prepared)
{
	generation++;
	forks = 0;
	pthread_mutex_init(&fork_mutex, NULL);
	pthread_mutex_init(&library_mutex, NULL);
	weft_barrier_after_fork();
	weft_fds_reset_in_child(prepared);
	weft_locks_reset_in_child();
	weft_service_reset_in_child();
	for (const struct weft_child_hook *hook = child_hooks; hook; hook = hook->next)
		hook->reset(prepared);
}

void weft_process_reset_if_child(void)
{
	weft_fork_reset_child(reset_child);
}

static void before_fork(void)
{
	int cancel_state;

	weft_process_reset_if_child();
	if (forks++)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&fork_mutex);
	forker_stat = WEFT_FD(open("/proc/thread-self/stat", O_RDONLY | O_CLOEXEC));
	weft_locks_set_forking(true);
	weft_service_pause();
	weft_fork_begin(forker_stat);
	weft_service_resume();
	pthread_setcancelstate(cancel_state, NULL);
}

static void in_parent(void)
{
	int cancel_state;

	if (--forks)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	weft_fork_end();
	weft_locks_set_forking(false);
	weft_fd_close(&forker_stat);
	pthread_mutex_unlock(&fork_mutex);
	pthread_setcancelstate(cancel_state, NULL);
}

static void in_child(void)
{
	weft_fork_mark_child();
	weft_process_reset_if_child();
}

int weft_process_init(void)
{
	static bool hooked;
	int ret;

	weft_checker_init();
	weft_copy_init();
	if (hooked)
		return 0;
	weft_large_stack_init();
	ret = weft_fork_init();
	if (!ret)
		ret = -pthread_atfork(before_fork, in_parent, in_child);
	hooked = !ret;
	return ret;
}

void weft_process_fini(void)
{
	if (weft_fork_is_new_child())
		return;
	weft_msan_enter();
	weft_service_fini();
	weft_msan_leave();
}

/*
 * Does not reset a new child's state: a child of _Fork() may have reused the numbers of weft's
 * descriptors.
 */
unsigned int weft_process_generation(void)
{
	const bool new_child = weft_fork_is_new_child();

	return generation + new_child;
}

static bool thread_stopped(pid_t pid, const char *thread)
{
	char text[512];
	const char *name_end;

	snprintf(text, sizeof(text), "/proc/%d/task/%s/stat", pid, thread);
	if (weft_read_text(text, text, sizeof(text)))
		return false;
	name_end = strrchr(text, ')');
	return name_end && (!strncmp(name_end, ") T", 3) || !strncmp(name_end, ") t", 3));
}

bool weft_process_stopped(pid_t pid)
{
	const struct dirent *thread;
	bool stopped = true;
	char path[32];
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	threads = opendir(path);
	if (!threads)
		return false;
	while (stopped && (thread = readdir(threads)))
		stopped = thread->d_name[0] == '.' || thread_stopped(pid, thread->d_name);
	closedir(threads);
	return stopped;
}

/*
 * getrandom() never returns a short count for up to 256 bytes, and a signal can interrupt only its
 * wait for entropy at boot.
 */
int weft_random_fill(void *bytes, size_t len)
{
	return TEMP_FAILURE_RETRY(syscall(SYS_getrandom, bytes, len, 0)) < 0 ? -errno : 0;
}

uint64_t weft_random(void)
{
	uint64_t value;

	/* The fallback value is predictable but still unique, which is what callers need most. */
	if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
		value = weft_mix(weft_now() ^ ((uint64_t)getpid() << 40));
	return value ? value : 1;
}
