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

/* A place in the queue. */
struct weft_txq_entry {
	struct weft_list entry;
	bool is_rma; /* or else a send; set as it joins the queue, which a loan never does */
};

/* What came of trying to send the oldest. */
enum weft_tx_result { WEFT_TX_BLOCKED, WEFT_TX_PARTIAL, WEFT_TX_SENT };

/* Sends what is queued, as far as it can. Returns whether anything went. */
bool weft_txq_flush(struct weft_ep *ep, struct weft_peer *peer);
/* Sets peer->clear, peer->brisk and peer->direct to what the state of the peer allows. */
void weft_txq_update_fast_path(const struct weft_ep *ep, struct weft_peer *peer);
void weft_txq_update_fast_paths(const struct weft_ep *ep);
/* The newest could not leave at once. The peer's operations may have failed when it returns. */
void weft_txq_schedule(struct weft_ep *ep, struct weft_peer *peer);
void weft_txq_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);
void weft_txq_fail(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
		   int error);
/* Cancels an operation of which nothing has left. Returns whether there was one. */
bool weft_txq_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context);

/* These two take the link of one that is in the queue. */
static inline bool weft_txq_is_rma(const struct weft_list *node)
{
	return weft_container(node, struct weft_txq_entry, entry)->is_rma;
}

const struct weft_comp_info *weft_txq_comp_info(const struct weft_list *node);

static inline void weft_txq_add(struct weft_peer *peer, struct weft_txq_entry *txq, bool request)
{
	txq->is_rma = request;
	weft_list_append(&peer->queued, &txq->entry);
	peer->queued_count++;
}

/* Leaves the turn on no list. */
static inline void weft_txq_remove(struct weft_peer *peer, struct weft_txq_entry *txq)
{
	weft_list_detach(&txq->entry);
	peer->queued_count--;
}

/* Whether another operation may wait for the peer. One that a trigger set off cannot try again. */
static inline bool weft_txq_has_room(const struct weft_ep *ep, const struct weft_peer *peer,
				     uint64_t flags)
{
	return ep->tx_count < WEFT_OPS_MAX &&
	       ((flags & WEFT_OP_TRIGGERED) ||
		(peer->queued_count < ep->attr.tx_depth && weft_ep_cq_has_room(ep)));
}

/* For what a receive will take. */
static inline bool weft_txq_msg_may_start(const struct weft_ep *ep, const struct weft_peer *peer,
					  uint64_t flags)
{
	if (flags & FI_FENCE)
		return !peer->open_messages && !weft_peer_has_rma_outstanding(peer);
	return !peer->lasting || !ep->attr.send_after_rma;
}

/* The peer carries requests out in order, so a fence need not wait for those that end at once. */
static inline bool weft_txq_rma_may_start(const struct weft_peer *peer, uint64_t flags)
{
	return !(flags & FI_FENCE) || (!peer->open_messages && !peer->lasting && !peer->committing);
}

#endif
