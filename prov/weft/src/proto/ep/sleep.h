/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Blocking on a completion queue or counter: spin, then arm the endpoints and sleep.
 */
#ifndef WEFT_PROTO_EP_SLEEP_H
#define WEFT_PROTO_EP_SLEEP_H

#include "proto/core/wait.h"

/* True if it is safe to sleep on the descriptor, given that the object has nothing to report. */
bool weft_wait_arm(struct weft_wait *wait);

/*
 * Calls @attempt, with the engine held, until it returns something other than -FI_EAGAIN. Gives
 * -FI_ETIMEDOUT at @deadline, and -FI_EINTR for an interrupt or a signal. The caller holds nothing.
 */
ssize_t weft_wait_for(struct weft_wait *wait, ssize_t (*attempt)(void *), void *arg,
		      uint64_t deadline);

#endif
