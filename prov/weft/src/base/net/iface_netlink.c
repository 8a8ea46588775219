/* SPDX-License-Identifier: BSD-2-Clause */
/* Implements iface.h and route.h with libnl. */
#include <errno.h>
#include <linux/if_arp.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>
#include <netlink/route/rtnl.h>

#include "base/large_stack.h"
#include "base/net/iface.h"
#include "base/net/route.h"
#include "base/os/process.h"

struct netdevs {
	struct weft_netdev *entries;
	size_t count;
};

struct route {
	int index;
	uint32_t mtu;
};

/*
 * Opens a netlink socket and blocks fork() until close_socket(), so that no child inherits the
 * socket. Returns 0 or a negative errno.
 */
static int open_socket(struct nl_sock **sock)
{
	int ret;

	weft_library_enter();
	*sock = nl_socket_alloc();
	errno = ENOMEM;
	if (*sock && !nl_connect(*sock, NETLINK_ROUTE))
		return 0;
	/* Use errno, because libnl has no error code for running out of descriptors. */
	ret = errno ? -errno : -EIO;
	nl_socket_free(*sock);
	weft_library_leave();
	return ret;
}

static void close_socket(struct nl_sock *sock)
{
	nl_socket_free(sock);
	weft_library_leave();
}

static void *first(struct nl_cache *cache)
{
	return nl_cache_get_first(cache);
}

static void *next(void *object)
{
	return nl_cache_get_next(object);
}

static bool has_type(struct rtnl_link *link, const char *const *types)
{
	const char *type = rtnl_link_get_type(link);

	while (type && *types && strcmp(type, *types) != 0)
		types++;
	return type && *types;
}

#define HAS_TYPE(link, ...) has_type(link, (const char *const[]){ __VA_ARGS__, NULL })

static bool is_tunnel(struct rtnl_link *link)
{
	return rtnl_link_get_arptype(link) == ARPHRD_PPP ||
	       HAS_TYPE(link, "wireguard", "tun", "ovpn", "ovpn-dco", "gre", "gretap", "erspan",
			"ip6gre", "ip6gretap", "ip6erspan", "sit", "ipip", "ip6tnl", "vti", "vti6",
			"xfrm", "vxlan", "geneve", "bareudp", "gtp", "l2tpeth");
}

static bool has_physical_port(struct nl_cache *links, int bridge)
{
	for (struct rtnl_link *link = first(links); link; link = next(link)) {
		if (rtnl_link_get_master(link) == bridge && !is_tunnel(link) &&
		    !HAS_TYPE(link, "veth", "netkit", "dummy"))
			return true;
	}
	return false;
}

/* Classifies an interface. A veth counts as a network, because it is all that a container has. */
static enum weft_iface_kind kind_of(struct nl_cache *links, struct rtnl_link *link)
{
	if (rtnl_link_get_flags(link) & IFF_LOOPBACK)
		return WEFT_IFACE_LOOPBACK;
	if (is_tunnel(link))
		return WEFT_IFACE_TUNNEL;
	if (HAS_TYPE(link, "dummy") ||
	    (HAS_TYPE(link, "bridge") && !has_physical_port(links, rtnl_link_get_ifindex(link))))
		return WEFT_IFACE_HOST_ONLY;
	return WEFT_IFACE_NETWORK;
}

static struct weft_netdev describe(struct nl_cache *links, struct rtnl_link *link)
{
	const struct nl_addr *hw = rtnl_link_get_addr(link);
	const char *name = rtnl_link_get_name(link);
	struct weft_netdev dev = {
		.index = rtnl_link_get_ifindex(link),
		.kind = kind_of(links, link),
		.mtu = rtnl_link_get_mtu(link),
		.hw_type = (uint16_t)rtnl_link_get_arptype(link),
		.up = weft_netdev_flags_up(rtnl_link_get_flags(link)),
	};

	snprintf(dev.name, sizeof(dev.name), "%s", name ? name : "");
	if (hw) {
		dev.hw_len = (uint8_t)weft_min(nl_addr_get_len(hw), sizeof(dev.hw_addr));
		memcpy(dev.hw_addr, nl_addr_get_binary_addr(hw), dev.hw_len);
	}
	return dev;
}

static struct weft_netdev *find_dev(const struct netdevs *devs, int index)
{
	for (size_t i = 0; i < devs->count; i++) {
		if (devs->entries[i].index == index)
			return &devs->entries[i];
	}
	return NULL;
}

static void mark_default_hop(struct rtnl_nexthop *hop, void *devs)
{
	struct weft_netdev *dev = find_dev(devs, rtnl_route_nh_get_ifindex(hop));

	if (!dev)
		return;
	dev->default_route = true;
	if (dev->kind == WEFT_IFACE_HOST_ONLY)
		dev->kind = WEFT_IFACE_NETWORK;
}

/*
 * Route dump callback: marks the interfaces that have a default route. A host may have very many
 * routes, so none is cached and only default routes are parsed.
 */
static int mark_default(struct nl_msg *msg, void *devs)
{
	struct nlmsghdr *header = nlmsg_hdr(msg);
	const struct rtmsg *head = nlmsg_data(header);
	struct rtnl_route *route;

	if (nlmsg_valid_hdr(header, sizeof(*head)) && !head->rtm_dst_len &&
	    (head->rtm_family == AF_INET || head->rtm_family == AF_INET6) &&
	    head->rtm_table == RT_TABLE_MAIN && head->rtm_type == RTN_UNICAST &&
	    !rtnl_route_parse(header, &route)) {
		rtnl_route_foreach_nexthop(route, mark_default_hop, devs);
		rtnl_route_put(route);
	}
	return NL_OK;
}

static void read_default_routes(struct nl_sock *sock, struct netdevs *devs)
{
	nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, mark_default, devs);
	if (nl_rtgen_request(sock, RTM_GETROUTE, AF_UNSPEC, NLM_F_DUMP) >= 0)
		nl_recvmsgs_default(sock);
}

static void add_address(struct weft_ifaces *list, const struct weft_netdev *dev,
			struct rtnl_addr *entry)
{
	const struct nl_addr *local = rtnl_addr_get_local(entry);
	const unsigned int flags = rtnl_addr_get_flags(entry);
	const int family = rtnl_addr_get_family(entry);
	struct weft_addr addr = weft_addr_any(family == AF_INET ? 4 : 6);
	struct weft_iface *iface;

	if (!dev || !local || (family != AF_INET && family != AF_INET6))
		return;
	memcpy(addr.ip, nl_addr_get_binary_addr(local),
	       weft_min(nl_addr_get_len(local), sizeof(addr.ip)));
	iface = weft_ifaces_add(list, dev, &addr, (uint8_t)rtnl_addr_get_prefixlen(entry));
	if (rtnl_addr_get_label(entry))
		snprintf(iface->label, sizeof(iface->label), "%s", rtnl_addr_get_label(entry));
	iface->tentative = flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED);
	iface->deprecated = family == AF_INET6 && (flags & IFA_F_DEPRECATED);
	iface->secondary = flags & IFA_F_SECONDARY;
}

static int combine(struct weft_ifaces *list, struct nl_sock *sock, struct nl_cache *links,
		   struct nl_cache *addrs, bool routes)
{
	const size_t count = (size_t)nl_cache_nitems(links) + 1;
	struct netdevs devs = { calloc(count, sizeof(*devs.entries)), 0 };

	if (!devs.entries)
		return -NLE_NOMEM;
	list->entries = calloc(count + (size_t)nl_cache_nitems(addrs), sizeof(*list->entries));
	if (!list->entries) {
		free(devs.entries);
		return -NLE_NOMEM;
	}
	for (struct rtnl_link *link = first(links); link; link = next(link))
		devs.entries[devs.count++] = describe(links, link);
	if (routes)
		read_default_routes(sock, &devs);
	for (struct rtnl_addr *addr = first(addrs); addr; addr = next(addr))
		add_address(list, find_dev(&devs, rtnl_addr_get_ifindex(addr)), addr);
	for (size_t i = 0; i < devs.count; i++) {
		if (!weft_ifaces_find_dev(list, devs.entries[i].index))
			weft_ifaces_add(list, &devs.entries[i], NULL, 0);
	}
	free(devs.entries);
	return 0;
}

int weft_ifaces_read(struct weft_ifaces *list, bool routes)
{
	struct nl_cache *links = NULL, *addrs = NULL;
	struct nl_sock *sock;
	int ret = open_socket(&sock);

	*list = (struct weft_ifaces){ 0 };
	if (ret)
		return ret;
	ret = rtnl_link_alloc_cache(sock, AF_UNSPEC, &links);
	if (!ret)
		ret = rtnl_addr_alloc_cache(sock, &addrs);
	if (!ret)
		ret = combine(list, sock, links, addrs, routes);
	nl_cache_free(addrs);
	nl_cache_free(links);
	close_socket(sock);
	if (!ret)
		return 0;
	return ret == -NLE_NOMEM ? -ENOMEM : -EIO;
}

static int parse_index(struct nl_msg *msg, void *index)
{
	struct nlmsghdr *header = nlmsg_hdr(msg);

	if (nlmsg_valid_hdr(header, sizeof(struct ifinfomsg)))
		*(int *)index = ((const struct ifinfomsg *)nlmsg_data(header))->ifi_index;
	return NL_OK;
}

/*
 * Sends RTM_GETLINK directly: libnl does not support alternative names, and if_nametoindex()
 * accepts only short ones.
 */
int weft_netdev_index(const char *name)
{
	struct ifinfomsg head = { 0 };
	struct nl_sock *sock;
	struct nl_msg *msg;
	int index = 0;

	if (open_socket(&sock))
		return 0;
	nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, parse_index, &index);
	msg = nlmsg_alloc_simple(RTM_GETLINK, 0);
	if (msg && !nlmsg_append(msg, &head, sizeof(head), NLMSG_ALIGNTO) &&
	    !nla_put_string(msg, IFLA_ALT_IFNAME, name) && nl_send_auto(sock, msg) >= 0)
		nl_recvmsgs_default(sock);
	nlmsg_free(msg);
	close_socket(sock);
	return index;
}

static int parse_route(struct nl_msg *msg, void *arg)
{
	struct route *found = arg;
	struct rtnl_route *route;

	if (rtnl_route_parse(nlmsg_hdr(msg), &route))
		return NL_SKIP;
	if (rtnl_route_get_nnexthops(route))
		found->index = rtnl_route_nh_get_ifindex(rtnl_route_nexthop_n(route, 0));
	rtnl_route_get_metric(route, RTAX_MTU, &found->mtu);
	rtnl_route_put(route);
	return NL_OK;
}

/* Looks up the route to @to. Open-coded because libnl 3.7 lacks rtnl_route_lookup(). */
static bool look_up(struct nl_sock *sock, const struct weft_addr *to, struct route *found)
{
	const int len = to->family == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	struct rtmsg head = { .rtm_family = weft_addr_af(to),
			      .rtm_dst_len = (unsigned char)(8 * len) };
	struct nl_msg *msg = nlmsg_alloc_simple(RTM_GETROUTE, 0);
	const bool sent = msg && !nlmsg_append(msg, &head, sizeof(head), NLMSG_ALIGNTO) &&
			  !nla_put(msg, RTA_DST, len, to->ip) &&
			  (!to->scope || !nla_put_u32(msg, RTA_OIF, ntohl(to->scope))) &&
			  nl_send_auto(sock, msg) >= 0;

	nlmsg_free(msg);
	nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, parse_route, found);
	return sent && !nl_recvmsgs_default(sock) && found->index && !nl_wait_for_ack(sock);
}

struct mtu_query {
	const struct weft_addr *to;
	uint32_t mtu;
};

static void find_mtu(void *arg)
{
	struct mtu_query *query = arg;
	struct route route = { 0 };
	struct rtnl_link *link;
	struct nl_sock *sock;
	uint32_t mtu = 0;

	if (open_socket(&sock))
		return;
	if (look_up(sock, query->to, &route) &&
	    !rtnl_link_get_kernel(sock, route.index, NULL, &link)) {
		mtu = rtnl_link_get_mtu(link);
		rtnl_link_put(link);
	}
	close_socket(sock);
	query->mtu = route.mtu && route.mtu < mtu ? route.mtu : mtu;
}

/*
 * Runs on the large stack: a data call that connects gets here, and libnl's lazy symbol binding
 * needs much stack.
 */
uint32_t weft_route_mtu(const struct weft_addr *to)
{
	struct mtu_query query = { .to = to };

	weft_with_large_stack(find_mtu, &query);
	return query.mtu;
}
