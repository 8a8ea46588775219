/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/conn/routes.h"

#include <errno.h>

#include "base/net/iface_filter.h"

/* A peer has OWN_ADDRESS if its host has our private address, on a network of its own. */
enum reach { ON_LINK, ROUTED, LINK_LOCAL, OWN_ADDRESS };

struct rank {
	enum reach reach;
	uint32_t preference;
	uint32_t speed;
};

struct list {
	const struct weft_transport *transport;
	struct weft_route *routes;
	struct rank ranks[WEFT_ROUTES_MAX];
	int count;
};

static bool is_better(struct rank a, struct rank b)
{
	if (a.reach != b.reach)
		return a.reach < b.reach;
	return a.preference != b.preference ? a.preference < b.preference : a.speed > b.speed;
}

/* Inserts a route after those that are as good. @from is NULL to leave the source to the kernel. */
static void add(struct list *list, const struct weft_addr *to, const struct weft_addr *from,
		struct rank rank)
{
	int at = list->count;

	if (at == WEFT_ROUTES_MAX)
		return;
	for (; at && is_better(rank, list->ranks[at - 1]); at--) {
		list->routes[at] = list->routes[at - 1];
		list->ranks[at] = list->ranks[at - 1];
	}
	list->routes[at] = (struct weft_route){ .to = weft_sockaddr_of(to) };
	if (from)
		list->routes[at].from = weft_sockaddr_of(from);
	list->ranks[at] = rank;
	list->count++;
}

/* Returns the address that FI_WEFT_IFACE or the application has bound, or NULL. */
static const struct weft_addr *bound_ip(const struct weft_transport *transport)
{
	return weft_addr_is_wildcard(&transport->bound) ? NULL : &transport->bound;
}

static bool is_allowed(const struct weft_transport *transport, const struct weft_link *link)
{
	return link->preference != WEFT_IFACE_EXCLUDED &&
	       (!bound_ip(transport) || weft_addr_has_ip(&transport->addr, &link->source));
}

/* A native address has the scope id of the peer's host. In any other, the application chose ours.
 */
static void add_link_local(struct list *list, struct weft_addr to)
{
	struct weft_link links[WEFT_ROUTES_MAX];
	const size_t count = weft_host_links(list->transport->host, &to, links, WEFT_COUNT(links));
	const uint32_t given = to.host ? 0 : to.scope;
	bool is_ours = false;

	for (size_t i = 0; i < count; i++)
		is_ours |= links[i].source.scope == given;
	if (given && (is_ours || !count))
		add(list, &to, NULL, (struct rank){ .reach = LINK_LOCAL });
	for (size_t i = 0; i < count && !is_ours; i++) {
		to.scope = links[i].source.scope;
		if (is_allowed(list->transport, &links[i]))
			add(list, &to, NULL,
			    (struct rank){ LINK_LOCAL, links[i].preference, links[i].speed });
	}
}

static void add_routable(struct list *list, const struct weft_addr *to, bool is_first)
{
	const struct weft_transport *transport = list->transport;
	const struct weft_addr *bound = bound_ip(transport);
	struct weft_link links[WEFT_ROUTES_MAX];
	const size_t count = weft_host_links(transport->host, to, links, WEFT_COUNT(links));
	const struct weft_link *link = NULL;
	bool spans_interfaces = false;

	for (size_t i = 0; i < count; i++) {
		spans_interfaces |= links[i].ifindex != links[0].ifindex;
		if (is_allowed(transport, &links[i]) &&
		    (!link || weft_addr_same_ip(&links[i].source, &transport->addr)))
			link = &links[i];
	}
	if (link) {
		/* With several interfaces on the network, the source is what selects this rank's.
		 */
		const bool binds = bound || (spans_interfaces &&
					     weft_addr_same_ip(&link->source, &transport->addr));

		add(list, to, binds ? &link->source : NULL,
		    (struct rank){ ON_LINK, link->preference, link->speed });
	} else if ((is_first || !count) &&
		   (to->family == transport->addr.family ||
		    (!bound && weft_host_is_routable(transport->host, to->family)))) {
		add(list, to, bound, (struct rank){ .reach = ROUTED });
	}
}

static bool is_unicast(const struct weft_addr *addr)
{
	return !weft_addr_is_loopback(addr) && !weft_addr_is_wildcard(addr) &&
	       !weft_addr_is_multicast(addr);
}

static int find_local(struct list *list, struct weft_addr to)
{
	const struct weft_transport *transport = list->transport;

	if (to.family != transport->addr.family)
		return -EAFNOSUPPORT;
	if (weft_addr_is_wildcard(&to)) {
		memcpy(to.ip, transport->addr.ip, sizeof(to.ip));
		to.scope = transport->addr.scope;
	}
	add(list, &to, bound_ip(transport), (struct rank){ 0 });
	return 1;
}

int weft_routes_find(const struct weft_transport *transport, const struct weft_addr *peer,
		     struct weft_route routes[WEFT_ROUTES_MAX])
{
	struct list list = { .transport = transport, .routes = routes };
	struct weft_addr each[WEFT_ADDR_IPS_MAX];
	const size_t count = weft_addr_split(peer, each);

	if (peer->host == transport->host->id)
		return find_local(&list, each[0]);
	for (size_t i = 0; i < count; i++) {
		if (!is_unicast(&each[i]))
			continue;
		if (weft_addr_is_scoped(&each[i]))
			add_link_local(&list, each[i]);
		else if (!weft_host_has_ip(transport->host, &each[i]))
			add_routable(&list, &each[i], !i);
		else if (!i && peer->family == transport->addr.family)
			add(&list, &each[i], bound_ip(transport),
			    (struct rank){ .reach = OWN_ADDRESS });
	}
	if (list.count)
		return list.count;
	return peer->family == transport->addr.family || !is_unicast(peer) ? -FI_EHOSTUNREACH :
									     -EAFNOSUPPORT;
}
