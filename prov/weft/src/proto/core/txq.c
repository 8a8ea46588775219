/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/txq.h"

#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"

/* So that a peer that keeps up does not keep one call here for ever. */
#define FLUSH_MAX 256

const struct weft_ticket *weft_turn_ticket(const struct weft_list *node)
{
	return weft_turn_is_request(node) ? &weft_request_of(node)->rma.ticket :
					    &weft_send_of(node)->ticket;
}

void weft_queue_review(const struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_chan *chan = peer->conn.chan;

	peer->clear = weft_peer_up(peer) && !peer->queued_count && ep->tx.enabled;
	peer->brisk = peer->clear && !peer->leases ? chan : NULL;
	peer->direct = peer->clear && ep->tx.allowed && weft_queue_lets_message_go(ep, peer, 0) ?
			       chan :
			       NULL;
}

void weft_queue_review_all(const struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		weft_queue_review(ep, weft_container(node, struct weft_peer, link));
}

bool weft_queue_flush(struct weft_ep *ep, struct weft_peer *peer)
{
	enum weft_advance last = WEFT_GONE;
	bool sent = false;

	for (int i = 0; i < FLUSH_MAX && peer->queued_count && last == WEFT_GONE; i++) {
		const struct weft_list *oldest = peer->queued.next;

		if (weft_turn_is_request(oldest))
			last = weft_request_advance(ep, peer, weft_request_of(oldest));
		else
			last = weft_send_advance(ep, peer, weft_send_of(oldest));
		sent |= last != WEFT_STUCK;
	}
	weft_queue_review(ep, peer);
	return sent;
}

void weft_queue_wait(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_queue_review(ep, peer);
	if (weft_peer_up(peer))
		weft_peer_keep_busy(ep, peer);
	else if (weft_ep_is_connected_kind(ep))
		weft_queue_fail_all(ep, peer, -FI_ENOTCONN);
	else
		weft_peer_dial(ep, peer);
}

void weft_queue_fail(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
		     int error)
{
	if (weft_turn_is_request(node))
		weft_request_abandon(ep, peer, weft_request_of(node), error);
	else
		weft_send_complete(ep, weft_send_of(node), error);
}

void weft_queue_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	weft_list_each(node, &peer->queued)
		weft_queue_fail(ep, peer, node, error);
}

static bool cancellable(const struct weft_list *node, const void *context)
{
	if (weft_turn_ticket(node)->context != context)
		return false;
	return weft_turn_is_request(node) ? !weft_request_of(node)->started :
					    !weft_send_of(node)->done;
}

bool weft_queue_cancel(struct weft_ep *ep, struct weft_peer *peer, const void *context)
{
	const struct weft_list *node = weft_list_search(&peer->queued, cancellable, context);

	if (!node)
		return false;
	weft_queue_fail(ep, peer, node, -FI_ECANCELED);
	weft_queue_review(ep, peer);
	weft_port_nudge(&ep->port);
	return true;
}
