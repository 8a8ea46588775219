/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests as they arrive: carrying the simple ones out on the spot, and making jobs of the rest.
 * The handlers return as those of arrive.h do.
 */
#ifndef WEFT_PROTO_RMA_RX_REQUEST_H
#define WEFT_PROTO_RMA_RX_REQUEST_H

#include "proto/rma/target_op.h"

int weft_serve_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_serve_body(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

WEFT_INLINE void weft_count_seen(struct weft_ep *ep, uint16_t kind)
{
	ep->requests_seen++;
	if (kind & WEFT_PKT_ATOMIC)
		ep->atomics_seen++;
}

/*
 * The common case: a REQUEST that is whole in one packet, with no job ahead of it, for a region
 * that needs no check but its bounds and audience. Returns false, having done nothing, for any
 * other. @kind is best a constant.
 */
WEFT_INLINE bool weft_serve_plain(struct weft_ep *ep, struct weft_peer *peer,
				  const struct weft_pkt *pkt, const uint16_t kind)
{
	const uint64_t how = weft_get_word(pkt->bytes, 0);
	const struct weft_atomic atomic = weft_how_atomic(how);
	const size_t len = weft_how_number(how);
	const uint64_t rights = weft_rights_for(kind, atomic);
	const uint8_t *body = pkt->bytes + WEFT_BRIEF_HEAD;
	const struct weft_key_slot *slot;
	uint8_t *place, *results = NULL;

	if (weft_unlikely(len - 1 >= WEFT_PIO_BODY_MAX || pkt->len > WEFT_PIO_MAX ||
			  pkt->len != WEFT_BRIEF_HEAD + weft_body_len(kind, atomic, len) ||
			  !weft_list_empty(&peer->jobs) || !weft_ep_serves(ep, kind, rights)))
		return false;
	/* A valid operation needs a right, so only an endpoint that serves gets to the keys. */
	if ((kind & WEFT_PKT_ATOMIC) &&
	    weft_unlikely(!weft_atomic_valid(atomic.type, atomic.op, kind & WEFT_PKT_FETCH)))
		return false;
	slot = weft_keys_slot(&ep->pd->keys, weft_get_word(pkt->bytes, 1));
	if (weft_unlikely(!weft_slot_grants(slot, peer->badge, rights)) &&
	    !weft_slot_grants(slot, 0, rights) &&
	    !weft_keys_grant(&ep->pd->keys, slot, weft_peer_visitor(peer), rights))
		return false;
	place = weft_keys_direct(&ep->pd->keys, slot, weft_get_word(pkt->bytes, 2), len);
	if (weft_unlikely(!place))
		return false;
	if ((kind & WEFT_PKT_ATOMIC) && weft_unlikely(!weft_atomic_fits(atomic, place, len)))
		return false;
	if ((kind & WEFT_PKT_FETCH) && weft_unlikely(!(results = weft_reply_reserve(peer, len))))
		return false;

	if (kind & WEFT_PKT_ATOMIC)
		weft_atomic_apply(atomic, place, len,
				  &(struct weft_operands){ body, body + len, results });
	else if (kind & WEFT_PKT_FETCH)
		weft_copy(results, place, len);
	else
		weft_copy_exact(place, body, len);
	if (kind & WEFT_PKT_FETCH)
		weft_reply_commit(peer, results, len);
	else
		peer->served++;

	if (rights & FI_REMOTE_WRITE)
		weft_cntr_count(slot->cntr, false);
	weft_count_served(ep, kind);
	weft_count_seen(ep, kind);
	return true;
}

#endif
