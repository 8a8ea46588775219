/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The short packets by which a receiver answers. They queue for room rather than wait for it, so
 * that polling never stops, and they go ahead of messages.
 */
#ifndef WEFT_PROTO_CORE_CTRL_H
#define WEFT_PROTO_CORE_CTRL_H

#include "proto/core/peer.h"

/* One that is waiting for room. */
struct weft_ctrl_pkt {
	struct weft_list entry;
	uint64_t words[3];
	uint16_t kind;
	uint16_t count;
};

/* False if there is no room now. */
bool weft_ctrl_try_send(struct weft_peer *peer, uint16_t kind, const uint64_t *words, size_t count);
/* Takes up to three words. If it cannot even be queued, the connection breaks. */
void weft_ctrl_send(struct weft_ep *ep, struct weft_peer *peer, uint16_t kind,
		    const uint64_t *words, size_t count);
/* Ends one of the peer's offers. @outcome may be a refusal. */
void weft_ctrl_send_fin(struct weft_ep *ep, struct weft_peer *peer, uint64_t id,
			unsigned int status);
/* Sends what is queued, and a STATUS if one is due. Returns whether anything went. */
bool weft_ctrl_flush(struct weft_ep *ep, struct weft_peer *peer);
void weft_ctrl_drop(struct weft_ep *ep, struct weft_peer *peer);

#endif
