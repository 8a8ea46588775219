/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asynchronous progress: what the service thread does for a group of endpoints.
 *
 * The service thread always handles connection events, and hang-ups on one host. It leaves data
 * transfers to the application, whose polls postpone a timer. If that expires, or a peer asks for
 * progress, the thread progresses the group itself until the application polls again. It sleeps
 * meanwhile, and is woken by input only if something other than the application's next call may be
 * waiting for that input.
 *
 * A SHMEM program polls for its own operations, and then spins on memory without any call. So with
 * FI_PROGRESS_AUTO, async progress continues while the application's polls leave peers' RMA
 * requests waiting.
 *
 * The thread waits only briefly for an engine lock, so that one busy engine does not delay the
 * others. At exit(), the thread drains and disconnects the endpoints.
 */
#ifndef WEFT_PROTO_EP_ASYNC_PROGRESS_H
#define WEFT_PROTO_EP_ASYNC_PROGRESS_H

#include "proto/core/ep.h"

/* Fills in group->service, for weft_service_join(). */
void weft_async_progress_init(struct weft_group *group);
/*
 * Restarts the check that the application polls, for a sleeper that has woken, or for a send that
 * ends a lazy arming. Needs the engine lock.
 */
void weft_async_progress_resume(struct weft_group *group);

#endif
