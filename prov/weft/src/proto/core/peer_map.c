/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/peer_map.h"

#include <stdlib.h>

#include "base/log.h"
#include "proto/msg/recv.h"

static void free_tables(struct weft_peer_table **tables)
{
	for (size_t i = 0; *tables && i < WEFT_CONTEXTS_MAX; i++)
		free((*tables)[i].peers);
	free(*tables);
	*tables = NULL;
}

void weft_book_fini(struct weft_ep *ep)
{
	free_tables(&ep->contexts);
	free_tables(&ep->named);
	free(ep->table.peers);
}

static struct weft_peer_table *table_for(struct weft_ep *ep, uint8_t context)
{
	if (ep->named)
		return &ep->named[context];
	return context ? &ep->contexts[context] : &ep->table;
}

size_t weft_book_slots(const struct weft_ep *ep)
{
	const struct weft_peer_table *tables = ep->named ? ep->named : ep->contexts;
	size_t slots = ep->table.size;

	for (size_t i = 0; tables && i < WEFT_CONTEXTS_MAX; i++)
		slots += tables[i].size;
	return slots;
}

static bool make_room(struct weft_ep *ep, uint8_t context, fi_addr_t index)
{
	struct weft_peer_table **tables = ep->av->share ? &ep->named : &ep->contexts;
	struct weft_peer_table *table;
	struct weft_peer **peers;
	size_t size;

	if ((context || ep->av->share) && !*tables) {
		*tables = calloc(WEFT_CONTEXTS_MAX, sizeof(**tables));
		if (!*tables)
			return false;
	}
	table = table_for(ep, context);
	if (index < table->size)
		return true;
	size = weft_max(index + 1, 2 * table->size);
	assert(size);
	/* Pages that hold no peer are never touched. */
	peers = calloc(size, sizeof(struct weft_peer *));
	if (!peers)
		return false;
	for (size_t i = 0; i < table->size; i++) {
		if (table->peers[i])
			peers[i] = table->peers[i];
	}
	free(table->peers);
	*table = (struct weft_peer_table){ peers, size };
	return true;
}

/* Another process may change a named address vector, so nothing of it is kept for the hot path. */
static void set_addr(struct weft_peer *peer, fi_addr_t index)
{
	struct weft_av *av = peer->ep->av;

	peer->addr = index;
	peer->id = index == FI_ADDR_NOTAVAIL || av->share ? FI_ADDR_NOTAVAIL :
							    weft_av_id(av, index);
	peer->inserts_seen = 0;
}

static void use(struct weft_peer *peer, fi_addr_t index, const struct weft_addr *entry)
{
	table_for(peer->ep, peer->conn.context)->peers[index] = peer;
	peer->uses++;
	set_addr(peer, weft_min(peer->addr, index));
	if (entry->incarnation) {
		peer->exact = true;
		peer->conn.addr.incarnation = entry->incarnation;
	} else {
		peer->loose = true;
		weft_peer_loosen(peer);
	}
}

static void unuse(struct weft_peer *peer, fi_addr_t index)
{
	table_for(peer->ep, peer->conn.context)->peers[index] = NULL;
	peer->uses--;
	if (peer->addr == index)
		set_addr(peer, FI_ADDR_NOTAVAIL);
}

/*
 * For a peer that is known both exactly and loosely, finds out whether it still is. Once it is
 * gone the two part, so that the loose addresses can reach a successor.
 */
static void reclassify(struct weft_peer *peer, bool part)
{
	struct weft_av *av = peer->ep->av;
	const struct weft_peer_table *table;

	if (!peer->exact || !peer->loose)
		return;
	table = table_for(peer->ep, peer->conn.context);
	peer->exact = false;
	peer->loose = false;
	for (fi_addr_t index = 0; index < table->size; index++) {
		struct weft_av_entry entry;

		if (table->peers[index] != peer || !weft_av_get(av, index, &entry))
			continue;
		/* A new entry here says nothing of the peer, and must not end its last use. */
		if (av->share && weft_av_removed(av, index, peer->ep->removals_seen))
			continue;
		peer->parted |= part && !entry.addr.incarnation;
		if (entry.addr.incarnation)
			peer->exact = true;
		else if (part)
			unuse(peer, index);
		else
			peer->loose = true;
	}
}

void weft_book_settle(struct weft_peer *peer)
{
	if (peer->gone)
		reclassify(peer, true);
	weft_peer_loosen(peer);
	weft_peer_reap(peer);
}

static void forget(struct weft_peer *peer, fi_addr_t index)
{
	if (!peer)
		return;
	unuse(peer, index);
	if (peer->uses) {
		reclassify(peer, false);
		weft_peer_loosen(peer);
		return;
	}
	peer->exact = false;
	peer->loose = false;
	if (peer->source == peer)
		weft_recv_fail_directed(peer->ep, peer, -FI_ECANCELED);
	weft_peer_reap(peer);
}

/* Forgets the entries that any process has removed from a named address vector. */
static void heed_removals(struct weft_ep *ep)
{
	const uint64_t since = ep->removals_seen;

	weft_av_refresh(ep->av);
	ep->removals_seen = ep->av->removals;
	if (ep->removals_seen == since || !ep->named)
		return;
	for (const struct weft_peer_table *table = ep->named; table < ep->named + WEFT_CONTEXTS_MAX;
	     table++) {
		for (fi_addr_t index = 0; index < table->size; index++) {
			if (table->peers[index] && weft_av_removed(ep->av, index, since))
				forget(table->peers[index], index);
		}
	}
}

static bool shares_av_with_home(const struct weft_ep *ep)
{
	return ep->home != ep && ep->home->av == ep->av;
}

static void forget_entry(struct weft_ep *ep, fi_addr_t index)
{
	if (ep->av->share) {
		heed_removals(ep);
		return;
	}
	for (size_t i = 1; ep->contexts && i < WEFT_CONTEXTS_MAX; i++)
		forget(weft_table_get(&ep->contexts[i], index), index);
	forget(weft_table_get(&ep->table, index), index);
}

void weft_book_forget(struct weft_ep *ep, fi_addr_t index)
{
	forget_entry(ep, index);
	if (shares_av_with_home(ep))
		forget_entry(ep->home, index);
}

/* A home uses no further contexts. */
void weft_book_forget_all(struct weft_ep *ep)
{
	const struct weft_peer_table *table = table_for(ep, 0);

	for (fi_addr_t index = 0; index < table->size; index++)
		forget(table->peers[index], index);
	weft_list_each(node, &ep->all_peers)
		set_addr(weft_container(node, struct weft_peer, link), FI_ADDR_NOTAVAIL);
	free_tables(&ep->named);
	ep->removals_seen = 0;
}

static int look_up(const struct weft_ep *ep, fi_addr_t addr, struct weft_place *place)
{
	const uint64_t context = ep->av ? weft_av_context(ep->av, addr) : 0;
	struct weft_av_entry entry;

	if (!ep->av || !weft_av_get(ep->av, weft_av_index(ep->av, addr), &entry)) {
		weft_warn(EP_DATA, "address %#llx is not in the address vector\n",
			  (unsigned long long)addr);
		return -FI_EINVAL;
	}
	if (context >= WEFT_CONTEXTS_MAX || ntohs(entry.addr.port) + context > UINT16_MAX) {
		weft_warn(EP_DATA, "address %#llx names a receive context that cannot exist\n",
			  (unsigned long long)addr);
		return -FI_EINVAL;
	}
	*place = (struct weft_place){ entry.addr, (uint8_t)context,
				      weft_keyring_at(&ep->keyring, entry.key) };
	place->addr.port = htons((uint16_t)(ntohs(entry.addr.port) + context));
	if (place->key)
		return 0;
	weft_warn(EP_DATA, "the key of address %#llx was not in the address vector at fi_enable\n",
		  (unsigned long long)addr);
	return -FI_EACCES;
}

static struct weft_peer *named_peer(const struct weft_ep *ep, fi_addr_t addr)
{
	const uint64_t context = weft_av_context(ep->av, addr);

	if (!ep->named || context >= WEFT_CONTEXTS_MAX)
		return NULL;
	return weft_table_get(&ep->named[context], weft_av_index(ep->av, addr));
}

/* Gives the peer if it has been used, and otherwise its place. */
static int look_up_named(struct weft_ep *ep, fi_addr_t addr, struct weft_place *place,
			 struct weft_peer **peer)
{
	int ret;

	if (shares_av_with_home(ep))
		heed_removals(ep->home);
	/* An entry that is newer than the removals we have heeded would be taken for removed. */
	do {
		heed_removals(ep);
		*peer = named_peer(ep, addr);
		ret = *peer ? 0 : look_up(ep, addr, place);
	} while (!ret && !*peer && ep->removals_seen != ep->av->removals);
	return ret;
}

struct weft_peer *weft_book_in_use(struct weft_ep *ep, fi_addr_t addr)
{
	if (!ep->named)
		return weft_ep_peer(ep, addr);
	heed_removals(ep);
	return named_peer(ep, addr);
}

int weft_book_open(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer)
{
	struct weft_place place;
	fi_addr_t index;
	int ret;

	if (weft_ep_is_connected_kind(ep))
		return weft_cm_refusal(ep);
	*peer = NULL;
	ret = ep->av && ep->av->share ? look_up_named(ep, addr, &place, peer) :
					look_up(ep, addr, &place);
	if (ret || *peer)
		return ret;
	index = weft_av_index(ep->av, addr);
	if (!make_room(ep, place.context, index))
		return -FI_ENOMEM;
	*peer = weft_peer_reach(ep, &place);
	if (!*peer)
		return -FI_ENOMEM;
	use(*peer, index, &place.addr);
	return 0;
}

static fi_addr_t find_addr(struct weft_peer *peer)
{
	struct weft_ep *ep = peer->ep;
	const uint32_t inserts = ep->av->inserts;
	struct weft_av_entry entry;
	fi_addr_t index;

	if (peer->inserts_seen == inserts)
		return FI_ADDR_NOTAVAIL;
	index = weft_av_find(ep->av, &peer->conn.addr, peer->key->index);
	if (index == FI_ADDR_NOTAVAIL)
		peer->inserts_seen = inserts;
	else if (weft_table_get(&ep->table, index) == peer)
		set_addr(peer, index);
	else if (!weft_table_get(&ep->table, index) && make_room(ep, 0, index) &&
		 weft_av_get(ep->av, index, &entry) &&
		 weft_peer_find(ep, &(struct weft_place){ entry.addr, 0, peer->key }) == peer &&
		 (!entry.addr.incarnation || !peer->former))
		use(peer, index, &entry.addr);
	return index;
}

/* It leaves the tables alone: forgetting a peer would complete receives in the middle of one. */
static fi_addr_t find_named_addr(struct weft_peer *peer)
{
	struct weft_av *av = peer->ep->av;

	weft_av_refresh(av);
	if (peer->inserts_seen != av->inserts) {
		peer->inserts_seen = av->inserts;
		peer->addr = weft_av_find(av, &peer->conn.addr, peer->key->index);
	}
	return peer->addr;
}

fi_addr_t weft_book_addr(struct weft_peer *peer)
{
	const struct weft_av *av = peer->source->ep->av;

	if (av && av->share)
		return peer->ep->wants_source ? find_named_addr(peer->source) : FI_ADDR_NOTAVAIL;
	if (!av || peer->source->addr != FI_ADDR_NOTAVAIL || !peer->ep->wants_source)
		return peer->source->addr;
	return find_addr(peer->source);
}

fi_addr_t weft_book_id(struct weft_peer *peer)
{
	fi_addr_t index;

	if (peer->source->id != FI_ADDR_NOTAVAIL)
		return peer->source->id;
	index = weft_book_addr(peer);
	return index == FI_ADDR_NOTAVAIL ? index : weft_av_id(peer->source->ep->av, index);
}

static void renew_id(struct weft_ep *ep, fi_addr_t index)
{
	struct weft_peer *peer = weft_table_get(&ep->table, index);

	if (peer && peer->addr == index)
		set_addr(peer, index);
}

void weft_book_renew_id(struct weft_ep *ep, fi_addr_t index)
{
	renew_id(ep, index);
	if (shares_av_with_home(ep))
		renew_id(ep->home, index);
}
