/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's mapping from each fi_addr_t to a peer, and from a peer to its fi_addr_t.
 *
 * An address vector entry is resolved when it is first used. Its peer then stays in the endpoint's
 * tables, where weft_ep_peer() finds it, until the entry is removed. An entry is exact if its
 * address has an instance id. Otherwise it is a wildcard, which leads to whichever endpoint is at
 * that IP address and port.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_PEER_MAP_H
#define WEFT_PROTO_CORE_PEER_MAP_H

#include "proto/core/peer.h"

void weft_peer_map_fini(struct weft_ep *ep);

/*
 * Finds or creates the peer for an address that weft_ep_peer() does not know. Returns 0 or an
 * error.
 */
int weft_peer_map_resolve(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer);
/*
 * Like weft_ep_peer(), but also works with a named address vector. Returns NULL unless the address
 * has been used and not removed since.
 */
struct weft_peer *weft_peer_map_lookup(struct weft_ep *ep, fi_addr_t addr);
/* Returns the total size of the tables, an upper bound on the peers that have an fi_addr_t. */
size_t weft_peer_map_slots(const struct weft_ep *ep);

/*
 * Returns the address vector index of the peer's source, or FI_ADDR_NOTAVAIL. With FI_SOURCE,
 * searches again if addresses have been inserted since the last search.
 */
fi_addr_t weft_peer_av_index(struct weft_peer *peer);
/* Returns the source address for a completion: the entry's user id, or weft_peer_av_index(). */
fi_addr_t weft_peer_source_id(struct weft_peer *peer);

/*
 * Unmaps a removed address vector entry, in @ep and in an SRX that has the same address vector.
 * Cancels the receives that are directed at a peer which no entry leads to any more.
 */
void weft_peer_map_remove(struct weft_ep *ep, fi_addr_t index);
/* Refreshes the cached user id of an entry, in @ep and in an SRX with the same address vector. */
void weft_peer_map_update_user_id(struct weft_ep *ep, fi_addr_t index);
/* Unmaps all entries of a shared receive context that is giving up its address vector. */
void weft_peer_map_clear(struct weft_ep *ep);
/* Updates the mapping after the peer's connection has ended. May free the peer. */
void weft_peer_map_on_disconnect(struct weft_peer *peer);

/* Sets *@peer to the peer for @addr, creating it if needed. Returns 0 or a negative error. */
static inline int weft_peer_map_get(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer)
{
	*peer = weft_ep_peer(ep, addr);
	return weft_likely(*peer) ? 0 : weft_peer_map_resolve(ep, addr, peer);
}

/* Makes the entries that lead to @from lead to @to, until that is disconnected. */
void weft_peer_map_merge(struct weft_peer *from, struct weft_peer *to);

#endif
