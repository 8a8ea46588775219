/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/alias.h"

#include "proto/core/peer_map.h"
#include "proto/core/txq.h"
#include "proto/msg/recv.h"
#include "proto/msg/unexpected.h"
#include "proto/persist/error_latch.h"

static struct weft_peer *find_connected(const struct weft_peer *alias, uint64_t instance)
{
	weft_list_each(node, &alias->ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		if (weft_peer_up(peer) && peer->conn.addr.instance == instance &&
		    peer->conn.context == alias->conn.context && peer->id.key == alias->id.key)
			return peer;
	}
	return NULL;
}

bool weft_is_alias(const struct weft_conn *conn, uint64_t instance)
{
	return find_connected(weft_peer_of(conn), instance);
}

static void merge_sources(struct weft_peer *from, struct weft_peer *to)
{
	weft_peer_map_merge(from, to);
	if (from->id.unexpected_refs) {
		weft_unexpected_mark_previous(from);
		weft_unexpected_move_previous(from, to);
	}
	weft_recv_redirect(from, to);
}

void weft_alias_merge(struct weft_peer *alias)
{
	struct weft_peer *peer = find_connected(alias, alias->conn.addr.instance);
	struct weft_ep *ep = alias->ep;
	char text[2][WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "%s is the endpoint at %s\n", weft_addr_text(&alias->conn.addr, text[0]),
		  weft_addr_text(&peer->conn.addr, text[1]));
	weft_conn_close(&ep->transport, &alias->conn, false);
	weft_latch_inherit(peer, alias);
	weft_txq_move(alias, peer);
	if (alias->source != alias)
		weft_peer_map_merge(alias, peer);
	if (alias->source != peer->source && !alias->source->id.conns_up)
		merge_sources(alias->source, peer->source);
	weft_txq_schedule(ep, peer);
	weft_peer_free_if_idle(alias);
}
