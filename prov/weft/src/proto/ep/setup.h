/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creating, binding and enabling an endpoint.
 *
 * Threads: the caller holds the domain's control mutex. Each call locks the engine itself.
 */
#ifndef WEFT_PROTO_EP_SETUP_H
#define WEFT_PROTO_EP_SETUP_H

#include "proto/core/ep.h"

/* Initializes @ep, and opens its transport unless it is an SRX. Returns 0 or a negative error. */
int weft_ep_init(struct weft_ep *ep, struct weft_pd *pd, const struct weft_host *host,
		 const struct weft_ep_attr *attr);

/*
 * Frees the resources of @ep after weft_eps_stop(). No application buffer is accessed afterwards.
 */
void weft_ep_fini(struct weft_ep *ep);

/* Binds @cq to @sides: FI_SEND, FI_RECV or both. Returns 0 or a negative error. */
int weft_ep_bind_cq(struct weft_ep *ep, struct weft_cq *cq, uint64_t sides, bool selective);

/* Binds @cntr to each role whose WEFT_CNTR_FLAG() is in @flags. Returns 0 or a negative error. */
int weft_ep_bind_cntr(struct weft_ep *ep, struct weft_cntr *cntr, uint64_t flags);

/* Binds @ep, which must not be running yet, to the shared receive context @rx_owner. */
void weft_ep_bind_srx(struct weft_ep *ep, struct weft_ep *rx_owner);

/*
 * Starts the endpoint unless it is running, and enables @sides: FI_SEND, FI_RECV, both or neither.
 * Returns 0 or a negative error. Starting releases the control mutex for a while, so call
 * weft_ep_await_start() first.
 */
int weft_ep_enable(struct weft_ep *ep, uint64_t sides);

/* Waits, with the control mutex released, while another thread is starting the endpoint. */
void weft_ep_await_start(const struct weft_ep *ep);

/* Unmaps the addresses @addrs, which have been removed from the address vector. */
void weft_ep_av_removed(struct weft_ep *ep, const fi_addr_t *addrs, size_t count);

/* Refreshes the endpoint's cached user id for the address vector entry @index. */
void weft_ep_update_user_id(struct weft_ep *ep, fi_addr_t index);

/* Detaches a shared receive context from the address vector that it adopted from its endpoints. */
void weft_ep_unbind_av(struct weft_ep *ep);

#endif
