/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Blocking on a completion queue or counter: spin, then arm the endpoints and sleep.
 */
#ifndef WEFT_PROTO_EP_SLEEP_H
#define WEFT_PROTO_EP_SLEEP_H

#include <sys/types.h>

#include "proto/core/wait.h"

/*
 * Arms @wait and its endpoints. Returns true if it is safe to sleep on the descriptor, provided
 * that the CQ or counter has nothing to report. The caller holds the engine lock.
 */
bool weft_wait_arm(struct weft_wait *wait);

/*
 * Calls @attempt, with the engine locked, until it returns something other than -FI_EAGAIN, and
 * returns that result. Returns -FI_ETIMEDOUT at @deadline, and -FI_EINTR after
 * weft_wait_interrupt() or a signal. The caller holds no lock.
 */
ssize_t weft_wait_for(struct weft_wait *wait, ssize_t (*attempt)(void *), void *arg,
		      uint64_t deadline);

#endif
