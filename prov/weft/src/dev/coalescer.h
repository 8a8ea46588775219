/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The policy by which a network connection sends a packet at once, or delays it to share a system
 * call with the next. A delay ends at the application's next poll, or else by the device's timer.
 */
#ifndef WEFT_DEV_COALESCER_H
#define WEFT_DEV_COALESCER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

/* A packet that comes more than this long after the last transmission is isolated. */
#define WEFT_BACK_TO_BACK (25 * WEFT_US)
/* The most packets of a burst that are sent at once. A delay of as many is a backlog. */
#define WEFT_IMMEDIATE_MAX 8
/*
 * After WEFT_BACKLOGS backlogs in a row, even the first packet of a burst is delayed. If such a
 * delay lasts until its timer, WEFT_BACKLOGS_PENALTY more backlogs are needed before the next try.
 */
#define WEFT_BACKLOGS 2
#define WEFT_BACKLOGS_PENALTY 100

struct weft_coalescer {
	uint32_t delayed; /* packets that are waiting to be sent together */
	uint32_t last_poll; /* the device's count of polls at the last packet */
	uint16_t immediate_count; /* back-to-back packets sent at once since the last poll */
	uint16_t immediate_max; /* at least 1 */
	int8_t backlogs; /* consecutive backlogs; negative after a delay that gained nothing */
};

/*
 * Returns true if a packet should be sent at once. @back_to_back is whether the last transmission
 * was within WEFT_BACK_TO_BACK. When a backlog is expected it returns false: the first packet would
 * take a system call of its own, and delay the rest.
 */
static inline bool weft_coalescer_sends_now(struct weft_coalescer *coalescer, bool back_to_back,
					    uint32_t polls)
{
	if (!back_to_back || coalescer->last_poll != polls)
		coalescer->immediate_count = 0;
	coalescer->last_poll = polls;
	if (back_to_back && coalescer->backlogs == WEFT_BACKLOGS)
		return false;
	return coalescer->immediate_count++ < coalescer->immediate_max;
}

/*
 * Adapts to the end of a delay, by the timer if @unattended. An application that sends a few
 * packets and then stops polling is better served by sending more of them at once.
 */
static inline void weft_coalescer_adapt(struct weft_coalescer *coalescer, bool unattended)
{
	if (coalescer->delayed >= WEFT_IMMEDIATE_MAX) {
		coalescer->immediate_max = 1;
		if (coalescer->backlogs < WEFT_BACKLOGS)
			coalescer->backlogs++;
		return;
	}
	if (unattended)
		coalescer->immediate_max = (uint16_t)weft_min(
			coalescer->immediate_max + coalescer->delayed, WEFT_IMMEDIATE_MAX);
	if (unattended && coalescer->backlogs == WEFT_BACKLOGS)
		coalescer->backlogs = -WEFT_BACKLOGS_PENALTY;
	else if (coalescer->backlogs > 0)
		coalescer->backlogs = 0;
}

#endif
