/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/peer_map.h"

#include <stdlib.h>

#include "base/log.h"
#include "proto/core/recv_op.h"

static void free_tables(struct weft_peer_table **tables)
{
	for (size_t i = 0; *tables && i < WEFT_CONTEXTS_MAX; i++)
		free((*tables)[i].peers);
	free(*tables);
	*tables = NULL;
}

void weft_peer_map_fini(struct weft_ep *ep)
{
	free_tables(&ep->contexts);
	free_tables(&ep->shared_av_tables);
	free(ep->table.peers);
}

static struct weft_peer_table *table_for(struct weft_ep *ep, uint8_t context)
{
	if (ep->shared_av_tables)
		return &ep->shared_av_tables[context];
	return context ? &ep->contexts[context] : &ep->table;
}

size_t weft_peer_map_slots(const struct weft_ep *ep)
{
	const struct weft_peer_table *tables = ep->shared_av_tables ? ep->shared_av_tables :
								      ep->contexts;
	size_t slots = ep->table.size;

	for (size_t i = 0; tables && i < WEFT_CONTEXTS_MAX; i++)
		slots += tables[i].size;
	return slots;
}

static bool make_room(struct weft_ep *ep, uint8_t context, fi_addr_t index)
{
	struct weft_peer_table **tables = ep->av->shared ? &ep->shared_av_tables : &ep->contexts;
	struct weft_peer_table *table;
	struct weft_peer **peers;
	size_t size;

	if ((context || ep->av->shared) && !*tables) {
		*tables = calloc(WEFT_CONTEXTS_MAX, sizeof(**tables));
		if (!*tables)
			return false;
	}
	table = table_for(ep, context);
	if (index < table->size)
		return true;
	size = weft_max(index + 1, 2 * table->size);
	assert(size);
	/* Use calloc() and copy only used slots, so that pages without a peer are never touched. */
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

/*
 * Sets the peer's address vector index and cached source id. The source id is not cached for a
 * named address vector, which another process may change.
 */
static void set_av_index(struct weft_peer *peer, fi_addr_t index)
{
	struct weft_av *av = peer->ep->av;

	peer->id.av_index = index;
	peer->source_id = index == FI_ADDR_NOTAVAIL || av->shared ? FI_ADDR_NOTAVAIL :
								    weft_av_id(av, index);
	peer->id.inserts_seen = 0;
}

/* Returns the table that has the entries of @peer, or NULL if there are none. */
static const struct weft_peer_table *table_of(const struct weft_peer *peer)
{
	return peer->id.av_refs ? table_for(peer->ep, peer->conn.context) : NULL;
}

/* Gets the address at @index, with the port of @peer's context. Returns false if there is none. */
static bool get_entry(const struct weft_peer *peer, fi_addr_t index, struct weft_addr *addr)
{
	struct weft_av_entry entry;

	if (weft_peer_table_get(table_of(peer), index) != peer ||
	    !weft_av_get(peer->ep->av, index, &entry))
		return false;
	*addr = entry.addr;
	addr->port = htons((uint16_t)(ntohs(addr->port) + peer->conn.context));
	return true;
}

/*
 * Gives a disconnected wildcard peer the IP address of its entry again. The addresses that the last
 * instance published say nothing of its successor. Returns true if the address has changed.
 */
static bool restore_ip(struct weft_peer *peer)
{
	struct weft_addr *addr = &peer->conn.addr, entry = { 0 };
	const struct weft_addr before = *addr;
	bool found;

	if (!weft_peer_is_wildcard(peer) || weft_peer_is_exact(peer) || !peer->id.av_refs ||
	    peer->conn.state != WEFT_CONN_IDLE || peer->id.conns_up)
		return false;
	found = get_entry(peer, peer->id.av_index, &entry);
	for (fi_addr_t index = 0; !found && index < table_of(peer)->size; index++)
		found = get_entry(peer, index, &entry);
	if (found && weft_addr_same_ip_port(&entry, addr, peer->ep->av->host->id))
		weft_addr_set_ips(addr, &entry);
	return memcmp(&before, addr, sizeof(before)) != 0;
}

static void map_entry(struct weft_peer *peer, fi_addr_t index, const struct weft_addr *entry)
{
	table_for(peer->ep, peer->conn.context)->peers[index] = peer;
	peer->id.av_refs++;
	set_av_index(peer, weft_min(peer->id.av_index, index));
	if (entry->instance) {
		peer->id.addressing |= WEFT_PEER_EXACT;
		peer->conn.addr.instance = entry->instance;
	} else {
		peer->id.addressing |= WEFT_PEER_WILDCARD;
		weft_peer_reset_instance(peer);
		restore_ip(peer);
	}
}

static void unmap_entry(struct weft_peer *peer, fi_addr_t index)
{
	table_for(peer->ep, peer->conn.context)->peers[index] = NULL;
	peer->id.av_refs--;
	if (peer->id.av_index == index)
		set_av_index(peer, FI_ADDR_NOTAVAIL);
}

/*
 * Recomputes the addressing of a peer that both exact and wildcard entries lead to. With @split,
 * for a peer that is gone, also unmaps the wildcard entries so that they can reach a successor.
 */
static void reclassify(struct weft_peer *peer, bool split)
{
	struct weft_av *av = peer->ep->av;
	const struct weft_peer_table *table;

	if (!weft_peer_is_exact(peer) || !weft_peer_is_wildcard(peer))
		return;
	table = table_for(peer->ep, peer->conn.context);
	peer->id.addressing &= ~(WEFT_PEER_EXACT | WEFT_PEER_WILDCARD);
	for (fi_addr_t index = 0; index < table->size; index++) {
		struct weft_av_entry entry;

		if (table->peers[index] != peer || !weft_av_get(av, index, &entry))
			continue;
		/*
		 * Skip a reused entry: it is not this peer's, and unmapping it could drop the
		 * peer's last reference.
		 */
		if (av->shared && weft_av_removed(av, index, peer->ep->removals_seen))
			continue;
		if (split && !entry.addr.instance)
			peer->id.addressing |= WEFT_PEER_WAS_WILDCARD;
		if (entry.addr.instance)
			peer->id.addressing |= WEFT_PEER_EXACT;
		else if (split)
			unmap_entry(peer, index);
		else
			peer->id.addressing |= WEFT_PEER_WILDCARD;
	}
}

static void remove_entry(struct weft_peer *peer, fi_addr_t index)
{
	if (!peer)
		return;
	unmap_entry(peer, index);
	if (peer->id.av_refs) {
		reclassify(peer, false);
		weft_peer_reset_instance(peer);
		return;
	}
	peer->id.addressing &= ~(WEFT_PEER_EXACT | WEFT_PEER_WILDCARD);
	if (peer->source == peer)
		weft_recv_fail_directed(peer->ep, peer, -FI_ECANCELED);
	weft_peer_free_if_idle(peer);
}

void weft_peer_map_merge(struct weft_peer *from, struct weft_peer *to)
{
	const struct weft_peer_table *table = table_of(from);

	for (fi_addr_t index = 0; table && index < table->size; index++) {
		if (table->peers[index] != from)
			continue;
		unmap_entry(from, index);
		table->peers[index] = to;
		to->id.av_refs++;
		set_av_index(to, weft_min(to->id.av_index, index));
	}
	from->id.addressing = 0;
	to->id.addressing |= WEFT_PEER_ALIASED;
}

/*
 * Unmaps an entry that led to @peer as an alias. After a failed write it gets its own peer at once,
 * to keep the error latch; or stays mapped, if memory is short.
 */
static void unmap_alias(struct weft_peer *peer, fi_addr_t index, const struct weft_addr *entry)
{
	const bool latched = peer->persist.tx_latch || peer->persist.fence_error;
	const struct weft_peer_key peer_key = { *entry, peer->conn.context, peer->id.key };
	struct weft_peer *own = latched ? weft_peer_for_av_entry(peer->ep, &peer_key) : NULL;

	if (latched && !own)
		return;
	unmap_entry(peer, index);
	if (own) {
		map_entry(own, index, entry);
		peer->ep->upcalls->inherit_errors(own, peer);
	}
}

static void unmap_aliases(struct weft_peer *peer)
{
	const struct weft_peer_table *table = table_of(peer);

	peer->id.addressing &= ~WEFT_PEER_ALIASED;
	for (fi_addr_t index = 0; table && peer->id.av_refs && index < table->size; index++) {
		struct weft_addr entry;

		if (get_entry(peer, index, &entry) &&
		    (!weft_addr_same_ip_port(&entry, &peer->conn.addr, peer->ep->av->host->id) ||
		     !(entry.instance ? weft_peer_is_exact(peer) : weft_peer_is_wildcard(peer))))
			unmap_alias(peer, index, &entry);
	}
	if (table && !peer->id.av_refs && peer->source == peer)
		weft_recv_fail_directed(peer->ep, peer, -FI_ECONNRESET);
}

/* The addresses of one endpoint may lead to several once it is gone. */
static void separate_entries(struct weft_peer *peer)
{
	if ((peer->id.addressing & WEFT_PEER_ALIASED) && !peer->id.conns_up)
		unmap_aliases(peer);
	if (restore_ip(peer) && peer->id.av_refs > 1)
		unmap_aliases(peer);
}

void weft_peer_map_on_disconnect(struct weft_peer *peer)
{
	separate_entries(peer);
	separate_entries(peer->source);
	if (weft_peer_is_gone(peer))
		reclassify(peer, true);
	weft_peer_reset_instance(peer);
	weft_peer_free_if_idle(peer);
}

/* Unmaps the entries that any process has removed from a named address vector. */
static void apply_removals(struct weft_ep *ep)
{
	const uint64_t since = ep->removals_seen;

	weft_av_refresh(ep->av);
	ep->removals_seen = ep->av->removals;
	if (ep->removals_seen == since || !ep->shared_av_tables)
		return;
	for (const struct weft_peer_table *table = ep->shared_av_tables;
	     table < ep->shared_av_tables + WEFT_CONTEXTS_MAX; table++) {
		for (fi_addr_t index = 0; index < table->size; index++) {
			if (table->peers[index] && weft_av_removed(ep->av, index, since))
				remove_entry(table->peers[index], index);
		}
	}
}

static bool shares_av_with_srx(const struct weft_ep *ep)
{
	return ep->rx_owner != ep && ep->rx_owner->av == ep->av;
}

static void remove_index(struct weft_ep *ep, fi_addr_t index)
{
	if (ep->av->shared) {
		apply_removals(ep);
		return;
	}
	for (size_t i = 1; ep->contexts && i < WEFT_CONTEXTS_MAX; i++)
		remove_entry(weft_peer_table_get(&ep->contexts[i], index), index);
	remove_entry(weft_peer_table_get(&ep->table, index), index);
}

void weft_peer_map_remove(struct weft_ep *ep, fi_addr_t index)
{
	remove_index(ep, index);
	if (shares_av_with_srx(ep))
		remove_index(ep->rx_owner, index);
}

/* A shared receive context uses only the table for context 0. */
void weft_peer_map_clear(struct weft_ep *ep)
{
	const struct weft_peer_table *table = table_for(ep, 0);

	for (fi_addr_t index = 0; index < table->size; index++)
		remove_entry(table->peers[index], index);
	weft_list_each(node, &ep->all_peers)
		set_av_index(weft_container(node, struct weft_peer, entry), FI_ADDR_NOTAVAIL);
	free_tables(&ep->shared_av_tables);
	ep->removals_seen = 0;
}

static int look_up(const struct weft_ep *ep, fi_addr_t addr, struct weft_peer_key *peer_key)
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
	*peer_key = (struct weft_peer_key){ entry.addr, (uint8_t)context,
					    weft_keyring_at(&ep->keyring, entry.key) };
	peer_key->addr.port = htons((uint16_t)(ntohs(entry.addr.port) + context));
	if (peer_key->key)
		return 0;
	weft_warn(EP_DATA, "the key of address %#llx was not in the address vector at fi_enable\n",
		  (unsigned long long)addr);
	return -FI_EACCES;
}

static struct weft_peer *shared_av_peer(const struct weft_ep *ep, fi_addr_t addr)
{
	const uint64_t context = weft_av_context(ep->av, addr);

	if (!ep->shared_av_tables || context >= WEFT_CONTEXTS_MAX)
		return NULL;
	return weft_peer_table_get(&ep->shared_av_tables[context], weft_av_index(ep->av, addr));
}

/*
 * Looks @addr up in a named address vector. Sets *@peer if the address is mapped, and otherwise
 * fills in @peer_key. Returns 0 or a negative error.
 */
static int look_up_shared(struct weft_ep *ep, fi_addr_t addr, struct weft_peer_key *peer_key,
			  struct weft_peer **peer)
{
	int ret;

	if (shares_av_with_srx(ep))
		apply_removals(ep->rx_owner);
	/*
	 * Retry after a concurrent removal. Otherwise the next apply_removals() would unmap an
	 * entry that was inserted after that removal.
	 */
	do {
		apply_removals(ep);
		*peer = shared_av_peer(ep, addr);
		ret = *peer ? 0 : look_up(ep, addr, peer_key);
	} while (!ret && !*peer && ep->removals_seen != ep->av->removals);
	return ret;
}

struct weft_peer *weft_peer_map_lookup(struct weft_ep *ep, fi_addr_t addr)
{
	if (!ep->shared_av_tables)
		return weft_ep_peer(ep, addr);
	apply_removals(ep);
	return shared_av_peer(ep, addr);
}

int weft_peer_map_resolve(struct weft_ep *ep, fi_addr_t addr, struct weft_peer **peer)
{
	struct weft_peer_key peer_key;
	fi_addr_t index;
	int ret;

	if (weft_ep_is_connected_kind(ep))
		return weft_ep_not_connected(ep);
	*peer = NULL;
	ret = ep->av && ep->av->shared ? look_up_shared(ep, addr, &peer_key, peer) :
					 look_up(ep, addr, &peer_key);
	if (ret || *peer)
		return ret;
	index = weft_av_index(ep->av, addr);
	if (!make_room(ep, peer_key.context, index))
		return -FI_ENOMEM;
	*peer = weft_peer_for_av_entry(ep, &peer_key);
	if (!*peer)
		return -FI_ENOMEM;
	map_entry(*peer, index, &peer_key.addr);
	return 0;
}

static fi_addr_t find_av_index(struct weft_peer *peer)
{
	struct weft_ep *ep = peer->ep;
	const uint32_t inserts = ep->av->inserts;
	struct weft_av_entry entry;
	fi_addr_t index;

	if (peer->id.inserts_seen == inserts)
		return FI_ADDR_NOTAVAIL;
	index = weft_av_find(ep->av, &peer->conn.addr, peer->id.key->index);
	if (index == FI_ADDR_NOTAVAIL)
		peer->id.inserts_seen = inserts;
	else if (weft_peer_table_get(&ep->table, index) == peer)
		set_av_index(peer, index);
	else if (!weft_peer_table_get(&ep->table, index) && make_room(ep, 0, index) &&
		 weft_av_get(ep->av, index, &entry) &&
		 weft_peer_find(ep, &(struct weft_peer_key){ entry.addr, 0, peer->id.key }) ==
			 peer &&
		 (!entry.addr.instance || !peer->id.previous_instance))
		map_entry(peer, index, &entry.addr);
	return index;
}

/*
 * Returns the peer's index in a named address vector. Does not update the tables, because unmapping
 * a peer could complete receives while another receive is being completed.
 */
static fi_addr_t find_shared_av_index(struct weft_peer *peer)
{
	struct weft_av *av = peer->ep->av;

	weft_av_refresh(av);
	if (peer->id.inserts_seen != av->inserts) {
		peer->id.inserts_seen = av->inserts;
		peer->id.av_index = weft_av_find(av, &peer->conn.addr, peer->id.key->index);
	}
	return peer->id.av_index;
}

fi_addr_t weft_peer_av_index(struct weft_peer *peer)
{
	const struct weft_av *av = peer->source->ep->av;

	if (av && av->shared)
		return peer->ep->wants_source ? find_shared_av_index(peer->source) :
						FI_ADDR_NOTAVAIL;
	if (!av || peer->source->id.av_index != FI_ADDR_NOTAVAIL || !peer->ep->wants_source)
		return peer->source->id.av_index;
	return find_av_index(peer->source);
}

fi_addr_t weft_peer_source_id(struct weft_peer *peer)
{
	fi_addr_t index;

	if (peer->source->source_id != FI_ADDR_NOTAVAIL)
		return peer->source->source_id;
	index = weft_peer_av_index(peer);
	return index == FI_ADDR_NOTAVAIL ? index : weft_av_id(peer->source->ep->av, index);
}

static void update_user_id(struct weft_ep *ep, fi_addr_t index)
{
	struct weft_peer *peer = weft_peer_table_get(&ep->table, index);

	if (peer && peer->id.av_index == index)
		set_av_index(peer, index);
}

void weft_peer_map_update_user_id(struct weft_ep *ep, fi_addr_t index)
{
	update_user_id(ep, index);
	if (shares_av_with_srx(ep))
		update_user_id(ep->rx_owner, index);
}
