/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/peer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "proto/msg/unexpected.h"

/* One endpoint lives at a place. Others that are connected there are dead, and not found out. */
#define PLACE_MAX 16

#define PEER(node) weft_container(node, struct weft_peer, link)

static struct weft_place place_of(const struct weft_peer *peer)
{
	return (struct weft_place){ peer->conn.addr, peer->conn.context, peer->key };
}

/* The one peer of a connection changes its address. */
static uint64_t hash_place(const struct weft_ep *ep, const struct weft_place *place)
{
	if (weft_ep_is_connected_kind(ep) && !ep->cm.backlog)
		return 0;
	return weft_addr_hash_place(&place->addr, ep->port.host->id) + place->key->index;
}

static uint64_t hash_peer(const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_peer *peer = weft_container(node, struct weft_peer, place);
	const struct weft_place place = place_of(peer);

	return hash_place(peer->ep, &place);
}

static bool is_at(const struct weft_peer *peer, const struct weft_place *place)
{
	return peer->key == place->key && peer->conn.context == place->context &&
	       weft_addr_same_place(&peer->conn.addr, &place->addr, peer->ep->port.host->id);
}

void weft_peers_init(struct weft_ep *ep)
{
	weft_list_init(&ep->all_peers);
	weft_hash_init(&ep->places, hash_peer);
}

/* It is its own source. */
static struct weft_peer *create(struct weft_ep *ep, const struct weft_place *place)
{
	struct weft_peer *peer = weft_alloc_apart(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct weft_peer){ .id = FI_ADDR_NOTAVAIL,
				    .addr = FI_ADDR_NOTAVAIL,
				    .source = peer,
				    .badge = place->key->badge,
				    .ep = ep,
				    .key = place->key };
	weft_conn_init(&peer->conn, &place->addr);
	peer->conn.auth = place->key->auth;
	peer->conn.context = place->context;
	weft_list_init(&peer->asked);
	weft_list_init(&peer->jobs);
	weft_list_init(&peer->busy);
	weft_list_init(&peer->notes);
	weft_list_init(&peer->queued);
	weft_list_init(&peer->unacked);
	weft_list_init(&peer->offered);
	weft_list_init(&peer->streaming);
	weft_list_init(&peer->helping);
	weft_list_init(&peer->recalling);
	weft_list_init(&peer->pulled);
	weft_list_init(&peer->fetching);
	weft_list_init(&peer->amends);
	weft_list_init(&peer->awaited);
	weft_list_init(&peer->parked);
	weft_list_append(&ep->all_peers, &peer->link);
	weft_hash_add(&ep->places, &peer->place, hash_place(ep, place));
	return peer;
}

static void free_if_idle(struct weft_peer *peer)
{
	if (peer->uses || peer->members || peer->unexpected || peer->conn.state != WEFT_CONN_IDLE)
		return;
	weft_hash_remove(&peer->ep->places, &peer->place,
			 hash_peer(&peer->ep->places, &peer->place));
	weft_list_remove(&peer->link);
	peer->source->members -= peer->source != peer;
	free(peer);
}

void weft_peer_reap(struct weft_peer *peer)
{
	struct weft_peer *source = peer->source != peer ? peer->source : NULL;

	free_if_idle(peer);
	if (source)
		free_if_idle(source);
}

static void set_source(struct weft_peer *peer, struct weft_peer *source)
{
	struct weft_peer *old = peer->source;

	source->members += source != peer;
	peer->source = source;
	if (old != peer) {
		old->members--;
		free_if_idle(old);
	}
}

void weft_peers_leave_home(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		set_source(PEER(node), PEER(node));
}

bool weft_peers_dma_in_flight(const struct weft_ep *ep)
{
	bool in_flight = false;

	weft_list_each(node, &ep->all_peers) {
		const struct weft_peer *peer = weft_container(node, struct weft_peer, link);

		in_flight |= weft_peer_up(peer) && weft_chan_dma_in_flight(peer->conn.chan);
	}
	return in_flight;
}

void weft_peers_fini(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		free(PEER(node));
	weft_hash_clear(&ep->places);
}

/* How well a peer at the right place fits an address; 0 if it is somebody else. */
static int fitness(const struct weft_peer *peer, uint64_t incarnation)
{
	const uint64_t known = peer->conn.addr.incarnation;

	if (incarnation)
		return known == incarnation ? 2 : !known;
	/* Whoever is there now, or may be; or else the last, if its messages may be wanted. */
	if (peer->conn.state != WEFT_CONN_IDLE)
		return 4 + (peer->conn.state >= WEFT_CONN_OFFERED);
	if (peer->exact)
		return !peer->gone;
	return 2 + peer->loose;
}

struct weft_peer *weft_peer_find(const struct weft_ep *ep, const struct weft_place *place)
{
	struct weft_peer *best = NULL;
	int best_fit = 0;

	weft_hash_each(node, &ep->places, hash_place(ep, place)) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, place);
		const int fit = fitness(peer, place->addr.incarnation);

		if (fit > best_fit && is_at(peer, place)) {
			best = peer;
			best_fit = fit;
		}
	}
	return best;
}

/* Turns the place of a peer into that of its source. Returns whose that is, or NULL for itself. */
static struct weft_ep *go_to_source(struct weft_ep *ep, struct weft_place *place)
{
	if (weft_ep_is_connected_kind(ep) || (ep->home == ep && !place->context))
		return NULL;
	place->addr.port = htons((uint16_t)(ntohs(place->addr.port) - place->context));
	place->context = 0;
	if (ep->home != ep)
		place->key = &ep->home->keyring.sole;
	return ep->home;
}

bool weft_peer_find_source(struct weft_peer *peer)
{
	struct weft_place place = place_of(peer);
	struct weft_ep *home = go_to_source(peer->ep, &place);
	struct weft_peer *source;

	if (!home)
		return true;
	source = weft_peer_find(home, &place);
	if (!source)
		source = create(home, &place);
	if (source)
		set_source(peer, source);
	return source;
}

struct weft_peer *weft_peer_create(struct weft_ep *ep, const struct weft_place *place)
{
	struct weft_peer *peer = create(ep, place);

	if (!peer || weft_peer_find_source(peer))
		return peer;
	weft_peer_reap(peer);
	return NULL;
}

static size_t count_connected(const struct weft_ep *ep, const struct weft_place *place)
{
	size_t count = 0;

	weft_hash_each(node, &ep->places, hash_place(ep, place)) {
		const struct weft_peer *peer = weft_container(node, struct weft_peer, place);

		count += peer->conn.state >= WEFT_CONN_OFFERED && is_at(peer, place);
	}
	return count;
}

/* A successor takes the place of a loosely known peer, once that one's hang-up is heard. */
static bool is_taken(const struct weft_ep *ep, struct weft_place place)
{
	const struct weft_peer *peer;

	if (weft_peer_find(ep, &place))
		return false;
	place.addr.incarnation = 0;
	peer = weft_peer_find(ep, &place);
	return peer && peer->loose && !peer->exact;
}

int weft_peer_meet(struct weft_ep *ep, const struct weft_addr *from, uint8_t context,
		   const struct weft_ep_key *key, struct weft_peer **peer)
{
	const struct weft_place place = { *from, context, key };
	struct weft_place whole = place;
	const struct weft_ep *home = go_to_source(ep, &whole);

	if (context >= WEFT_CONTEXTS_MAX || context >= ntohs(from->port))
		return -FI_ECONNREFUSED;
	if (home && is_taken(home, whole))
		return -FI_EAGAIN;
	*peer = weft_peer_find(ep, &place);
	if (!*peer && count_connected(ep, &place) < PLACE_MAX && !is_taken(ep, place))
		*peer = weft_peer_create(ep, &place);
	return *peer ? 0 : -FI_EAGAIN;
}

void weft_peer_loosen(struct weft_peer *peer)
{
	if (!peer->loose || peer->exact || peer->conn.state != WEFT_CONN_IDLE)
		return;
	if (peer->unexpected && peer->conn.addr.incarnation && peer->source == peer) {
		peer->former = peer->conn.addr.incarnation;
		weft_unexpected_mark_former(peer);
	}
	peer->conn.addr.incarnation = 0;
}

/* An exact address must not match what a predecessor sent, so that gets a peer of its own. */
static bool part_from_former(struct weft_peer *peer, uint64_t incarnation)
{
	struct weft_place place = place_of(peer);
	struct weft_peer *former;

	if (!incarnation || !peer->former || peer->former == incarnation)
		return true;
	place.addr.incarnation = peer->former;
	former = create(peer->ep, &place);
	if (!former)
		return false;
	former->exact = true;
	former->gone = true;
	peer->former = 0;
	weft_unexpected_move_former(peer, former);
	weft_peer_reap(former);
	return true;
}

/* No flush may vouch for what was written to the peer that the address led to before. */
static void inherit_bans(struct weft_peer *heir, const struct weft_place *place)
{
	weft_hash_each(node, &heir->ep->places, hash_place(heir->ep, place)) {
		struct weft_peer *former = weft_container(node, struct weft_peer, place);

		if (!former->parted || !is_at(former, place))
			continue;
		former->parted = false;
		heir->our_bans |= former->our_bans;
		if (!heir->fence_error)
			heir->fence_error = former->fence_error;
	}
}

struct weft_peer *weft_peer_reach(struct weft_ep *ep, const struct weft_place *place)
{
	struct weft_peer *peer = weft_peer_find(ep, place);

	if (!peer)
		peer = weft_peer_create(ep, place);
	if (!peer || !part_from_former(peer, place->addr.incarnation))
		return NULL;
	if (!place->addr.incarnation)
		inherit_bans(peer, place);
	return peer;
}

void weft_peer_dial(struct weft_ep *ep, struct weft_peer *peer)
{
	peer->dialled |= peer->conn.state == WEFT_CONN_IDLE;
	weft_conn_dial(&ep->port, &peer->conn);
}

void weft_peer_keep_busy(struct weft_ep *ep, struct weft_peer *peer)
{
	if (weft_list_empty(&peer->busy))
		weft_list_append(&ep->busy, &peer->busy);
	weft_port_nudge(&ep->port);
}
