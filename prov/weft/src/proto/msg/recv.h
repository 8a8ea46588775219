/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting receives, including FI_PEEK, FI_CLAIM and FI_MULTI_RECV. core/recv_op.h completes and
 * cancels them.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_RECV_H
#define WEFT_PROTO_MSG_RECV_H

#include "proto/core/recv_op.h"
#include "proto/core/watch.h"

/*
 * Sets *@source to what the receive @op is directed at: NULL for any source, a struct weft_ep_key
 * if @op has WEFT_AUTH_KEY, or else a struct weft_peer. Returns 0 or a negative error.
 */
int weft_recv_source(struct weft_ep *ep, const struct weft_op *op, void **source);
/* Directs the receives that wait for the source @from at @to, and matches what @to has sent. */
void weft_recv_redirect(const struct weft_peer *from, struct weft_peer *to);
/* Returns 0 if receives can be posted to @ep, or else the error for the posting call. */
int weft_recv_check_ep(const struct weft_ep *ep);
/* Posts a receive, or carries out FI_PEEK, FI_CLAIM or FI_DISCARD. Returns 0 or an error. */
ssize_t weft_recv_post(struct weft_ep *ep, const struct weft_op *op);
/* Starts to receive the payload of the RTS that @recv has matched, which may be a tagged atomic. */
void weft_recv_start_rts(struct weft_ep *ep, struct weft_recv *recv,
			 const struct weft_rndv_desc *desc);

/* Sets the fields of a new receive that both the fast path and the general path need. */
WEFT_INLINE void weft_recv_fill_in(struct weft_recv *recv, const struct weft_op *op,
				   const void *source)
{
	recv->posted.tag = op->tag;
	recv->posted.ignore = op->ignore;
	recv->posted.source = source;
	recv->comp.context = op->context;
	recv->comp.flags = op->flags;
	recv->size = op->len;
}

/*
 * Fast path for posting a receive with one buffer while no unexpected message is waiting. Returns
 * false, having done nothing, if the fast path does not apply; the caller then uses
 * weft_recv_post().
 *
 * The checks of weft_recv_check_ep() need not all be repeated here: ep->recvs has a free entry only
 * after weft_recv_post() has accepted a receive on this endpoint.
 */
WEFT_INLINE bool weft_recv_post_simple(struct weft_ep *ep, void *buf, const struct weft_op *op)
{
	struct weft_match *match = weft_ep_match(ep, op->flags & FI_TAGGED);
	const fi_addr_t addr = op->addr | ep->any_source;
	const struct weft_peer *source = NULL;
	struct weft_recv *recv;

	if (weft_unlikely(!ep->fast_recv_ok || !weft_list_empty(&match->arrived) ||
			  (!buf && op->len) ||
			  (op->flags & (FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD |
					FI_TRIGGER | WEFT_AUTH_KEY))))
		return false;
	if (addr != FI_ADDR_UNSPEC) {
		source = weft_peer_table_get(&ep->table, addr);
		if (weft_unlikely(!source || !weft_source_is_watched(source)))
			return false;
	}
	recv = weft_pool_try_get(&ep->recvs);
	if (weft_unlikely(!recv))
		return false;
	weft_recv_fill_in(recv, op, source);
	recv->comp.flags |= op->flags & FI_COMPLETION ? WEFT_OP_SIMPLE : 0;
	recv->iov_count = 1;
	recv->iov[0] = (struct iovec){ buf, op->len };
	weft_match_add_posted(match, &recv->posted);
	return true;
}

#endif
