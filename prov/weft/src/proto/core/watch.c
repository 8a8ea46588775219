/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/watch.h"

#include "proto/core/recv_op.h"

static bool has_operations(const struct weft_peer *peer)
{
	return weft_peer_has_transmits(peer) || peer->eager.rx_missing ||
	       !weft_list_empty(&peer->rndv.cts_sent) || !weft_list_empty(&peer->busy_entry);
}

bool weft_watch_release(struct weft_conn *conn)
{
	struct weft_peer *peer = weft_peer_of(conn);

	/* A connected endpoint always awaits its peer, whose death it reports as FI_SHUTDOWN. */
	if (weft_ep_is_connected_kind(peer->ep) || has_operations(peer))
		return false;
	peer->source->conn.unwatched = true;
	return true;
}

/* Watches the source's own connection. Returns whether other peers have it as their source. */
static bool watch_own_conn(struct weft_peer *source)
{
	source->conn.unwatched = false;
	weft_conn_watch(&source->conn);
	return source->id.source_refs;
}

static void follow_sources(const struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		const struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		if (peer->source != peer && !peer->source->conn.unwatched)
			weft_conn_watch(&peer->conn);
	}
}

/* Watches each connection whose source is another peer, of @rx_owner, that is watched. */
static void watch_shared_sources(const struct weft_ep *rx_owner)
{
	follow_sources(rx_owner);
	weft_list_each(node, &rx_owner->srx_users)
		follow_sources(weft_container(node, struct weft_ep, srx_entry));
}

void weft_source_watch(struct weft_peer *source)
{
	if (watch_own_conn(source))
		watch_shared_sources(source->ep);
}

void weft_watches_renew(struct weft_transport *transport)
{
	const struct weft_ep *rx_owner = weft_ep_of_transport(transport)->rx_owner;
	bool shared = false;

	for (size_t i = 0; i < WEFT_COUNT(rx_owner->match) && !rx_owner->any_source; i++) {
		weft_list_each(node, &rx_owner->match[i].posted) {
			const struct weft_recv *recv = weft_container(node, struct weft_recv,
								      posted.order);
			struct weft_peer *source = (struct weft_peer *)recv->posted.source;

			if (source && !(recv->comp.flags & WEFT_AUTH_KEY) && source->conn.unwatched)
				shared |= watch_own_conn(source);
		}
	}
	if (shared)
		watch_shared_sources(rx_owner);
}
