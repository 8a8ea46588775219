/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part that completion queues and counters share: the endpoint groups that reading the object
 * progresses, and the state for sleeping on it. ep/sleep.h does the sleeping.
 *
 * A thread sleeps on one epoll descriptor. The descriptor becomes readable when a peer notifies one
 * of the endpoints, or when another thread changes the CQ or counter.
 *
 * Threads: the caller holds the engine lock, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_CORE_WAIT_H
#define WEFT_PROTO_CORE_WAIT_H

#include "base/ptr_set.h"
#include "proto/core/engine.h"

struct weft_group;

struct weft_wait {
	struct weft_member member;
	struct weft_ptr_set groups; /* the groups to poll */
	uint32_t idle; /* consecutive polls that found nothing, weighted by their cost */
	bool armed; /* a thread may be sleeping on fd, so a change must set event */
	bool may_sleep; /* if false, a blocking call yields the CPU instead of sleeping */
	bool slept_long; /* the last sleep was far longer than any spinning could have bridged */
	bool replaces_service; /* the service thread leaves the endpoints' input to a sleeper */
	bool has_triggers; /* a trigger has waited for this counter */
	uint32_t sleepers; /* threads that sleep on fd inside weft_wait_for() */
	uint32_t wakeups_pending; /* sleepers that have been signaled and have yet to wake up */
	uint32_t blocked; /* threads inside weft_wait_for() */
	uint32_t interrupts; /* calls of weft_wait_interrupt() so far */
	/* The value of interrupts that the wait set last saw. */
	uint32_t interrupts_reported;
	bool interrupt_pending; /* an interrupt found no blocked call, and ends the next one */
	int fd; /* the epoll descriptor; negative until first needed */
	int event; /* an eventfd in fd's epoll set, for wakeups by other threads */
	int set_event; /* the wait set's eventfd, which weft_wait_for() never clears; or -1 */
};

/*
 * Gives @wait its own engine. Returns 0 or -FI_ENOMEM. Needs the control mutex, not the engine
 * lock.
 */
int weft_wait_init(struct weft_wait *wait, struct weft_engines *engines, bool may_sleep);
/* Closes the descriptors and leaves the engine. Needs the control mutex, not the engine lock. */
void weft_wait_fini(struct weft_wait *wait, struct weft_engines *engines);

/*
 * Adds @group to the groups to poll, until either is freed, unless it is among them or is NULL.
 * Returns 0 or a negative errno.
 */
int weft_wait_attach(struct weft_wait *wait, struct weft_group *group);
void weft_wait_detach(struct weft_wait *wait, struct weft_group *group);

WEFT_INLINE struct weft_group *weft_wait_group(const struct weft_wait *wait, uint32_t index)
{
	return wait->groups.items[index];
}

/* Returns the epoll descriptor, which the first call creates, or a negative errno. */
int weft_wait_fd(struct weft_wait *wait);
/* Disarms @wait, and wakes the threads that sleep on it or on its wait set. */
void weft_wait_wake(struct weft_wait *wait);
/*
 * Ends every blocked call with -FI_EINTR. If no call is blocked, ends the next one that would
 * block.
 */
void weft_wait_interrupt(struct weft_wait *wait);

/* Wakes any sleeping threads, after the CQ or counter has changed. */
WEFT_INLINE void weft_wait_changed(struct weft_wait *wait)
{
	if (weft_unlikely(wait->armed))
		weft_wait_wake(wait);
}

#endif
