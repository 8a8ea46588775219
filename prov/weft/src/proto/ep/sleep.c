/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/sleep.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "proto/ep/async_progress.h"
#include "proto/ep/progress.h"

/* After a sleep of this many spins, the next spin is as many times shorter. */
#define LONG_SLEEP_SPINS 16

bool weft_wait_arm(struct weft_wait *wait)
{
	bool idle = true;

	/* Clearing the event now would lose the wakeup of a thread that is still asleep. */
	if (wait->wakeups_pending)
		return false;
	if (!wait->armed)
		weft_event_clear(wait->event);
	wait->armed = true;
	for (uint32_t i = 0; i < wait->groups.count; i++)
		idle &= weft_group_arm(weft_wait_group(wait, i), false);
	return idle && wait->armed;
}

/* How to wait between attempts. NAP sleeps for 1 ms, when no descriptor can be created. */
enum rest { SPIN, YIELD, NAP, SLEEP };

static enum rest choose_rest(struct weft_wait *wait, uint64_t now, uint64_t *spin_end)
{
	if (!wait->idle || !*spin_end)
		*spin_end = now + weft_params.spin_us * WEFT_US /
					  (wait->slept_long ? LONG_SLEEP_SPINS : 1);
	if (now < *spin_end)
		return SPIN;
	if (!wait->may_sleep)
		return YIELD;
	if (weft_wait_fd(wait) < 0)
		return NAP;
	*spin_end = 0;
	return weft_wait_arm(wait) ? SLEEP : YIELD;
}

struct waiter {
	struct weft_wait *wait;
	struct weft_engine *engine;
	enum rest rest;
	int cancel_state; /* the caller's pthread cancellation state */
};

static void relock(struct waiter *waiter)
{
	struct weft_wait *wait = waiter->wait;

	waiter->engine = weft_engine_lock(&wait->member);
	if (!waiter->engine || waiter->rest != SLEEP)
		return;
	wait->sleepers--;
	wait->wakeups_pending -= wait->wakeups_pending > 0;
	for (uint32_t i = 0; wait->replaces_service && i < wait->groups.count; i++)
		weft_async_progress_resume(weft_wait_group(wait, i));
	wait->replaces_service = false;
}

static void finish_wait(const struct waiter *waiter)
{
	if (!waiter->engine)
		return;
	waiter->wait->blocked--;
	weft_engine_unlock(waiter->engine);
}

static void on_cancel(void *waiter)
{
	relock(waiter);
	finish_wait(waiter);
}

/*
 * Sleeps in poll(), the wait's only cancellation point. Returns false if a signal interrupted it.
 */
static bool sleep_cancellably(struct waiter *waiter, int fd, int timeout_ms)
{
	struct pollfd event = { .fd = fd, .events = POLLIN };
	bool no_signal;

	pthread_cleanup_push(on_cancel, waiter);
	pthread_setcancelstate(waiter->cancel_state, NULL);
	no_signal = poll(&event, 1, timeout_ms) >= 0 || errno != EINTR;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(0);
	return no_signal;
}

/* Unlocks the engine, waits as waiter->rest says, and locks again. Returns false after a signal. */
static bool rest(struct waiter *waiter, uint64_t deadline)
{
	const int fd = waiter->wait->fd;
	bool no_signal = true;

	waiter->wait->sleepers += waiter->rest == SLEEP;
	weft_engine_unlock(waiter->engine);
	if (waiter->rest == SPIN)
		weft_cpu_relax();
	else if (waiter->rest == SLEEP)
		no_signal = sleep_cancellably(waiter, fd, weft_timeout_ms(deadline));
	else
		no_signal = sleep_cancellably(waiter, -1, waiter->rest == NAP);
	if (waiter->rest == YIELD)
		sched_yield();
	relock(waiter);
	return no_signal;
}

static ssize_t keep_trying(struct waiter *waiter, ssize_t (*attempt)(void *), void *arg,
			   uint64_t deadline)
{
	struct weft_wait *wait = waiter->wait;
	const uint32_t interrupts = wait->interrupts;
	uint64_t spin_end = 0;
	bool no_signal = true;
	ssize_t ret;

	while ((ret = attempt(arg)) == -FI_EAGAIN) {
		const uint64_t now = weft_now();

		if (wait->interrupt_pending || wait->interrupts != interrupts || !no_signal) {
			wait->interrupt_pending = false;
			return -FI_EINTR;
		}
		if (now >= deadline)
			return -FI_ETIMEDOUT;
		waiter->rest = choose_rest(wait, now, &spin_end);
		no_signal = rest(waiter, deadline);
		if (!waiter->engine)
			return -FI_EOPBADSTATE;
		if (waiter->rest == SLEEP)
			wait->slept_long = weft_now() - now >
					   LONG_SLEEP_SPINS * weft_params.spin_us * WEFT_US;
	}
	/*
	 * This call ended for another reason, so an interrupt meant for it applies to the next
	 * call.
	 */
	if (wait->interrupts != interrupts && wait->blocked == 1)
		wait->interrupt_pending = true;
	return ret;
}

ssize_t weft_wait_for(struct weft_wait *wait, ssize_t (*attempt)(void *), void *arg,
		      uint64_t deadline)
{
	struct waiter waiter = { .wait = wait };
	ssize_t ret = -FI_EOPBADSTATE;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &waiter.cancel_state);
	waiter.engine = weft_engine_lock(&wait->member);
	if (waiter.engine) {
		wait->blocked++;
		ret = keep_trying(&waiter, attempt, arg, deadline);
		finish_wait(&waiter);
	}
	pthread_setcancelstate(waiter.cancel_state, NULL);
	return ret;
}
