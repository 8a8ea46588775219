/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Arriving RMA and atomic requests. A simple one is carried out at once; any other becomes a struct
 * weft_target_op.
 *
 * Errors:  a handler returns 0, or -EPROTO for a malformed packet. After any other error the packet
 *          stays in the channel, and is handled again later.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_RX_REQUEST_H
#define WEFT_PROTO_RMA_RX_REQUEST_H

#include "proto/rma/target_op.h"

/* Handles an RMA_REQ or PERSIST_REQ packet. */
int weft_rma_on_request(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);
/* Returns where the body of the peer's next RMA_DATA packet goes, or a length of 0. */
struct iovec weft_rma_data_dest(const struct weft_peer *peer);
/* Handles an RMA_DATA packet, which continues the body of the latest request. */
int weft_rma_on_data(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/* Counts an arriving request in the endpoint's statistics. */
WEFT_INLINE void weft_count_request(struct weft_ep *ep, uint16_t kind)
{
	ep->rma_requests++;
	ep->group->rma_requests++;
	if (kind & WEFT_PKT_ATOMIC)
		ep->atomic_requests++;
}

/*
 * Fast path for a single-packet RMA_REQ with no earlier operation pending, to a region that needs
 * only its rights, bounds and ACL checked. Returns false, having done nothing, if the fast path
 * does not apply. A compile-time constant for @kind gives the best code.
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
	uint8_t *target, *results = NULL;

	if (weft_unlikely(len - 1 >= WEFT_PIO_BODY_MAX || pkt->len > WEFT_PIO_MAX ||
			  pkt->len != WEFT_RMA_SHORT_HDR + weft_body_len(kind, atomic, len) ||
			  !weft_list_empty(&peer->rma.target_ops) ||
			  !weft_ep_is_target_for(ep, kind, rights)))
		return false;
	/*
	 * Every valid atomic needs an access right. So after this check and the one above, only an
	 * endpoint that is an RMA target reads the key table.
	 */
	if ((kind & WEFT_PKT_ATOMIC) &&
	    weft_unlikely(!weft_atomic_valid(atomic.type, atomic.op, kind & WEFT_PKT_FETCH)))
		return false;
	slot = weft_key_table_slot(&ep->pd->keys, weft_get_word(pkt->bytes, 1));
	if (weft_unlikely(!weft_key_slot_allows(slot, peer->key_id, rights)) &&
	    !weft_key_slot_allows(slot, 0, rights) &&
	    !weft_key_table_acl_allows(&ep->pd->keys, slot, weft_peer_initiator(peer), rights))
		return false;
	target = weft_key_table_translate(&ep->pd->keys, slot, weft_get_word(pkt->bytes, 2), len);
	if (weft_unlikely(!target))
		return false;
	if ((kind & WEFT_PKT_ATOMIC) && weft_unlikely(!weft_atomic_is_aligned(atomic, target, len)))
		return false;
	if ((kind & WEFT_PKT_FETCH) && weft_unlikely(!(results = weft_response_reserve(peer, len))))
		return false;

	if (kind & WEFT_PKT_ATOMIC)
		weft_atomic_apply(atomic, target, len,
				  &(struct weft_operands){ body, body + len, results });
	else if (kind & WEFT_PKT_FETCH)
		weft_copy(results, target, len);
	else
		weft_copy_exact(target, body, len);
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
