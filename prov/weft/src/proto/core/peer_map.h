/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's address book: which peer each fi_addr_t leads to, and the way back.
 *
 * An entry of the address vector is looked at when it is first used. Its peer then stays in the
 * endpoint's tables, where weft_ep_peer() finds it, until the entry is removed. An entry is exact
 * if its address has an incarnation, and otherwise loose.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_PEER_MAP_H
#define WEFT_PROTO_CORE_PEER_MAP_H

#include "proto/core/peer.h"

void weft_peer_map_fini(struct weft_ep *ep);

/* Finds or makes the peer for an address that weft_ep_peer() does not know. */
int weft_peer_map_resolve(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer);
/* NULL unless the address has been used, and not removed since. It knows named vectors too. */
struct weft_peer *weft_peer_map_lookup(struct weft_ep *ep, fi_addr_t addr);
/* The size of all its tables, and so a bound on the peers that are in use under an fi_addr_t. */
size_t weft_peer_map_slots(const struct weft_ep *ep);

/* The index of the peer's source, which may have been inserted since it was last looked for. */
fi_addr_t weft_peer_av_index(struct weft_peer *peer);
/* The same as a completion gives it: a user id takes the place of the index. */
fi_addr_t weft_peer_source_id(struct weft_peer *peer);

/* The entry has been removed, or has a new user id. Each tells the endpoint's home too. */
void weft_peer_map_remove(struct weft_ep *ep, fi_addr_t index);
void weft_peer_map_update_user_id(struct weft_ep *ep, fi_addr_t index);
/* A home is giving its address vector up. */
void weft_peer_map_clear(struct weft_ep *ep);
/* The peer's connection has ended. It may be freed. */
void weft_peer_map_on_disconnect(struct weft_peer *peer);

static inline int weft_peer_map_get(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer)
{
	*peer = weft_ep_peer(ep, addr);
	return weft_likely(*peer) ? 0 : weft_peer_map_resolve(ep, addr, peer);
}

#endif
