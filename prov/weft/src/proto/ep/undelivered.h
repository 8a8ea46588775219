/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Undelivered sends: sends that completed or were injected, but may not have reached the peer. The
 * application regards them as sent, so a close, a shutdown and exit() must deliver them. Datagrams
 * are exempt.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_UNDELIVERED_H
#define WEFT_PROTO_EP_UNDELIVERED_H

#include "proto/core/peer.h"

/*
 * Whether an inject to the peer is unsent or unacknowledged. Searches all of the peer's operations.
 */
bool weft_peer_has_injects(const struct weft_peer *peer);
/* Whether the peer may lack any send that completed or was injected. */
bool weft_peer_has_undelivered(const struct weft_peer *peer);
/* Sends CLOSING if the RTS of an inject has been sent to the peer since the last CLOSING. */
void weft_peer_send_closing(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Logs that sends to the peer may be lost. An endpoint's first such message shows at any log level.
 */
void weft_peer_log_undelivered(struct weft_ep *ep, const struct weft_peer *peer, const char *why);

#endif
