/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Operations on a protection domain (core/pd.h) that involve all of its target endpoints.
 *
 * An endpoint reads memory regions under its own engine lock only, so changing a region first locks
 * the engines of all targets. A counter that is bound to a region merges those engines into one,
 * and progresses their endpoints.
 *
 * Threads: the caller holds the control mutex, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_EP_PD_OPS_H
#define WEFT_PROTO_EP_PD_OPS_H

#include "proto/core/ep.h"

/*
 * Initializes a domain; needs no mutex. With @serialized, the application never makes two data
 * calls at once. With @by_address, peers access regions by virtual address rather than by offset.
 */
void weft_pd_init(struct weft_pd *pd, bool serialized, bool by_address);
/* Frees the engines and the key table of a domain that has no objects left. Needs no mutex. */
void weft_pd_fini(struct weft_pd *pd);

/* Locks the engines of all targets, so that no endpoint reads a region until weft_pd_resume(). */
void weft_pd_stop(struct weft_pd *pd);
/* Unlocks the engines that weft_pd_stop() locked. */
void weft_pd_resume(struct weft_pd *pd);
/*
 * Revokes the rkeys exported for @region, so that every later access passes the software access
 * check. The domain must be stopped.
 */
void weft_pd_revoke_rkeys(struct weft_pd *pd, const struct weft_region *region);
/*
 * Revokes the rkeys of @region, and aborts peers' operations on it. The domain must be stopped.
 * Returns true if a peer may still access the memory until weft_pd_await_cma() has returned.
 */
bool weft_pd_abort_accesses(struct weft_pd *pd, const struct weft_region *region);
/*
 * Waits for peers' CMA copies that are still in the kernel. Releases the control mutex meanwhile.
 */
void weft_pd_await_cma(struct weft_pd *pd);

/* Adds @ep to the domain's targets, and attaches the shared counters. Returns 0 or an error. */
int weft_pd_add_target(struct weft_pd *pd, struct weft_ep *ep);
/*
 * Lets all present and future targets update @cntr, for the counter's lifetime. Returns 0 or an
 * error.
 */
int weft_pd_share_cntr(struct weft_pd *pd, struct weft_cntr *cntr);

#endif
