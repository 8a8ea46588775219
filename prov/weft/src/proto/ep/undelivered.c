/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/undelivered.h"

#include "base/log.h"
#include "proto/core/ctrl.h"
#include "proto/core/send_op.h"
#include "proto/ep_types/socket.h"
#include "proto/rma/rma_op.h"

#define LOSS_FORMAT "messages to %s that had completed or were injected may be lost: %s\n"

static bool queued_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_txq_comp_info(node)->flags);
}

static bool send_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_send_of(node)->comp.flags);
}

static bool rma_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_rma_op_of(node)->args.comp.flags);
}

static bool commit_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(
		weft_container(node, struct weft_rma_op, commit.entry)->args.comp.flags);
}

bool weft_peer_has_injects(const struct weft_peer *peer)
{
	return weft_list_search(&peer->txq.queue, queued_is_inject, NULL) ||
	       weft_list_search(&peer->rndv.rts_sent, send_is_inject, NULL) ||
	       weft_list_search(&peer->rndv.sar, send_is_inject, NULL) ||
	       weft_list_search(&peer->eager.unacked, send_is_inject, NULL) ||
	       weft_list_search(&peer->rma.outstanding, rma_is_inject, NULL) ||
	       weft_list_search(&peer->persist.tx_commits, commit_is_inject, NULL);
}

bool weft_peer_has_undelivered(const struct weft_peer *peer)
{
	if (peer->ep->attr.kind == WEFT_EP_DGRAM)
		return false;
	return (weft_peer_up(peer) && (weft_chan_completed_unacked(peer->conn.chan) ||
				       weft_socket_has_unsent(peer->ep))) ||
	       weft_peer_has_injects(peer);
}

void weft_peer_send_closing(struct weft_ep *ep, struct weft_peer *peer)
{
	bool due = false;

	weft_list_each(node, &peer->rndv.rts_sent) {
		struct weft_send *send = weft_send_of(node);

		due |= weft_is_inject(send->comp.flags) && !send->closing_sent;
		send->closing_sent = true;
	}
	if (due)
		weft_ctrl_send(ep, peer, WEFT_PKT_CLOSING, &(uint64_t){ 0 }, 0);
}

void weft_peer_log_undelivered(struct weft_ep *ep, const struct weft_peer *peer, const char *why)
{
	char text[WEFT_ADDR_MAX];

	weft_addr_text(&peer->conn.addr, text);
	if (ep->loss_logged)
		weft_warn(EP_CTRL, LOSS_FORMAT, text, why);
	else
		weft_warn_always(LOSS_FORMAT, text, why);
	ep->loss_logged = true;
}
