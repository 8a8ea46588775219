/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Aliases: two addresses that turn out to name one endpoint, such as two IP addresses of a server.
 *
 * A pair of endpoints has one connection, so the peer refuses a second and says which instance it
 * is. The peer that was calling is then merged into the connected one, with its address vector
 * entries, its queued operations and its directed receives. The entries are separated again when
 * that connection ends, since the addresses may then pass to different endpoints.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_ALIAS_H
#define WEFT_PROTO_EP_ALIAS_H

#include "proto/core/peer.h"

/* Implements is_alias() of struct weft_transport_callbacks. */
bool weft_is_alias(const struct weft_conn *conn, uint64_t instance);
/* Merges @alias, whose attempt has failed with -FI_EISCONN, and frees it. */
void weft_alias_merge(struct weft_peer *alias);

#endif
