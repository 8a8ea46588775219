/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which peers a device must watch.
 *
 * A device that detects a death only by probing (udp) watches just the peers that an operation or a
 * directed receive awaits. It watches a connection that carries packets by itself, and later asks
 * whether it may stop. Whatever starts to await a peer without a packet calls weft_peer_watch().
 *
 * source->conn.unwatched is set while any connection with that source may be unwatched.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_WATCH_H
#define WEFT_PROTO_CORE_WATCH_H

#include "proto/core/peer.h"

/* Implement release_watch() and renew_watches() of struct weft_transport_callbacks. */
bool weft_watch_release(struct weft_conn *conn);
void weft_watches_renew(struct weft_transport *transport);

/* The slow path of weft_peer_watch(). */
void weft_source_watch(struct weft_peer *source);

/* Makes the devices watch every connection that has the same source as @peer. */
static inline void weft_peer_watch(const struct weft_peer *peer)
{
	if (weft_unlikely(peer->source->conn.unwatched))
		weft_source_watch(peer->source);
}

/* Whether @source is connected, and a receive may be directed at it without weft_peer_watch(). */
WEFT_INLINE bool weft_source_is_watched(const struct weft_peer *source)
{
	return source->conn.state == WEFT_CONN_UP && !source->conn.unwatched;
}

#endif
