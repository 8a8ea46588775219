/* SPDX-License-Identifier: BSD-2-Clause */
/* Threads of weft's own. */
#ifndef WEFT_BASE_OS_THREAD_H
#define WEFT_BASE_OS_THREAD_H

#include <pthread.h>

/* It starts with all signals blocked. Returns 0 or a negative errno. */
int weft_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/* As pthread_join(), but it is no cancellation point. */
static inline void weft_thread_join(pthread_t thread)
{
	int state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
	pthread_join(thread, NULL);
	pthread_setcancelstate(state, NULL);
}

/* Calls @run on a new thread, and waits for it. Returns 0 or a negative errno. */
static inline int weft_thread_run(void *(*run)(void *), void *arg)
{
	pthread_t thread;
	const int ret = weft_thread_start(&thread, run, arg);

	if (!ret)
		weft_thread_join(thread);
	return ret;
}

#endif
