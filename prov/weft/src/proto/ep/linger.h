/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing an endpoint, one side of it, or its connection, after lingering for unfinished
 * operations.
 *
 * Sends that completed or were injected (undelivered.h) are waited for as long as the peer consumes
 * something at least once per FI_WEFT_TIMEOUT_MS. Other operations get 2 s. FI_WEFT_LINGER_MS, if
 * set, replaces both limits. Afterwards neither weft nor a peer accesses the operations' buffers.
 *
 * Threads: the caller holds no lock, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_EP_LINGER_H
#define WEFT_PROTO_EP_LINGER_H

#include "proto/core/ep.h"

/*
 * Lingers for up to WEFT_CONTEXTS_MAX endpoints together, and then disconnects them. Their
 * triggers are dropped. The endpoints' unfinished operations get no completions.
 */
void weft_eps_stop(struct weft_ep *const *eps, size_t count);
/*
 * Runs one step of lingering during exit(), and arms the group. Returns whether the wait is
 * over. The caller holds the engine lock.
 */
bool weft_group_exit_step(struct weft_group *group);
/*
 * Ends the connections after the last weft_group_exit_step(). Peers see this as the death of the
 * process. The caller holds the engine lock.
 */
void weft_group_exit(const struct weft_group *group);
/*
 * Disables @side, FI_SEND or FI_RECV, and unbinds its CQ and counters. That side's unfinished
 * operations get no completions. The other side keeps working.
 */
void weft_ep_stop_side(struct weft_ep *ep, uint64_t side);
/*
 * Implements fi_shutdown(): waits only for sends that the application regards as sent, cancels the
 * other operations, and disconnects. Returns 0 or a negative error.
 */
int weft_ep_shut_down(struct weft_ep *ep);

#endif
