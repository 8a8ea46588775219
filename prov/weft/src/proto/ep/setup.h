/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creating, binding and enabling an endpoint.
 *
 * Threads: the caller holds the domain's control mutex. Each call locks the engine itself.
 */
#ifndef WEFT_PROTO_EP_SETUP_H
#define WEFT_PROTO_EP_SETUP_H

#include "proto/core/ep.h"

int weft_ep_init(struct weft_ep *ep, struct weft_pd *pd, const struct weft_host *host,
		 const struct weft_ep_attr *attr);

/* Follows weft_eps_stop(). When it returns, nobody touches the application's buffers. */
void weft_ep_fini(struct weft_ep *ep);

/* @sides has FI_SEND, FI_RECV or both. */
int weft_ep_bind_cq(struct weft_ep *ep, struct weft_cq *cq, uint64_t sides, bool selective);

/* @flags has WEFT_CNTR_FLAG() of each role. */
int weft_ep_bind_cntr(struct weft_ep *ep, struct weft_cntr *cntr, uint64_t flags);

/* It comes before the endpoint runs. */
void weft_ep_bind_srx(struct weft_ep *ep, struct weft_ep *rx_owner);

/*
 * Has it run, if it does not yet. @sides has FI_SEND, FI_RECV, both or neither. It releases the
 * control mutex for a while, so a caller first waits for any other with weft_ep_await_start().
 */
int weft_ep_enable(struct weft_ep *ep, uint64_t sides);

void weft_ep_await_start(const struct weft_ep *ep);

/* The entries have been removed from the address vector. */
void weft_ep_av_removed(struct weft_ep *ep, const fi_addr_t *addrs, size_t count);

/* The entry has a new user id. */
void weft_ep_update_user_id(struct weft_ep *ep, fi_addr_t index);

/* A home gives up the address vector of the endpoints that it has had. */
void weft_ep_unbind_av(struct weft_ep *ep);

#endif
