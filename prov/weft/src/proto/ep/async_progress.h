/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asynchronous progress: what the service thread does for an endpoint.
 *
 * The service thread always handles connection events, including the death of peers. It leaves data
 * transfers to the application, and checks periodically whether the application still polls. If
 * not, the thread progresses the endpoint itself, sleeping until a peer notifies it, until the
 * application polls again.
 *
 * A SHMEM program polls for its own operations, and then spins on memory without any call. So with
 * FI_PROGRESS_AUTO, async progress continues while the application's polls leave peers' RMA
 * requests waiting.
 *
 * The thread waits only briefly for an engine lock, so that one busy engine does not delay the
 * others. At exit(), the thread drains and disconnects the endpoint.
 */
#ifndef WEFT_PROTO_EP_ASYNC_PROGRESS_H
#define WEFT_PROTO_EP_ASYNC_PROGRESS_H

#include "proto/core/ep.h"

/* Registers @ep with the service thread, until weft_service_leave(). Returns 0 or an error. */
int weft_async_progress_start(struct weft_ep *ep);

#endif
