/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's transmit queue: the sends and RMA operations that have not been fully sent.
 *
 * Order:   operations leave in the order of the calls. An operation with FI_FENCE blocks the queue
 *          until all earlier operations are complete or can no longer be overtaken.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_TXQ_H
#define WEFT_PROTO_CORE_TXQ_H

#include "proto/core/complete.h"
#include "proto/core/peer.h"

/*
 * The queue node of a send or an RMA operation. Once sent, the operation uses it for other lists.
 */
struct weft_txq_entry {
	struct weft_list entry;
	const struct weft_txq_ops *ops; /* set by weft_txq_add(); valid only while queued */
};

/* How much of the oldest operation was sent: nothing, a part, or all of it. */
enum weft_tx_result { WEFT_TX_BLOCKED, WEFT_TX_PARTIAL, WEFT_TX_SENT };

/* What the queue needs from each kind of operation. @node is an entry in the peer's queue. */
struct weft_txq_ops {
	/* Sends as much of the oldest operation as fits, and dequeues it once all has left. */
	enum weft_tx_result (*advance)(struct weft_ep *ep, struct weft_peer *peer,
				       const struct weft_list *node);
	/* Dequeues the operation, and completes it with @error. */
	void (*fail)(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
		     int error);
	/* Whether any part of the operation has left. */
	bool (*started)(const struct weft_list *node);
	const struct weft_comp_info *(*comp_info)(const struct weft_list *node);
	/* Optional. Tells an operation that has not started of its new peer. */
	void (*moved)(const struct weft_list *node, struct weft_peer *peer);
};

/* Sends queued operations until one blocks, up to a limit. Returns whether anything was sent. */
bool weft_txq_flush(struct weft_ep *ep, struct weft_peer *peer);
/* Recomputes peer->txq_empty, peer->fast_msg_chan and peer->fast_rma_chan. */
void weft_txq_update_fast_path(const struct weft_ep *ep, struct weft_peer *peer);
/* Calls weft_txq_update_fast_path() for every peer. */
void weft_txq_update_fast_paths(const struct weft_ep *ep);
/*
 * Arranges for queued operations to be sent later: schedules the peer, or connects to it. The
 * peer's operations may have failed by the time this returns.
 */
void weft_txq_schedule(struct weft_ep *ep, struct weft_peer *peer);
/* Moves the operations of @from, which is not connected, to the end of the queue of @to. */
void weft_txq_move(struct weft_peer *from, struct weft_peer *to);
/* Completes all queued operations with @error. */
void weft_txq_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Cancels the operation with @context if none of it has been sent. Returns whether it did. */
bool weft_txq_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context);

static inline const struct weft_txq_ops *weft_txq_ops_of(const struct weft_list *node)
{
	return weft_container(node, struct weft_txq_entry, entry)->ops;
}

static inline const struct weft_comp_info *weft_txq_comp_info(const struct weft_list *node)
{
	return weft_txq_ops_of(node)->comp_info(node);
}

/* Dequeues one operation, and completes it with @error. */
static inline void weft_txq_fail(struct weft_ep *ep, struct weft_peer *peer,
				 const struct weft_list *node, int error)
{
	weft_txq_ops_of(node)->fail(ep, peer, node, error);
}

static inline void weft_txq_add(struct weft_peer *peer, struct weft_txq_entry *txq,
				const struct weft_txq_ops *ops)
{
	txq->ops = ops;
	weft_list_append(&peer->txq.queue, &txq->entry);
	peer->txq.count++;
}

/* Dequeues an operation without completing it, and leaves its node on no list. */
static inline void weft_txq_remove(struct weft_peer *peer, struct weft_txq_entry *txq)
{
	weft_list_detach(&txq->entry);
	peer->txq.count--;
}

/*
 * Whether another operation may be queued for the peer. A triggered operation cannot be retried, so
 * only WEFT_OPS_MAX limits it.
 */
static inline bool weft_txq_has_room(const struct weft_ep *ep, const struct weft_peer *peer,
				     uint64_t flags)
{
	return ep->tx_count < WEFT_OPS_MAX &&
	       ((flags & WEFT_OP_TRIGGERED) ||
		(peer->txq.count < ep->attr.tx_depth && weft_ep_cq_has_room(ep)));
}

/* Whether FI_FENCE and send-after-RMA ordering allow a send or a tagged atomic to start now. */
static inline bool weft_txq_msg_may_start(const struct weft_ep *ep, const struct weft_peer *peer,
					  uint64_t flags)
{
	if (flags & FI_FENCE)
		return !peer->txq.open_msgs && !weft_peer_has_rma_outstanding(peer);
	return !peer->rma.deferred_count || !ep->attr.send_after_rma;
}

/*
 * Whether FI_FENCE allows an RMA operation to start now. The target executes requests in order, so
 * a fence need not wait for requests that the target finishes on arrival.
 */
static inline bool weft_txq_rma_may_start(const struct weft_peer *peer, uint64_t flags)
{
	return !(flags & FI_FENCE) ||
	       (!peer->txq.open_msgs && !peer->rma.deferred_count && !peer->persist.commit_count);
}

#endif
