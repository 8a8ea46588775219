/* SPDX-License-Identifier: BSD-2-Clause */
/* Creation of weft's internal threads. */
#ifndef WEFT_BASE_OS_THREAD_H
#define WEFT_BASE_OS_THREAD_H

#include <pthread.h>

/* Starts a thread with all signals blocked. Returns 0 or a negative errno. */
int weft_thread_start(pthread_t *thread, void *(*run)(void *), void *arg);

/* Like pthread_join(), but not a cancellation point. */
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
