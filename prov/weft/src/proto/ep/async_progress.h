/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The service thread's care of an endpoint.
 *
 * It always handles connections and deaths. Data it leaves to the owner, and only looks now and
 * then whether the owner still polls. If not, it stands in: it moves what there is, and sleeps
 * until a peer rings, until it finds that the owner is back.
 *
 * A SHMEM program polls for its own operations, and then watches memory with no call at all. So
 * with automatic progress, an owner that leaves peers' requests waiting does not count as back.
 *
 * It waits only briefly for an engine, so one that is held for long does not hold up the others.
 * At exit, it ends the endpoint.
 */
#ifndef WEFT_PROTO_EP_ASYNC_PROGRESS_H
#define WEFT_PROTO_EP_ASYNC_PROGRESS_H

#include "proto/core/ep.h"

/* Ended by weft_service_leave(). */
int weft_async_progress_start(struct weft_ep *ep);

#endif
