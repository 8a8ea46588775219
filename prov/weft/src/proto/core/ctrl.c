/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/ctrl.h"

bool weft_ctrl_try_commit(struct weft_peer *peer, uint16_t kind, const uint64_t *words,
			  size_t count)
{
	struct weft_chan *chan = peer->conn.chan;
	uint8_t *hdr = weft_chan_reserve(chan, count * WEFT_WORD);

	if (!hdr)
		return false;
	for (size_t i = 0; i < count; i++)
		weft_put_word(hdr, i, words[i]);
	weft_chan_commit(chan, kind, count * WEFT_WORD);
	return true;
}

bool weft_ctrl_try_send(struct weft_peer *peer, uint16_t kind, const uint64_t *words, size_t count)
{
	if (!weft_ctrl_try_commit(peer, kind, words, count))
		return false;
	weft_chan_notify(peer->conn.chan);
	return true;
}

static bool ends_request(uint16_t kind)
{
	return kind == WEFT_PKT_RMA_NAK || kind == WEFT_PKT_COMMIT_DONE;
}

void weft_ctrl_send(struct weft_ep *ep, struct weft_peer *peer, uint16_t kind,
		    const uint64_t *words, size_t count)
{
	struct weft_ctrl_pkt *ctrl;

	if (weft_list_empty(&peer->ctrl.queue) && weft_ctrl_try_send(peer, kind, words, count))
		return;
	/* Only a peer that exceeds its limit of operations, and never reads, can fill the queue. */
	ctrl = peer->ctrl.count < 2 * WEFT_OPS_MAX ? weft_pool_get(&ep->ctrl_pkts) : NULL;
	if (!ctrl) {
		weft_chan_set_error(peer->conn.chan, -FI_ENOMEM);
		return;
	}
	assert(count <= WEFT_COUNT(ctrl->words));
	ctrl->kind = kind;
	ctrl->count = (uint16_t)count;
	memcpy(ctrl->words, words, count * WEFT_WORD);
	weft_list_append(&peer->ctrl.queue, &ctrl->entry);
	peer->ctrl.count++;
	peer->ctrl.nak_count += ends_request(kind);
	weft_peer_schedule(ep, peer);
}

void weft_ctrl_send_fin(struct weft_ep *ep, struct weft_peer *peer, uint64_t id,
			unsigned int status)
{
	const uint64_t words[] = { id, status };

	ep->naks_sent += weft_is_nak(status);
	weft_ctrl_send(ep, peer, WEFT_PKT_FIN, words, WEFT_COUNT(words));
}

bool weft_ctrl_flush(struct weft_ep *ep, struct weft_peer *peer)
{
	bool sent = false;

	weft_list_each(node, &peer->ctrl.queue) {
		struct weft_ctrl_pkt *ctrl = weft_container(node, struct weft_ctrl_pkt, entry);

		if (!weft_ctrl_try_send(peer, ctrl->kind, ctrl->words, ctrl->count))
			break;
		peer->ctrl.nak_count -= ends_request(ctrl->kind);
		weft_list_remove(node);
		weft_pool_put(&ep->ctrl_pkts, ctrl);
		peer->ctrl.count--;
		sent = true;
	}
	return sent;
}

void weft_ctrl_drop(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->ctrl.queue)
		weft_pool_put(&ep->ctrl_pkts, weft_container(node, struct weft_ctrl_pkt, entry));
	weft_list_init(&peer->ctrl.queue);
	peer->ctrl.count = 0;
	peer->ctrl.nak_count = 0;
}
