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

void weft_book_fini(struct weft_ep *ep);

/* Finds or makes the peer for an address that weft_ep_peer() does not know. */
int weft_book_open(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer);
/* NULL unless the address has been used, and not removed since. It knows named vectors too. */
struct weft_peer *weft_book_in_use(struct weft_ep *ep, fi_addr_t addr);
/* The size of all its tables, and so a bound on the peers that are in use under an fi_addr_t. */
size_t weft_book_slots(const struct weft_ep *ep);

/* The index of the peer's source, which may have been inserted since it was last looked for. */
fi_addr_t weft_book_addr(struct weft_peer *peer);
/* The same as a completion gives it: a user id takes the place of the index. */
fi_addr_t weft_book_id(struct weft_peer *peer);

/* The entry has been removed, or has a new user id. Each tells the endpoint's home too. */
void weft_book_forget(struct weft_ep *ep, fi_addr_t index);
void weft_book_renew_id(struct weft_ep *ep, fi_addr_t index);
/* A home is giving its address vector up. */
void weft_book_forget_all(struct weft_ep *ep);
/* The peer's connection has ended. It may be freed. */
void weft_book_settle(struct weft_peer *peer);

static inline int weft_book_get(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer)
{
	*peer = weft_ep_peer(ep, addr);
	return weft_likely(*peer) ? 0 : weft_book_open(ep, addr, peer);
}

#endif
