/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/ctrl.h"

bool weft_note_try(struct weft_peer *peer, uint16_t kind, const uint64_t *words, size_t count)
{
	struct weft_chan *chan = peer->conn.chan;
	uint8_t *head = weft_chan_reserve(chan, count * WEFT_WORD);

	if (!head)
		return false;
	for (size_t i = 0; i < count; i++)
		weft_put_word(head, i, words[i]);
	weft_chan_commit(chan, kind, count * WEFT_WORD);
	weft_chan_notify(chan);
	return true;
}

static bool ends_request(uint16_t kind)
{
	return kind == WEFT_PKT_REFUSAL || kind == WEFT_PKT_SYNCED;
}

void weft_note_send(struct weft_ep *ep, struct weft_peer *peer, uint16_t kind,
		    const uint64_t *words, size_t count)
{
	struct weft_note *note;

	if (weft_list_empty(&peer->notes) && weft_note_try(peer, kind, words, count))
		return;
	/* Only a peer that asks for more than it may, and never reads, gets this far behind. */
	note = peer->note_count < 2 * WEFT_OPS_MAX ? weft_pool_get(&ep->notes) : NULL;
	if (!note) {
		weft_chan_break(peer->conn.chan, -FI_ENOMEM);
		return;
	}
	assert(count <= WEFT_COUNT(note->words));
	note->kind = kind;
	note->count = (uint16_t)count;
	memcpy(note->words, words, count * WEFT_WORD);
	weft_list_append(&peer->notes, &note->link);
	peer->note_count++;
	peer->refusals += ends_request(kind);
	weft_peer_keep_busy(ep, peer);
}

void weft_note_done(struct weft_ep *ep, struct weft_peer *peer, uint64_t id, unsigned int outcome)
{
	const uint64_t words[] = { id, outcome };

	ep->refusals_sent += weft_is_refusal(outcome);
	weft_note_send(ep, peer, WEFT_PKT_DONE, words, WEFT_COUNT(words));
}

static bool try_status(struct weft_peer *peer)
{
	const uint64_t words[] = { peer->owed, peer->acks, peer->withheld >= WEFT_CREDIT_SCARCE };

	if (!weft_note_try(peer, WEFT_PKT_STATUS, words, WEFT_COUNT(words)))
		return false;
	peer->owed = 0;
	peer->acks = 0;
	peer->news = false;
	return true;
}

void weft_status_send(struct weft_ep *ep, struct weft_peer *peer)
{
	if (!try_status(peer))
		weft_peer_keep_busy(ep, peer);
}

bool weft_notes_flush(struct weft_ep *ep, struct weft_peer *peer)
{
	bool sent = weft_status_due(peer) && try_status(peer);

	weft_list_each(node, &peer->notes) {
		struct weft_note *note = weft_container(node, struct weft_note, link);

		if (!weft_note_try(peer, note->kind, note->words, note->count))
			break;
		peer->refusals -= ends_request(note->kind);
		weft_list_remove(node);
		weft_pool_put(&ep->notes, note);
		peer->note_count--;
		sent = true;
	}
	return sent;
}

void weft_notes_drop(struct weft_ep *ep, struct weft_peer *peer)
{
	weft_list_each(node, &peer->notes)
		weft_pool_put(&ep->notes, weft_container(node, struct weft_note, link));
	weft_list_init(&peer->notes);
	peer->note_count = 0;
	peer->refusals = 0;
	peer->owed = 0;
	peer->acks = 0;
	peer->news = false;
}
