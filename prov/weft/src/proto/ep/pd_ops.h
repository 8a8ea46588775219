/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A protection domain: the regions that peers can reach, and the endpoints that they reach them by.
 *
 * Endpoints read regions with nothing held but their own engine, so a change first stops all the
 * engines. A counter that counts for a region joins them all into one, and drives their endpoints.
 *
 * Threads: every call needs the control mutex.
 */
#ifndef WEFT_PROTO_EP_PD_OPS_H
#define WEFT_PROTO_EP_PD_OPS_H

#include "proto/core/pd.h"

/* These two need no mutex. */
void weft_pd_init(struct weft_pd *pd, bool serialized, bool by_address);
void weft_pd_fini(struct weft_pd *pd);

/* Between the two, no endpoint looks at a region. */
void weft_pd_stop(struct weft_pd *pd);
void weft_pd_resume(struct weft_pd *pd);
/* The domain is stopped. When it returns, peers reach the region only by way of its checks. */
void weft_pd_revoke_rkeys(struct weft_pd *pd, const struct weft_region *region);
/* Likewise. If it returns false no peer touches its memory, and otherwise after
 * weft_pd_await_cma(). */
bool weft_pd_abort_accesses(struct weft_pd *pd, const struct weft_region *region);
/* Waits for peers' copies that are still in the kernel. It releases the control mutex meanwhile. */
void weft_pd_await_cma(struct weft_pd *pd);

int weft_pd_add_target(struct weft_pd *pd, struct weft_ep *ep);
/* The endpoint is about to close: no counter drives it any more, and its triggers are dropped. */
void weft_pd_remove_ep(struct weft_pd *pd, struct weft_ep *ep);
/* Lets any target count on @cntr, for as long as that lasts. */
int weft_pd_share_cntr(struct weft_pd *pd, struct weft_cntr *cntr);

#endif
