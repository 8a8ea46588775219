/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/txq.h"

#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"

/* So that a peer that keeps up does not keep one call here for ever. */
#define FLUSH_MAX 256

const struct weft_comp_info *weft_txq_comp_info(const struct weft_list *node)
{
	return weft_txq_is_rma(node) ? &weft_rma_op_of(node)->args.comp : &weft_send_of(node)->comp;
}

void weft_txq_update_fast_path(const struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	peer->clear = weft_peer_up(peer) && !peer->queued_count && ep->tx.enabled;
	peer->brisk = peer->clear && !peer->rkeys ? chan : NULL;
	peer->direct = peer->clear && ep->tx.has_msg_caps && weft_txq_msg_may_start(ep, peer, 0) ?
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

	for (int i = 0; i < FLUSH_MAX && peer->queued_count && last == WEFT_TX_SENT; i++) {
		const struct weft_list *oldest = peer->queued.next;

		if (weft_txq_is_rma(oldest))
			last = weft_rma_op_advance(ep, peer, weft_rma_op_of(oldest));
		else
			last = weft_send_advance(ep, peer, weft_send_of(oldest));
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

void weft_txq_fail(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
		   int error)
{
	if (weft_txq_is_rma(node))
		weft_rma_op_fail_queued(ep, peer, weft_rma_op_of(node), error);
	else
		weft_send_complete(ep, weft_send_of(node), error);
}

void weft_txq_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->queued)
		weft_txq_fail(ep, peer, node, error);
}

static bool cancellable(const struct weft_list *node, const void *context)
{
	if (weft_txq_comp_info(node)->context != context)
		return false;
	return weft_txq_is_rma(node) ? !weft_rma_op_of(node)->started : !weft_send_of(node)->done;
}

bool weft_txq_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context)
{
	const struct weft_list *node = weft_list_search(&peer->queued, cancellable, context);

	if (!node)
		return false;
	weft_txq_fail(ep, peer, node, -FI_ECANCELED);
	weft_txq_update_fast_path(ep, peer);
	weft_transport_wake(&ep->transport);
	return true;
}
