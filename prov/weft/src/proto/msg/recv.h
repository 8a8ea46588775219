/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receives: posting, cancelling and completing them.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_MSG_RECV_H
#define WEFT_PROTO_MSG_RECV_H

#include "proto/core/recv_op.h"

/*
 * What the receive is directed at: NULL for anybody, a struct weft_ep_key with WEFT_AUTH_KEY, or
 * else a peer.
 */
int weft_recv_source(struct weft_ep *ep, const struct weft_op *op, void **source);
/* Why the endpoint cannot take a receive, or 0. */
int weft_recv_check_ep(const struct weft_ep *ep);
/* Also takes FI_PEEK, FI_CLAIM and FI_DISCARD. */
ssize_t weft_recv_post(struct weft_ep *ep, const struct weft_op *op);

/* Starts to get the payload of the RTS that @recv has matched, which may be a tagged atomic. */
void weft_recv_start_rts(struct weft_ep *ep, struct weft_recv *recv,
			 const struct weft_rndv_desc *desc);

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
 * The common case, with no call: one buffer, and no message waiting. Returns false, having done
 * nothing, for any other. A receive is free for reuse only after weft_recv_post() has accepted one.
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
		if (weft_unlikely(!source || !weft_peer_up(source)))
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
