/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/undelivered.h"

#include "base/log.h"
#include "proto/core/ctrl.h"
#include "proto/ep_types/socket.h"
#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"

#define BROKEN "messages to %s that had completed or were injected may be lost: %s\n"

static bool turn_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_turn_ticket(node)->flags);
}

static bool send_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_send_of(node)->ticket.flags);
}

static bool request_is_inject(const struct weft_list *node, const void *unused)
{
	return weft_is_inject(weft_request_of(node)->rma.ticket.flags);
}

bool weft_peer_has_injects(const struct weft_peer *peer)
{
	return weft_list_search(&peer->queued, turn_is_inject, NULL) ||
	       weft_list_search(&peer->offered, send_is_inject, NULL) ||
	       weft_list_search(&peer->streaming, send_is_inject, NULL) ||
	       weft_list_search(&peer->unacked, send_is_inject, NULL) ||
	       weft_list_search(&peer->asked, request_is_inject, NULL) ||
	       weft_list_search(&peer->awaited, request_is_inject, NULL);
}

bool weft_peer_lacks_promised(const struct weft_peer *peer)
{
	if (peer->ep->attr.kind == WEFT_EP_DGRAM)
		return false;
	return (weft_peer_up(peer) &&
		(weft_chan_in_doubt(peer->conn.chan) || weft_socket_has_unsent(peer->ep))) ||
	       weft_peer_has_injects(peer);
}

void weft_promise_announce_close(struct weft_ep *ep, struct weft_peer *peer)
{
	bool due = false;

	weft_list_each(node, &peer->offered) {
		struct weft_send *send = weft_send_of(node);

		due |= weft_is_inject(send->ticket.flags) && !send->announced;
		send->announced = true;
	}
	if (due)
		weft_note_send(ep, peer, WEFT_PKT_CLOSING, &(uint64_t){ 0 }, 0);
}

void weft_promise_log_broken(struct weft_ep *ep, const struct weft_peer *peer, const char *why)
{
	char text[WEFT_ADDR_MAX];

	weft_addr_text(&peer->conn.addr, text);
	if (ep->complained)
		weft_warn(EP_CTRL, BROKEN, text, why);
	else
		weft_complain(BROKEN, text, why);
	ep->complained = true;
}
