/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/wait.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "proto/ep/progress.h"

int weft_wait_init(struct weft_wait *wait, struct weft_engines *engines, bool may_sleep)
{
	*wait = (struct weft_wait){
		.may_sleep = may_sleep, .fd = -1, .event = -1, .set_event = -1
	};
	return weft_member_init(engines, &wait->member);
}

void weft_wait_fini(struct weft_wait *wait, struct weft_engines *engines)
{
	weft_member_fini(engines, &wait->member);
	weft_fd_close(&wait->fd);
	weft_fd_close(&wait->event);
	free(wait->eps);
}

static int watch(const struct weft_wait *wait, int fd)
{
	return weft_epoll_set(wait->fd, EPOLL_CTL_ADD, fd, EPOLLIN, NULL);
}

static uint32_t index_of(const struct weft_wait *wait, const struct weft_ep *ep)
{
	uint32_t i = 0;

	while (i < wait->ep_count && wait->eps[i] != ep)
		i++;
	return i;
}

int weft_wait_attach(struct weft_wait *wait, struct weft_ep *ep)
{
	struct weft_ep **eps;
	int ret;

	if (index_of(wait, ep) < wait->ep_count)
		return 0;
	eps = realloc(wait->eps, (wait->ep_count + 1) * sizeof(struct weft_ep *));
	if (!eps)
		return -FI_ENOMEM;
	wait->eps = eps;
	ret = wait->fd < 0 ? 0 : watch(wait, ep->transport.data_fd);
	if (ret)
		return ret;
	eps[wait->ep_count++] = ep;
	/* A sleeper has not armed this endpoint. */
	weft_wait_changed(wait);
	return 0;
}

void weft_wait_detach(struct weft_wait *wait, struct weft_ep *ep)
{
	const uint32_t i = index_of(wait, ep);

	if (i == wait->ep_count)
		return;
	wait->eps[i] = wait->eps[--wait->ep_count];
	if (wait->fd >= 0)
		weft_epoll_set(wait->fd, EPOLL_CTL_DEL, ep->transport.data_fd, 0, NULL);
}

int weft_wait_fd(struct weft_wait *wait)
{
	int ret;

	if (wait->fd >= 0)
		return wait->fd;
	wait->fd = weft_epoll_open();
	if (wait->fd < 0)
		return wait->fd;
	wait->event = weft_event_open();
	ret = wait->event < 0 ? wait->event : watch(wait, wait->event);
	for (uint32_t i = 0; i < wait->ep_count && !ret; i++)
		ret = watch(wait, wait->eps[i]->transport.data_fd);
	if (!ret)
		return wait->fd;
	weft_fd_close(&wait->event);
	weft_fd_close(&wait->fd);
	return ret;
}

void weft_wait_wake(struct weft_wait *wait)
{
	wait->armed = false;
	wait->wakeups_pending = wait->sleepers;
	weft_event_set(wait->event);
	if (wait->set_event >= 0)
		weft_event_set(wait->set_event);
}

bool weft_wait_arm(struct weft_wait *wait)
{
	bool idle = true;

	/* Clearing the event now would take it from a sleeper that has yet to see it. */
	if (wait->wakeups_pending)
		return false;
	if (!wait->armed)
		weft_event_clear(wait->event);
	wait->armed = true;
	for (uint32_t i = 0; i < wait->ep_count; i++)
		idle &= weft_ep_arm(wait->eps[i]);
	return idle && wait->armed;
}

void weft_wait_interrupt(struct weft_wait *wait)
{
	wait->interrupts++;
	wait->interrupt_pending = !wait->blocked;
	weft_wait_changed(wait);
}

enum rest { SPIN, YIELD, NAP, SLEEP };

static enum rest choose_rest(struct weft_wait *wait, uint64_t now, uint64_t *spin_end)
{
	if (!wait->idle || !*spin_end)
		*spin_end = now + weft_params.spin_us * WEFT_US;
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
	int cancel_state; /* the caller's */
};

static void relock(struct waiter *waiter)
{
	struct weft_wait *wait = waiter->wait;

	waiter->engine = weft_engine_lock(&wait->member);
	if (waiter->engine && waiter->rest == SLEEP) {
		wait->sleepers--;
		wait->wakeups_pending -= wait->wakeups_pending > 0;
	}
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

/* The one place where the thread can be cancelled. Returns false if a signal came. */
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

/* Gives the engine up for a while. Returns false if a signal came. */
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
	}
	/* A completion has ended this call, so an interrupt meant for it falls to the next. */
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
