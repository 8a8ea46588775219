/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "base/checker.h"

struct start {
	void *(*run)(void *);
	void *arg;
	sem_t *started;
};

static _Thread_local volatile bool has_tls;

static void *thread_main(void *arg)
{
	const struct start start = *(const struct start *)arg;

	/* A thread's first use of a loaded library's thread-local storage allocates it. */
	has_tls = true;
	sem_post(start.started);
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
	sem_t started;
	struct start start = { run, arg, &started };
	sigset_t all, before;
	int ret, cancel_state;

	sem_init(&started, 0, 0);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ret = -pthread_create(thread, NULL, thread_main, &start);
	if (!ret)
		TEMP_FAILURE_RETRY(sem_wait(&started));
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	sem_destroy(&started);
	return ret;
}
