/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "base/checker.h"

struct start {
	void *(*run)(void *);
	void *arg;
};

static void *thread_main(void *arg)
{
	const struct start start = *(struct start *)arg;

	free(arg);
	weft_msan_enter();
	return start.run(start.arg);
}

int weft_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	struct start *start = malloc(sizeof(*start));
	sigset_t all, before;
	int ret;

	if (!start)
		return -ENOMEM;
	*start = (struct start){ run, arg };
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ret = -pthread_create(thread, NULL, thread_main, start);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (ret)
		free(start);
	return ret;
}
