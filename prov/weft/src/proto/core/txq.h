/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sends and requests that wait to leave for a peer.
 *
 * Order:   they leave in the order of the calls. One with FI_FENCE waits, and so holds the rest,
 *          until those that left before it are complete or can no longer be overtaken.
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_TXQ_H
#define WEFT_PROTO_CORE_TXQ_H

#include "proto/core/complete.h"
#include "proto/core/peer.h"

/* The queue node of a send or an RMA operation. Later it links the operation into other lists. */
struct weft_txq_entry {
	struct weft_list entry;
	const struct weft_txq_ops *ops; /* set by weft_txq_add(); valid only while queued */
};

/* What came of trying to send the oldest. */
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
};

/* Sends what is queued, as far as it can. Returns whether anything went. */
bool weft_txq_flush(struct weft_ep *ep, struct weft_peer *peer);
/* Sets peer->clear, peer->brisk and peer->direct to what the state of the peer allows. */
void weft_txq_update_fast_path(const struct weft_ep *ep, struct weft_peer *peer);
void weft_txq_update_fast_paths(const struct weft_ep *ep);
/* The newest could not leave at once. The peer's operations may have failed when it returns. */
void weft_txq_schedule(struct weft_ep *ep, struct weft_peer *peer);
void weft_txq_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
/* Cancels an operation of which nothing has left. Returns whether there was one. */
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

/* Leaves the turn on no list. */
static inline void weft_txq_remove(struct weft_peer *peer, struct weft_txq_entry *txq)
{
	weft_list_detach(&txq->entry);
	peer->txq.count--;
}

/* Whether another operation may wait for the peer. One that a trigger set off cannot try again. */
static inline bool weft_txq_has_room(const struct weft_ep *ep, const struct weft_peer *peer,
				     uint64_t flags)
{
	return ep->tx_count < WEFT_OPS_MAX &&
	       ((flags & WEFT_OP_TRIGGERED) ||
		(peer->txq.count < ep->attr.tx_depth && weft_ep_cq_has_room(ep)));
}

/* For what a receive will take. */
static inline bool weft_txq_msg_may_start(const struct weft_ep *ep, const struct weft_peer *peer,
					  uint64_t flags)
{
	if (flags & FI_FENCE)
		return !peer->txq.open_msgs && !weft_peer_has_rma_outstanding(peer);
	return !peer->rma.deferred_count || !ep->attr.send_after_rma;
}

/* The peer carries requests out in order, so a fence need not wait for those that end at once. */
static inline bool weft_txq_rma_may_start(const struct weft_peer *peer, uint64_t flags)
{
	return !(flags & FI_FENCE) ||
	       (!peer->txq.open_msgs && !peer->rma.deferred_count && !peer->persist.commit_count);
}

#endif
