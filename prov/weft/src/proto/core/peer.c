/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/peer.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "proto/core/watch.h"

/*
 * The most connected peers at one address of one host. Only one endpoint can be alive there; the
 * others are dead instances whose connections have not been found broken yet.
 */
#define INSTANCES_PER_ADDR_MAX 16

#define PEER(node) weft_container(node, struct weft_peer, entry)

static struct weft_peer_key key_of(const struct weft_peer *peer)
{
	return (struct weft_peer_key){ peer->conn.addr, peer->conn.context, peer->id.key };
}

/* A connected endpoint's one peer may change its address after ACCEPT, so its hash is a constant.
 */
static uint64_t hash_key(const struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	if (weft_ep_is_connected_kind(ep) && !ep->cm.backlog)
		return 0;
	return weft_addr_hash_ip_port(&peer_key->addr, ep->transport.host->id) +
	       peer_key->key->index;
}

static uint64_t hash_peer(const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_peer *peer = weft_container(node, struct weft_peer, hash_entry);
	const struct weft_peer_key peer_key = key_of(peer);

	return hash_key(peer->ep, &peer_key);
}

static bool has_key(const struct weft_peer *peer, const struct weft_peer_key *peer_key)
{
	return peer->id.key == peer_key->key && peer->conn.context == peer_key->context &&
	       weft_addr_same_ip_port(&peer->conn.addr, &peer_key->addr,
				      peer->ep->transport.host->id);
}

void weft_peers_init(struct weft_ep *ep)
{
	weft_list_init(&ep->all_peers);
	weft_hash_init(&ep->peer_hash, hash_peer);
}

/* Creates a peer that is its own source. Returns NULL if memory is short. */
static struct weft_peer *create(struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	struct weft_peer *peer = weft_alloc_cache_aligned(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct weft_peer){
		.source = peer,
		.source_id = FI_ADDR_NOTAVAIL,
		.key_id = peer_key->key->key_id,
		.id = { .key = peer_key->key, .av_index = FI_ADDR_NOTAVAIL },
		.ep = ep,
	};
	weft_conn_init(&ep->transport, &peer->conn, &peer_key->addr);
	peer->conn.auth = peer_key->key->auth;
	peer->conn.context = peer_key->context;
	weft_list_init(&peer->ctrl.queue);
	weft_list_init(&peer->txq.queue);
	weft_list_init(&peer->busy_entry);
	ep->upcalls->init_peer(peer);
	weft_list_append(&ep->all_peers, &peer->entry);
	weft_hash_add(&ep->peer_hash, &peer->hash_entry, hash_key(ep, peer_key));
	return peer;
}

static void free_if_idle(struct weft_peer *peer)
{
	if (peer->id.av_refs || peer->id.source_refs || peer->id.unexpected_refs ||
	    peer->conn.state != WEFT_CONN_IDLE)
		return;
	weft_hash_remove(&peer->ep->peer_hash, &peer->hash_entry,
			 hash_peer(&peer->ep->peer_hash, &peer->hash_entry));
	weft_list_remove(&peer->entry);
	peer->source->id.source_refs -= peer->source != peer;
	free(peer);
}

void weft_peer_free_if_idle(struct weft_peer *peer)
{
	struct weft_peer *source = peer->source != peer ? peer->source : NULL;

	free_if_idle(peer);
	if (source)
		free_if_idle(source);
}

bool weft_peer_poll(struct weft_peer *peer)
{
	const size_t entries = peer->id.av_refs;

	peer->id.source_refs++;
	peer->ep->upcalls->poll(peer->ep);
	peer->id.source_refs--;
	if (peer->id.av_refs >= entries)
		return true;
	weft_peer_free_if_idle(peer);
	return false;
}

static void set_source(struct weft_peer *peer, struct weft_peer *source)
{
	struct weft_peer *old = peer->source;

	source->id.source_refs += source != peer;
	peer->source = source;
	if (old != peer) {
		old->id.source_refs--;
		free_if_idle(old);
	}
}

void weft_peers_leave_srx(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		set_source(PEER(node), PEER(node));
}

bool weft_peers_cma_in_flight(const struct weft_ep *ep)
{
	bool in_flight = false;

	weft_list_each(node, &ep->all_peers) {
		const struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		in_flight |= weft_peer_up(peer) && weft_chan_cma_in_flight(peer->conn.chan);
	}
	return in_flight;
}

void weft_peers_fini(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers)
		free(PEER(node));
	weft_hash_clear(&ep->peer_hash);
}

/* Ranks a peer at the right address as a match for @instance. Higher is better; 0 is no match. */
static int match_score(const struct weft_peer *peer, uint64_t instance)
{
	const uint64_t known = peer->conn.addr.instance;

	if (instance)
		return known == instance ? 2 : !known;
	/*
	 * For a wildcard, prefer a connected or connecting peer. Otherwise take an idle one, whose
	 * unexpected messages may still be wanted, unless it is an exact peer that is gone.
	 */
	if (peer->conn.state != WEFT_CONN_IDLE)
		return 4 + (peer->conn.state >= WEFT_CONN_OFFER_SENT);
	if (weft_peer_is_exact(peer))
		return !weft_peer_is_gone(peer);
	return 2 + weft_peer_is_wildcard(peer);
}

struct weft_peer *weft_peer_find(const struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	struct weft_peer *best = NULL;
	int best_score = 0;

	weft_hash_each(node, &ep->peer_hash, hash_key(ep, peer_key)) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, hash_entry);
		const int score = match_score(peer, peer_key->addr.instance);

		/*
		 * Of two that seem connected, the older has gone, and its disconnect has not
		 * been read yet. A bucket lists the oldest first.
		 */
		if ((score > best_score || (score && score == best_score && weft_peer_up(peer))) &&
		    has_key(peer, peer_key)) {
			best = peer;
			best_score = score;
		}
	}
	return best;
}

/*
 * Turns a peer's key into the key of its source. Returns the endpoint that holds the source, or
 * NULL if the peer is its own source.
 */
static struct weft_ep *to_source_key(struct weft_ep *ep, struct weft_peer_key *peer_key)
{
	assert(ep->rx_owner);
	if (weft_ep_is_connected_kind(ep) || (ep->rx_owner == ep && !peer_key->context))
		return NULL;
	peer_key->addr.port = htons((uint16_t)(ntohs(peer_key->addr.port) - peer_key->context));
	peer_key->context = 0;
	if (ep->rx_owner != ep)
		peer_key->key = &ep->rx_owner->keyring.sole;
	return ep->rx_owner;
}

bool weft_peer_find_source(struct weft_peer *peer)
{
	struct weft_peer_key peer_key = key_of(peer);
	struct weft_ep *rx_owner = to_source_key(peer->ep, &peer_key);
	struct weft_peer *source;

	if (!rx_owner)
		return true;
	source = weft_peer_find(rx_owner, &peer_key);
	if (!source)
		source = create(rx_owner, &peer_key);
	if (source)
		set_source(peer, source);
	return source;
}

struct weft_peer *weft_peer_create(struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	struct weft_peer *peer = create(ep, peer_key);

	if (!peer || weft_peer_find_source(peer))
		return peer;
	weft_peer_free_if_idle(peer);
	return NULL;
}

static size_t count_connected(const struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	size_t count = 0;

	weft_hash_each(node, &ep->peer_hash, hash_key(ep, peer_key)) {
		const struct weft_peer *peer = weft_container(node, struct weft_peer, hash_entry);

		count += peer->conn.state >= WEFT_CONN_OFFER_SENT && has_key(peer, peer_key) &&
			 peer->conn.addr.host == peer_key->addr.host;
	}
	return count;
}

/*
 * Whether a new instance must wait for its predecessor's disconnect. A peer that only wildcard
 * entries lead to is reused for its successor, once the old connection has ended.
 */
static bool awaits_disconnect(const struct weft_ep *ep, struct weft_peer_key peer_key)
{
	const struct weft_peer *peer;

	if (weft_peer_find(ep, &peer_key))
		return false;
	peer_key.addr.instance = 0;
	peer = weft_peer_find(ep, &peer_key);
	return peer && weft_peer_is_wildcard(peer) && !weft_peer_is_exact(peer);
}

int weft_peer_for_sender(struct weft_ep *ep, const struct weft_addr *from, uint8_t context,
			 const struct weft_ep_key *key, struct weft_peer **peer)
{
	const struct weft_peer_key peer_key = { *from, context, key };
	struct weft_peer_key source_key = peer_key;
	const struct weft_ep *rx_owner = to_source_key(ep, &source_key);

	if (context >= WEFT_CONTEXTS_MAX || context >= ntohs(from->port))
		return -FI_ECONNREFUSED;
	if (rx_owner && awaits_disconnect(rx_owner, source_key))
		return -FI_EAGAIN;
	*peer = weft_peer_find(ep, &peer_key);
	if (!*peer && count_connected(ep, &peer_key) < INSTANCES_PER_ADDR_MAX &&
	    !awaits_disconnect(ep, peer_key))
		*peer = weft_peer_create(ep, &peer_key);
	return *peer ? 0 : -FI_EAGAIN;
}

void weft_peers_watch_predecessors(struct weft_ep *ep, struct weft_peer_key peer_key)
{
	const struct weft_ep *rx_owner = to_source_key(ep, &peer_key);

	if (!rx_owner)
		rx_owner = ep;
	weft_hash_each(node, &rx_owner->peer_hash, hash_key(rx_owner, &peer_key)) {
		const struct weft_peer *source = weft_container(node, struct weft_peer, hash_entry);

		if (has_key(source, &peer_key))
			weft_peer_watch(source);
	}
}

void weft_peer_reset_instance(struct weft_peer *peer)
{
	if (!weft_peer_is_wildcard(peer) || weft_peer_is_exact(peer) ||
	    peer->conn.state != WEFT_CONN_IDLE)
		return;
	if (peer->id.unexpected_refs && peer->conn.addr.instance && peer->source == peer) {
		peer->id.previous_instance = peer->conn.addr.instance;
		peer->ep->upcalls->mark_previous(peer);
	}
	peer->conn.addr.instance = 0;
}

/*
 * Moves an earlier instance's unexpected messages to a peer of their own, so that a receive from
 * the exact address of @instance does not match them. Returns false if memory is short.
 */
static bool split_off_previous(struct weft_peer *peer, uint64_t instance)
{
	struct weft_peer_key peer_key = key_of(peer);
	struct weft_peer *previous;

	if (!instance || !peer->id.previous_instance || peer->id.previous_instance == instance)
		return true;
	peer_key.addr.instance = peer->id.previous_instance;
	previous = create(peer->ep, &peer_key);
	if (!previous)
		return false;
	previous->id.addressing = WEFT_PEER_EXACT;
	previous->id.state = WEFT_PEER_LOST;
	peer->id.previous_instance = 0;
	peer->ep->upcalls->move_previous(peer, previous);
	weft_peer_free_if_idle(previous);
	return true;
}

/*
 * Passes the error latch of dead peers at a wildcard address to @successor, so that no flush
 * reports writes to a predecessor as durable.
 */
static void inherit_errors(struct weft_peer *successor, const struct weft_peer_key *peer_key)
{
	weft_hash_each(node, &successor->ep->peer_hash, hash_key(successor->ep, peer_key)) {
		struct weft_peer *previous = weft_container(node, struct weft_peer, hash_entry);

		if (!(previous->id.addressing & WEFT_PEER_WAS_WILDCARD) ||
		    !has_key(previous, peer_key))
			continue;
		previous->id.addressing &= ~WEFT_PEER_WAS_WILDCARD;
		successor->ep->upcalls->inherit_errors(successor, previous);
	}
}

/*
 * A caller behind NAT may have this host's private address, which its socket address then seems to
 * name. Returns the connected peer that has published that address, unless an endpoint here has it.
 */
static struct weft_peer *find_translated(const struct weft_ep *ep, struct weft_peer_key peer_key)
{
	const struct weft_addr local = peer_key.addr;
	struct weft_peer *peer;

	if (local.instance || local.host != ep->transport.host->id ||
	    weft_addr_is_loopback(&local) || weft_addr_is_wildcard(&local))
		return NULL;
	peer_key.addr.host = 0;
	peer = weft_peer_find(ep, &peer_key);
	if (!peer || !(weft_peer_up(peer) || peer->id.conns_up) || weft_is_listening_here(&local))
		return NULL;
	peer->id.addressing |= WEFT_PEER_ALIASED;
	return peer;
}

struct weft_peer *weft_peer_for_av_entry(struct weft_ep *ep, const struct weft_peer_key *peer_key)
{
	struct weft_peer *peer = weft_peer_find(ep, peer_key);

	if (!peer)
		peer = find_translated(ep, *peer_key);
	if (!peer)
		peer = weft_peer_create(ep, peer_key);
	if (!peer || !split_off_previous(peer, peer_key->addr.instance))
		return NULL;
	if (!peer_key->addr.instance)
		inherit_errors(peer, peer_key);
	return peer;
}

void weft_peer_connect(struct weft_ep *ep, struct weft_peer *peer)
{
	if (peer->conn.state == WEFT_CONN_IDLE && !weft_peer_has_closed(peer))
		peer->id.state = weft_peer_is_gone(peer) ? WEFT_PEER_UNREACHABLE : WEFT_PEER_TRIED;
	weft_conn_connect(&ep->transport, &peer->conn);
}

static bool was_tried(const struct weft_peer *peer)
{
	return peer->id.state == WEFT_PEER_TRIED || peer->id.state == WEFT_PEER_UNREACHABLE;
}

void weft_peer_set_alive(struct weft_peer *peer)
{
	peer->id.state = was_tried(peer) ? WEFT_PEER_TRIED : WEFT_PEER_NEW;
	peer->id.denied = 0;
}

void weft_peer_set_gone(struct weft_peer *peer)
{
	if (!weft_peer_has_closed(peer))
		peer->id.state = was_tried(peer) ? WEFT_PEER_UNREACHABLE : WEFT_PEER_LOST;
}

void weft_peer_schedule(struct weft_ep *ep, struct weft_peer *peer)
{
	if (weft_list_empty(&peer->busy_entry))
		weft_list_append(&ep->group->busy_peers, &peer->busy_entry);
	weft_peer_watch(peer);
	weft_poller_wake(&ep->group->poller);
}
