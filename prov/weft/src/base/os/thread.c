/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/thread.h"

#include <signal.h>

#include "base/checker.h"

struct start {
	void *(*run)(void *);
	void *arg;
	pthread_barrier_t *started;
};

static void *thread_main(void *arg)
{
	const struct start start = *(const struct start *)arg;

	pthread_barrier_wait(start.started);
	weft_msan_enter();
	return start.run(start.arg);
}

/*
 * Waits until the thread runs. A thread that is starting may hold a lock of the allocator, and a
 * fork would leave it held in the child, unless the allocator has atfork handlers. That of GCC 12's
 * address sanitizer has none.
 */
int weft_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	pthread_barrier_t started;
	struct start start = { run, arg, &started };
	sigset_t all, before;
	int ret;

	pthread_barrier_init(&started, NULL, 2);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ret = -pthread_create(thread, NULL, thread_main, &start);
	if (!ret)
		pthread_barrier_wait(&started);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_barrier_destroy(&started);
	return ret;
}
