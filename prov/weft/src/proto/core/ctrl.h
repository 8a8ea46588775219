/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Control packets: short packets without a body, such as CTS, FIN and RMA_NAK.
 *
 * A control packet that finds no room in the channel is queued, so that a packet handler never has
 * to wait. Progress sends queued control packets before queued messages.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_CTRL_H
#define WEFT_PROTO_CORE_CTRL_H

#include "proto/core/peer.h"

/* A control packet that waits for room in the channel. */
struct weft_ctrl_pkt {
	struct weft_list entry; /* in peer->ctrl.queue */
	uint64_t words[3]; /* the header */
	uint16_t kind; /* the packet's type and flags */
	uint16_t count; /* header words in use */
};

/* Sends a packet of @count header words now. Returns false if the channel has no room. */
bool weft_ctrl_try_send(struct weft_peer *peer, uint16_t kind, const uint64_t *words, size_t count);
/* The same, but without a notification. The packet leaves with the caller's next one. */
bool weft_ctrl_try_commit(struct weft_peer *peer, uint16_t kind, const uint64_t *words,
			  size_t count);
/*
 * Sends or queues a packet of up to three header words. If the packet cannot be queued either, the
 * connection fails with -FI_ENOMEM.
 */
void weft_ctrl_send(struct weft_ep *ep, struct weft_peer *peer, uint16_t kind,
		    const uint64_t *words, size_t count);
/* Sends the FIN for the peer's RTS @id. @status is an enum weft_fin_status or a NAK. */
void weft_ctrl_send_fin(struct weft_ep *ep, struct weft_peer *peer, uint64_t id,
			unsigned int status);
/* Sends queued control packets while the channel has room. Returns whether any was sent. */
bool weft_ctrl_flush(struct weft_ep *ep, struct weft_peer *peer);
/* Frees the peer's queued control packets without sending them. */
void weft_ctrl_drop(struct weft_ep *ep, struct weft_peer *peer);

#endif
