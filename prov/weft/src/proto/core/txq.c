/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/txq.h"

/* The most operations per flush, so that a fast receiver cannot keep one call running forever. */
#define FLUSH_MAX 256

void weft_txq_update_fast_path(const struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	peer->txq_empty = weft_peer_up(peer) && !peer->txq.count && ep->tx.enabled;
	peer->fast_rma_chan = peer->txq_empty && !peer->rma.rkeys ? chan : NULL;
	peer->fast_msg_chan = peer->txq_empty && ep->tx.has_msg_caps &&
					      weft_txq_msg_may_start(ep, peer, 0) ?
				      chan :
				      NULL;
}

void weft_txq_update_fast_paths(const struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		weft_txq_update_fast_path(ep, weft_container(node, struct weft_peer, entry));
}

bool weft_txq_flush(struct weft_ep *ep, struct weft_peer *peer)
{
	enum weft_tx_result last = WEFT_TX_SENT;
	bool sent = false;

	for (int i = 0; i < FLUSH_MAX && peer->txq.count && last == WEFT_TX_SENT; i++) {
		const struct weft_list *oldest = peer->txq.queue.next;

		last = weft_txq_ops_of(oldest)->advance(ep, peer, oldest);
		sent |= last != WEFT_TX_BLOCKED;
	}
	weft_txq_update_fast_path(ep, peer);
	return sent;
}

void weft_txq_schedule(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_txq_update_fast_path(ep, peer);
	if (weft_peer_up(peer))
		weft_peer_schedule(ep, peer);
	else if (weft_ep_is_connected_kind(ep))
		weft_txq_fail_all(ep, peer, -FI_ENOTCONN);
	else
		weft_peer_connect(ep, peer);
}

void weft_txq_move(struct weft_peer *from, struct weft_peer *to)
{
	weft_list_each(node, &from->txq.queue) {
		if (weft_txq_ops_of(node)->moved)
			weft_txq_ops_of(node)->moved(node, to);
	}
	weft_list_splice(&to->txq.queue, &from->txq.queue);
	to->txq.count += from->txq.count;
	from->txq.count = 0;
}

void weft_txq_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->txq.queue)
		weft_txq_fail(ep, peer, node, error);
}

static bool cancellable(const struct weft_list *node, const void *context)
{
	return weft_txq_comp_info(node)->context == context &&
	       !weft_txq_ops_of(node)->started(node);
}

bool weft_txq_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context)
{
	const struct weft_list *node = weft_list_search(&peer->txq.queue, cancellable, context);

	if (!node)
		return false;
	weft_txq_fail(ep, peer, node, -FI_ECANCELED);
	weft_txq_update_fast_path(ep, peer);
	weft_poller_wake(&ep->group->poller);
	return true;
}
