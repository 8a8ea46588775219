/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes, flushes and atomic writes that the two adapters carry out between themselves.
 *
 * A target that has admitted a flush or an atomic write leases the region to that peer, if an
 * adapter can make every check that the region needs and nothing there has to hear of an access.
 * The initiator then places what it can. Each placing persists before it completes, as any write to
 * such a region does, so the target has nothing to keep track of.
 *
 * Order:   a peer never has both placings and ordinary requests under way. Nor does a placing
 *          follow a message, until an ordinary request has shown that the target has read that.
 * Errors:  when a placing fails, the initiator has the target deregister its leases, so that no
 *          delayed write can land later. All that were under way then fail, since they may have
 *          been carried out. Only if the target's adapter denied the oldest, and so carried out
 *          none, do they go again as ordinary requests.
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_RMA_RKEY_CACHE_H
#define WEFT_PROTO_RMA_RKEY_CACHE_H

#include "proto/rma/rma_op.h"

/* The target's side. */

void weft_rkey_export(struct weft_ep *ep, struct weft_peer *peer, const struct weft_region *region);
/* When it returns, no adapter touches the region for a lease. NULL stands for all. */
void weft_rkeys_revoke(struct weft_ep *ep, const struct weft_region *region);
int weft_rkey_on_release(struct weft_ep *ep, struct weft_peer *peer);

/* The initiator's side. All but the first two need peer->leases. */

int weft_rkey_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rkey_on_released(struct weft_ep *ep, struct weft_peer *peer);

enum weft_native_post { WEFT_NATIVE_POSTED, WEFT_NATIVE_WAIT, WEFT_NATIVE_DECLINED };

/* For the oldest in the queue, whose turn it is. If a lease is used, it has left the queue. */
enum weft_native_post weft_native_post(struct weft_ep *ep, struct weft_peer *peer,
				       struct weft_rma_op *op);
/* Completes the placings that have ended. Returns whether there were any. */
bool weft_native_progress(struct weft_ep *ep, struct weft_peer *peer);
bool weft_native_busy(const struct weft_peer *peer);

/* For both. The channel has been closed. */
void weft_rkey_cache_close(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
