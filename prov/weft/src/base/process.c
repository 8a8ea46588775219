/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/process.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/fd.h"
#include "base/lock.h"
#include "base/service.h"

static unsigned int generation;
static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;
static int library_cancel_state;

void weft_library_enter(void)
{
	pthread_mutex_lock(&library_mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &library_cancel_state);
}

void weft_library_leave(void)
{
	const int state = library_cancel_state;

	pthread_mutex_unlock(&library_mutex);
	pthread_setcancelstate(state, NULL);
}

static void before_fork(void)
{
	weft_service_before_fork();
	weft_locks_before_fork();
	pthread_mutex_lock(&library_mutex);
	weft_fds_lock();
}

static void after_fork(bool child)
{
	weft_fds_after_fork(child);
	pthread_mutex_unlock(&library_mutex);
	weft_locks_after_fork(child);
	weft_service_after_fork(child);
}

static void in_parent(void)
{
	after_fork(false);
}

static void in_child(void)
{
	generation++;
	weft_fence_after_fork();
	after_fork(true);
}

int weft_process_init(void)
{
	static bool hooked;
	int ret = 0;

	weft_copy_init();
	/* The C library forgets these handlers when weft is unloaded. */
	if (!hooked)
		ret = -pthread_atfork(before_fork, in_parent, in_child);
	hooked = !ret;
	return ret;
}

void weft_process_fini(void)
{
	weft_service_fini();
}

unsigned int weft_process_generation(void)
{
	return generation;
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

/* Up to 256 bytes come whole, and a signal can end only the wait for entropy at boot. */
int weft_random_fill(void *bytes, size_t len)
{
	return TEMP_FAILURE_RETRY(syscall(SYS_getrandom, bytes, len, 0)) < 0 ? -errno : 0;
}

uint64_t weft_random(void)
{
	uint64_t value;

	/* Without the kernel's help the value is still unique, which is what callers need most. */
	if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
		value = weft_mix(weft_now() ^ ((uint64_t)getpid() << 40));
	return value ? value : 1;
}
