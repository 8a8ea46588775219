/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Native operations: writes, flushes and atomic writes that the two RDMA adapters carry out without
 * the target's CPU, and the cache of rkeys that they need.
 *
 * When a flush or an atomic write passes the access check, the target exports an rkey for the
 * region to that peer, provided that an adapter can make every check that the region needs and no
 * access has to be counted or reported. The initiator then posts natively what it can. A native
 * operation is durable before it completes, like any write to such a region, so the target tracks
 * nothing.
 *
 * Order:   native operations and ordinary requests to a peer are never in flight together. Nor does
 *          a native operation follow a message until an ordinary request has shown that the target
 *          has read the message.
 * Errors:  when a native operation fails, the initiator has the target deregister all exported
 *          rkeys, so that no delayed write can land later. All native operations in flight then
 *          fail, since they may have been carried out. Only if the target's adapter denied the
 *          oldest, and so carried out none, are they sent again as ordinary requests.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_RKEY_CACHE_H
#define WEFT_PROTO_RMA_RKEY_CACHE_H

#include "proto/rma/rma_op.h"

/* Target: sends the peer an rkey for @region, if the region qualifies and a slot is free. */

void weft_rkey_export(struct weft_ep *ep, struct weft_peer *peer, const struct weft_region *region);
/*
 * Target: revokes the exported rkeys of @region, or all if it is NULL. They are invalid on return.
 */
void weft_rkeys_revoke(const struct weft_group *group, const struct weft_region *region);
/* Target: handles RKEY_RELEASE by deregistering the peer's rkeys. Returns 0 or -EPROTO. */
int weft_rkey_on_release(struct weft_ep *ep, struct weft_peer *peer);

/* Initiator: handles an RKEY packet, which fills or clears a slot. Returns 0 or -EPROTO. */

int weft_rkey_on_update(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Initiator: handles RKEY_RELEASED; fails or requeues native operations. Returns 0 or -EPROTO. */
int weft_rkey_on_released(struct weft_ep *ep, struct weft_peer *peer);

enum weft_native_post { WEFT_NATIVE_POSTED, WEFT_NATIVE_WAIT, WEFT_NATIVE_DECLINED };

/*
 * Initiator: tries to post the oldest queued operation natively. POSTED: it has left the queue.
 * WAIT: it must wait for earlier native operations. DECLINED: it must go as an ordinary request.
 * Needs peer->rma.rkeys.
 */
enum weft_native_post weft_native_post(struct weft_ep *ep, struct weft_peer *peer,
				       struct weft_rma_op *op);
/*
 * Completes the native operations that have ended, and returns whether any had. Needs
 * peer->rma.rkeys.
 */
bool weft_native_progress(struct weft_ep *ep, struct weft_peer *peer);
/* Whether native operations to the peer are in flight. Needs peer->rma.rkeys. */
bool weft_native_busy(const struct weft_peer *peer);

/* Frees peer->rma.rkeys, and fails its native operations with @error. The channel is closed. */
void weft_rkey_cache_close(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
