/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Requests as they arrive: carrying the simple ones out on the spot, and making jobs of the rest.
 * The handlers return as those of arrive.h do.
 */
#ifndef WEFT_PROTO_RMA_RX_REQUEST_H
#define WEFT_PROTO_RMA_RX_REQUEST_H

#include "proto/rma/target_op.h"

int weft_rma_on_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
int weft_rma_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

WEFT_INLINE void weft_count_request(struct weft_ep *ep, uint16_t kind)
{
	ep->rma_requests++;
	if (kind & WEFT_PKT_ATOMIC)
		ep->atomic_requests++;
}

/*
 * The common case: a REQUEST that is whole in one packet, with no job ahead of it, for a region
 * that needs no check but its bounds and audience. Returns false, having done nothing, for any
 * other. @kind is best a constant.
 */
WEFT_INLINE bool weft_rma_on_request_fast(struct weft_ep *ep, struct weft_peer *peer,
					  const struct weft_pkt *pkt, const uint16_t kind)
{
	const uint64_t op_word = weft_get_word(pkt->bytes, 0);
	const struct weft_atomic atomic = weft_op_word_atomic(op_word);
	const size_t len = weft_op_word_value(op_word);
	const uint64_t rights = weft_rights_for(kind, atomic);
	const uint8_t *body = pkt->bytes + WEFT_RMA_SHORT_HDR;
	const struct weft_key_slot *slot;
	uint8_t *place, *results = NULL;

	if (weft_unlikely(len - 1 >= WEFT_PIO_BODY_MAX || pkt->len > WEFT_PIO_MAX ||
			  pkt->len != WEFT_RMA_SHORT_HDR + weft_body_len(kind, atomic, len) ||
			  !weft_list_empty(&peer->rma.target_ops) ||
			  !weft_ep_is_target_for(ep, kind, rights)))
		return false;
	/* A valid operation needs a right, so only an endpoint that serves gets to the keys. */
	if ((kind & WEFT_PKT_ATOMIC) &&
	    weft_unlikely(!weft_atomic_valid(atomic.type, atomic.op, kind & WEFT_PKT_FETCH)))
		return false;
	slot = weft_key_table_slot(&ep->pd->keys, weft_get_word(pkt->bytes, 1));
	if (weft_unlikely(!weft_key_slot_allows(slot, peer->key_id, rights)) &&
	    !weft_key_slot_allows(slot, 0, rights) &&
	    !weft_key_table_acl_allows(&ep->pd->keys, slot, weft_peer_initiator(peer), rights))
		return false;
	place = weft_key_table_translate(&ep->pd->keys, slot, weft_get_word(pkt->bytes, 2), len);
	if (weft_unlikely(!place))
		return false;
	if ((kind & WEFT_PKT_ATOMIC) && weft_unlikely(!weft_atomic_is_aligned(atomic, place, len)))
		return false;
	if ((kind & WEFT_PKT_FETCH) && weft_unlikely(!(results = weft_response_reserve(peer, len))))
		return false;

	if (kind & WEFT_PKT_ATOMIC)
		weft_atomic_apply(atomic, place, len,
				  &(struct weft_operands){ body, body + len, results });
	else if (kind & WEFT_PKT_FETCH)
		weft_copy(results, place, len);
	else
		weft_copy_exact(place, body, len);
	if (kind & WEFT_PKT_FETCH)
		weft_response_commit(peer, results, len);
	else
		peer->rma.acks_to_send++;

	if (rights & FI_REMOTE_WRITE)
		weft_cntr_count(slot->cntr, false);
	weft_count_remote_access(ep, kind);
	weft_count_request(ep, kind);
	return true;
}

#endif
