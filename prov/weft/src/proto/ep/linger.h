/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Ending an endpoint, one side of it, or its connection.
 *
 * Each first delivers what was promised (promise.h), for as long as the peer takes something at
 * least once in FI_WEFT_TIMEOUT_MS. Other operations get 2 s. FI_WEFT_LINGER_MS, if it is set,
 * takes the place of both. Afterwards nobody touches their buffers.
 *
 * Threads: the caller holds nothing, unless a call says otherwise.
 */
#ifndef WEFT_PROTO_EP_LINGER_H
#define WEFT_PROTO_EP_LINGER_H

#include "proto/core/ep.h"

/* Follows weft_pd_remove_ep(), for up to WEFT_CONTEXTS_MAX at once. Nothing more is reported. */
void weft_eps_stop(struct weft_ep *const *eps, size_t count);
/*
 * For exit(). The first gets on with delivering, arms the port, and returns whether the wait is
 * over. The second ends the connections, which peers take for a death. Both need the engine held.
 */
bool weft_ep_exit_step(struct weft_ep *ep);
void weft_ep_exit(struct weft_ep *ep);
/*
 * Disables FI_SEND or FI_RECV, and unbinds its queue and counters. Nothing more of that side is
 * reported. The other goes on.
 */
void weft_ep_stop_side(struct weft_ep *ep, uint64_t side);
/* Waits only for what the application takes to have been sent, and cancels the rest. */
int weft_ep_shut_down(struct weft_ep *ep);

#endif
