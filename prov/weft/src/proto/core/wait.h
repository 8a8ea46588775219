/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What completion queues and counters have in common: they drive the endpoints bound to them, and
 * a thread can sleep on them.
 *
 * A sleeper waits on one descriptor. It is readable when a peer of those endpoints has rung, and
 * when another thread has changed the object.
 *
 * Threads: unless it says otherwise, a call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_WAIT_H
#define WEFT_PROTO_CORE_WAIT_H

#include <sys/types.h>

#include "proto/core/engine.h"

struct weft_ep;

struct weft_wait {
	struct weft_member member;
	struct weft_ep **eps;
	uint32_t ep_count;
	uint32_t idle; /* polls in a row that found nothing */
	bool armed;
	bool may_sleep; /* otherwise a blocking call only yields */
	uint32_t sleepers;
	uint32_t wakeups_pending; /* sleepers that the event is meant for */
	uint32_t blocked; /* threads inside weft_wait_for() */
	uint32_t interrupts; /* so far */
	uint32_t interrupts_reported; /* to its wait set */
	bool interrupt_pending; /* the last one found no call to end */
	int fd; /* made when first needed */
	int event;
	int set_event; /* its wait set's event, which a blocking call here does not clear; or -1 */
};

/* These two need the control mutex instead. */
int weft_wait_init(struct weft_wait *wait, struct weft_engines *engines, bool may_sleep);
void weft_wait_fini(struct weft_wait *wait, struct weft_engines *engines);

/* Both may be repeated. */
int weft_wait_attach(struct weft_wait *wait, struct weft_ep *ep);
void weft_wait_detach(struct weft_wait *wait, struct weft_ep *ep);

/* Returns the descriptor or a negative errno. */
int weft_wait_fd(struct weft_wait *wait);
void weft_wait_wake(struct weft_wait *wait);
/* Ends every blocked call with -FI_EINTR; or the next one, if there is none. */
void weft_wait_interrupt(struct weft_wait *wait);

WEFT_INLINE void weft_wait_changed(struct weft_wait *wait)
{
	if (weft_unlikely(wait->armed))
		weft_wait_wake(wait);
}

#endif
