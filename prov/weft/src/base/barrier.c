/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/barrier.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

enum support { UNKNOWN, WORKS, UNAVAILABLE };

static struct {
	const int enrol;
	const int fence;
	_Atomic enum support support;
} scopes[] = {
	[WEFT_BARRIER_THREADS] = { MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
				   MEMBARRIER_CMD_PRIVATE_EXPEDITED, UNKNOWN },
	[WEFT_BARRIER_PROCESSES] = { MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED,
				     MEMBARRIER_CMD_GLOBAL_EXPEDITED, UNKNOWN },
};

static bool membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0) == 0;
}

bool weft_barrier_register(enum weft_barrier_scope scope)
{
	if (scopes[scope].support == UNKNOWN) {
		const bool works = membarrier(scopes[scope].enrol);

		if (!works)
			weft_info(CORE, "membarrier: %s; using full memory barriers\n",
				  strerror(errno));
		scopes[scope].support = works ? WORKS : UNAVAILABLE;
	}
	return scopes[scope].support == WORKS;
}

void weft_barrier_heavy(enum weft_barrier_scope scope)
{
	uint64_t drained;

	weft_barrier_full();
	if (scopes[scope].support != WORKS || membarrier(scopes[scope].fence))
		return;

	/*
	 * A seccomp filter installed after start-up has blocked membarrier(), and light barriers
	 * are already in use. The only fallback is to wait until the other CPUs' store buffers have
	 * drained.
	 */
	drained = weft_now() + WEFT_MS;
	while (weft_now() < drained)
		weft_sleep_ns(WEFT_MS);
}

void weft_barrier_after_fork(void)
{
	for (size_t i = 0; i < WEFT_COUNT(scopes); i++)
		scopes[i].support = UNKNOWN;
}
