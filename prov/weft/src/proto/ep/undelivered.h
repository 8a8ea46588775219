/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an endpoint has promised a peer: sends that have completed, and injects. The application
 * takes those to have gone, so a close, a shutdown and exit() must deliver them.
 *
 * Datagrams are never promised.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_UNDELIVERED_H
#define WEFT_PROTO_EP_UNDELIVERED_H

#include "proto/core/peer.h"

/* Whether an inject to the peer has yet to leave, or to be answered. It searches its operations. */
bool weft_peer_has_injects(const struct weft_peer *peer);
/* Whether the peer may lack anything that was promised. */
bool weft_peer_has_undelivered(const struct weft_peer *peer);
/* Sends CLOSING if injects have been offered to the peer since the last. */
void weft_peer_send_closing(struct weft_ep *ep, struct weft_peer *peer);
/* Logs that the peer may never get what was promised: at the default level, the first time. */
void weft_peer_log_undelivered(struct weft_ep *ep, const struct weft_peer *peer, const char *why);

#endif
