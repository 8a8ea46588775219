/* SPDX-License-Identifier: BSD-2-Clause */
/* Monotonic time in nanoseconds, and a cheaper tick counter for comparing short intervals. */
#ifndef WEFT_BASE_CLOCK_H
#define WEFT_BASE_CLOCK_H

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/compiler.h"

#define WEFT_US UINT64_C(1000)
#define WEFT_MS UINT64_C(1000000)
#define WEFT_SECOND UINT64_C(1000000000)
#define WEFT_NEVER UINT64_MAX

static inline uint64_t weft_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * WEFT_SECOND + (uint64_t)now.tv_nsec;
}

/*
 * Returns a tick count in no fixed unit (the TSC on x86-64), read after earlier loads have
 * completed.
 */
static inline uint64_t weft_ticks(void)
{
#if defined(__x86_64__)
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
#else
	return weft_now();
#endif
}

/* Returns the time @timeout_ms from now, or WEFT_NEVER if @timeout_ms is negative. */
static inline uint64_t weft_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? WEFT_NEVER : weft_now() + (uint64_t)timeout_ms * WEFT_MS;
}

/* Returns a poll() timeout that expires no earlier than @deadline. */
static inline int weft_timeout_ms(uint64_t deadline)
{
	const uint64_t now = weft_now();

	if (deadline == WEFT_NEVER)
		return -1;
	return deadline > now ? (int)weft_min((deadline - now - 1) / WEFT_MS + 1, INT32_MAX) : 0;
}

static inline struct timespec weft_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = (time_t)(ns / WEFT_SECOND),
				  .tv_nsec = (long)(ns % WEFT_SECOND) };
}

/*
 * Sleeps for @ns nanoseconds, or until a signal. Unlike nanosleep(), this is not a cancellation
 * point.
 */
static inline void weft_sleep_ns(uint64_t ns)
{
	const struct timespec span = weft_timespec(ns);

	syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &span, NULL);
}

#endif
