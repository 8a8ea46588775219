/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections with a PSK: the TLS handshake that authenticates it, and AEAD on the datagrams. */
#include <stdlib.h>

#include "dev/rel/internal.h"

static_assert(sizeof(struct weft_handshake_msg) + WEFT_TLS_FLIGHT_MAX <= WEFT_REL_DGRAM_MIN,
	      "a handshake datagram with its flight fits the minimum size");

bool weft_rel_init_aead(struct weft_rel_conn *rel, bool active_side)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;

	if (!rel_ep->encrypt_buf)
		rel_ep->encrypt_buf = malloc(WEFT_BURST_BYTES);
	if (rel_ep->encrypt_buf)
		rel->aead = weft_aead_create(rel->auth->tls, rel->psk, active_side, rel->next_seq);
	weft_tls_close(rel->auth->tls);
	rel->auth->tls = NULL;
	return rel->aead;
}

bool weft_rel_decrypt(struct weft_rel_conn *rel, uint8_t *bytes)
{
	struct weft_dgram_hdr header = weft_dgram_hdr_get(bytes);
	struct weft_transport_stat *stat = &rel->rel_ep->stat;
	enum weft_aead_result result = WEFT_AEAD_FORGED;

	if (weft_unlikely(!rel->aead)) {
		stat->unmatched++;
		return false;
	}
	if (weft_likely(header.prefix.len >= WEFT_DGRAM_HDR_LEN + WEFT_AEAD_TAG_LEN)) {
		header.prefix.len -= WEFT_AEAD_TAG_LEN;
		result = weft_aead_decrypt(
			rel->aead,
			&(struct weft_aead_op){ header.prefix.seq, bytes, WEFT_DGRAM_HDR_LEN,
						bytes + WEFT_DGRAM_HDR_LEN,
						bytes + WEFT_DGRAM_HDR_LEN,
						header.prefix.len - WEFT_DGRAM_HDR_LEN },
			header.prefix.type & WEFT_DGRAM_KEY_PHASE);
	}
	if (weft_unlikely(result != WEFT_AEAD_OK)) {
		/*
		 * The peer has not moved: a copy from another address arrived before the original.
		 */
		if (result == WEFT_AEAD_REPLAYED &&
		    weft_sockaddr_same(&rel->rel_ep->batch.from, &rel->source))
			rel->challenge_time = 0;
		++*(result == WEFT_AEAD_FORGED ? &stat->forged : &stat->replayed);
		return false;
	}
	if (weft_unlikely(rel->auth))
		weft_handshake_auth_close(&rel->auth);
	weft_dgram_hdr_put(bytes, header);
	return true;
}

bool weft_rel_encrypt(struct weft_rel_conn *rel, struct weft_dgram_hdr header, const uint8_t *body,
		      uint8_t *out)
{
	const struct weft_aead_op op = {
		header.prefix.seq,	  out,
		WEFT_DGRAM_HDR_LEN,	  body,
		out + WEFT_DGRAM_HDR_LEN, header.prefix.len - WEFT_DGRAM_HDR_LEN
	};

	if (weft_unlikely(!rel->aead))
		return false;
	header.prefix.len += WEFT_AEAD_TAG_LEN;
	if (weft_aead_tx_phase(rel->aead, op.number, rel->echoed_seq))
		header.prefix.type |= WEFT_DGRAM_KEY_PHASE;
	weft_dgram_hdr_put(out, header);
	return weft_aead_encrypt(rel->aead, &op);
}
