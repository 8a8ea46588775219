/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receives: posting, cancelling and completing them.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_MSG_RECV_H
#define WEFT_PROTO_MSG_RECV_H

#include "base/iov.h"
#include "proto/core/complete.h"
#include "proto/core/peer.h"

struct weft_rndv_xfer;

/* What is known of a message before its payload. */
struct weft_envelope {
	struct weft_peer *peer;
	uint64_t tag;
	uint64_t data;
	size_t len;
	uint16_t kind;
};

struct weft_rndv_copy {
	weft_coop_id_t coop;
	struct weft_rdma_handle *rdma_read; /* by an adapter, for which all is one piece */
	uint32_t pieces;
	uint32_t claimed_front; /* from the front */
	uint32_t reported_back; /* from the back, and reported written */
	uint32_t copied_front; /* pieces at each end that have been copied */
	uint32_t copied_back;
	bool failed;
	bool partly_written; /* the failure may have left other bytes written too */
};

/* A buffer posted with FI_MULTI_RECV. Each message gets a receive of its own, cut from it. */
struct weft_multi_recv {
	size_t used;
	size_t min_left;
	size_t messages;
	size_t pending_recvs; /* that have not completed */
	bool retired; /* it takes no more messages */
	int error;
};

struct weft_recv {
	/* Once it is matched, order links it into the peer's transfers. */
	_Alignas(WEFT_CACHE_LINE) struct weft_posted posted;
	struct weft_comp_info comp;
	size_t size;
	size_t iov_count;
	struct iovec iov[WEFT_IOV_MAX];

	/* Set when it is matched. */
	struct weft_envelope msg;
	size_t done;
	struct weft_recv *multi_buf; /* the FI_MULTI_RECV buffer that this is a part of */
	struct weft_rndv_xfer *xfer; /* which it serves, if the application did not post it */
	struct weft_rndv_desc desc;
	union {
		struct weft_rndv_copy copy;
		struct weft_multi_recv multi;
	};
};

/*
 * What the receive is directed at: NULL for anybody, a struct weft_ep_key with WEFT_AUTH_KEY, or
 * else a peer.
 */
int weft_recv_source(struct weft_ep *ep, const struct weft_op *op, void **source);
/* Why the endpoint cannot take a receive, or 0. */
int weft_recv_check_ep(const struct weft_ep *ep);
/* Also takes FI_PEEK, FI_CLAIM and FI_DISCARD. */
ssize_t weft_recv_post(struct weft_ep *ep, const struct weft_op *op);

/* Each fails receives that no message has taken yet. The first returns whether there was one. */
bool weft_recv_cancel(struct weft_ep *ep, const void *context);
void weft_recv_fail_directed(struct weft_ep *ep, const struct weft_peer *peer, int error);
/* Leaves those of another home. */
void weft_recv_cancel_all(struct weft_ep *ep);

/*
 * Gives a posted receive to a message. Returns the receive to fill, which is another if the posted
 * one takes many messages; or NULL, having changed nothing, if memory is short.
 */
struct weft_recv *weft_recv_take(struct weft_ep *ep, struct weft_recv *posted,
				 const struct weft_envelope *msg);
/* Reports a matched receive, and frees it. @ep is its message's. */
void weft_recv_complete(struct weft_ep *ep, struct weft_recv *recv, int error);
/* Reports the failure of a receive that no message has taken. */
void weft_recv_complete_unmatched(struct weft_ep *ep, const struct weft_comp_info *comp,
				  uint64_t tag, int error);

/* The next bytes of its message. Those past its size are dropped. */
static inline void weft_recv_copy_in(struct weft_recv *recv, struct weft_body body)
{
	weft_iov_scatter(recv->iov, recv->iov_count, recv->done, body.bytes, body.len);
	recv->done += body.len;
}

WEFT_INLINE uint64_t weft_recv_flags(uint16_t kind)
{
	return FI_RECV | (kind & WEFT_PKT_TAGGED ? FI_TAGGED : FI_MSG) |
	       (kind & WEFT_PKT_CQ_DATA ? FI_REMOTE_CQ_DATA : 0) |
	       (kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : 0) |
	       ((kind & WEFT_PKT_TYPE) == WEFT_PKT_FROM_MCAST ? FI_MULTICAST : 0);
}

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
