/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/kernel/netif.h"

#include <errno.h>
#include <net/if.h>
#include <netlink/msg.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <stdlib.h>

#include "ipd/packet/packet.h"

#define EVENTS_MAX 1024

static struct nl_sock *connect_socket(void)
{
	struct nl_sock *socket = nl_socket_alloc();

	if (socket && !nl_connect(socket, NETLINK_ROUTE))
		return socket;
	nl_socket_free(socket);
	return NULL;
}

struct nl_sock *monitor_open(void)
{
	struct nl_sock *monitor = connect_socket();

	if (monitor && !nl_socket_add_memberships(monitor, RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
						  RTNLGRP_IPV6_IFADDR, 0))
		return monitor;
	nl_socket_free(monitor);
	return NULL;
}

int monitor_fd(const struct nl_sock *monitor)
{
	return nl_socket_get_fd(monitor);
}

void monitor_drain(const struct nl_sock *monitor)
{
	for (int i = 0; i < EVENTS_MAX; i++) {
		if (recv(monitor_fd(monitor), NULL, 0, MSG_DONTWAIT) < 0 && errno != ENOBUFS)
			return;
	}
}

void monitor_close(struct nl_sock *monitor)
{
	nl_socket_free(monitor);
}

/*
 * Sets keep_addr_on_down. Otherwise Linux removes an interface's IPv6 addresses when it is set
 * down, and nothing would restore them.
 */
static void keep_addresses(const char *name)
{
	char path[sizeof("/proc/sys/net/ipv6/conf//keep_addr_on_down") + IF_NAMESIZE];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/sys/net/ipv6/conf/%s/keep_addr_on_down", name);
	file = fopen(path, "we");
	if (!file)
		return;
	fputs("1", file);
	fclose(file);
}

int netif_open(struct netif *netif, const char *name)
{
	*netif = (struct netif){ connect_socket(),
				 connect_socket(),
				 monitor_open(),
				 fopen("/proc/thread-self/net/igmp", "re"),
				 fopen("/proc/thread-self/net/igmp6", "re"),
				 (int)if_nametoindex(name) };
	if (!netif->requests || !netif->routes || !netif->monitor || !netif->index) {
		const int error = nl_syserr2nlerr(errno);

		netif_close(netif);
		return error ? -error : -NLE_FAILURE;
	}
	keep_addresses(name);
	return 0;
}

void netif_close(struct netif *netif)
{
	nl_socket_free(netif->requests);
	nl_socket_free(netif->routes);
	monitor_close(netif->monitor);
	if (netif->igmp)
		fclose(netif->igmp);
	if (netif->igmp6)
		fclose(netif->igmp6);
	*netif = (struct netif){ 0 };
}

/* The request is built by hand, because libnl's rtnl_link cannot set IFLA_GSO_MAX_SIZE. */
int netif_bring_up(const struct netif *netif, size_t mtu, size_t packet_max)
{
	struct ifinfomsg link = { .ifi_index = netif->index,
				  .ifi_flags = IFF_UP,
				  .ifi_change = IFF_UP };
	struct nl_msg *request = nlmsg_alloc_simple(RTM_SETLINK, 0);

	if (request && !nlmsg_append(request, &link, sizeof(link), NLMSG_ALIGNTO) &&
	    !nla_put_u32(request, IFLA_MTU, (uint32_t)mtu) &&
	    !nla_put_u32(request, IFLA_GSO_MAX_SIZE, (uint32_t)packet_max) &&
	    !nla_put_u32(request, IFLA_GSO_MAX_SEGS, SEGMENTS_MAX))
		return nl_send_sync(netif->requests, request);
	nlmsg_free(request);
	return -NLE_NOMEM;
}

int netif_add_address(const struct netif *netif, const struct prefix *prefix)
{
	const struct ipaddr *ip = &prefix->ip;
	struct nl_addr *local = nl_addr_build(ip_family(ip), ip_bytes(ip), ip_len(ip));
	struct rtnl_addr *address = rtnl_addr_alloc();
	int ret = -NLE_NOMEM;

	if (local && address) {
		nl_addr_set_prefixlen(local, prefix->bits);
		rtnl_addr_set_ifindex(address, netif->index);
		rtnl_addr_set_flags(address, ip_is_v6(ip) ? IFA_F_NODAD : 0);
		ret = rtnl_addr_set_local(address, local);
	}
	if (!ret)
		ret = rtnl_addr_add(netif->requests, address, NLM_F_EXCL);
	rtnl_addr_put(address);
	nl_addr_put(local);
	return ret;
}

static int read_addresses(const struct netif *netif, struct netif_state *state)
{
	struct nl_cache *cache;
	const int ret = rtnl_addr_alloc_cache(netif->requests, &cache);

	if (ret)
		return ret;
	state->count = 0;
	for (struct nl_object *it = nl_cache_get_first(cache); it && state->count < ADDRESSES_MAX;
	     it = nl_cache_get_next(it)) {
		struct rtnl_addr *address = (struct rtnl_addr *)it;
		const struct nl_addr *local = rtnl_addr_get_local(address);
		const int family = rtnl_addr_get_family(address);

		if (rtnl_addr_get_ifindex(address) == netif->index && local &&
		    (family == AF_INET || family == AF_INET6))
			state->addresses[state->count++] = ip_of(nl_addr_get_binary_addr(local),
								 family == AF_INET6);
	}
	nl_cache_free(cache);
	return 0;
}

int netif_read_state(const struct netif *netif, struct netif_state *state)
{
	struct rtnl_link *link;
	const int ret = rtnl_link_get_kernel(netif->requests, netif->index, NULL, &link);

	if (ret)
		return ret;
	state->up = rtnl_link_get_flags(link) & IFF_UP;
	state->mtu = rtnl_link_get_mtu(link);
	rtnl_link_put(link);
	return read_addresses(netif, state);
}

void netif_memberships(const struct netif *netif, membership_fn *each, void *context)
{
	memberships_read_v4(netif->igmp, netif->index, each, context);
	memberships_read_v6(netif->igmp6, netif->index, each, context);
}

struct route {
	struct ipaddr *neighbour;
	enum hop hop;
};

static void take_gateway(struct ipaddr *neighbour, const void *bytes, size_t len)
{
	if (len == sizeof(struct in_addr) || len == sizeof(struct in6_addr))
		*neighbour = ip_of(bytes, len == sizeof(struct in6_addr));
}

static int take_route(struct nl_msg *answer, void *context)
{
	struct nlmsghdr *head = nlmsg_hdr(answer);
	const struct nlattr *gateway = nlmsg_find_attr(head, sizeof(struct rtmsg), RTA_GATEWAY);
	const struct nlattr *via = nlmsg_find_attr(head, sizeof(struct rtmsg), RTA_VIA);
	struct route *route = context;

	if (((const struct rtmsg *)nlmsg_data(head))->rtm_type == RTN_BROADCAST)
		route->hop = HOP_BROADCAST;
	if (gateway)
		take_gateway(route->neighbour, nla_data(gateway), (size_t)nla_len(gateway));
	if (via)
		take_gateway(route->neighbour, ((const struct rtvia *)nla_data(via))->rtvia_addr,
			     (size_t)nla_len(via) - sizeof(struct rtvia));
	return NL_OK;
}

/* If the lookup fails, the destination itself is taken as the next hop. */
enum hop netif_next_hop(const struct netif *netif, const struct ipaddr *to,
			struct ipaddr *neighbour)
{
	struct rtmsg wanted = { .rtm_family = (uint8_t)ip_family(to),
				.rtm_dst_len = (uint8_t)(8 * ip_len(to)) };
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, 0);
	struct route route = { neighbour, HOP_NEIGHBOUR };

	*neighbour = *to;
	nl_socket_modify_cb(netif->routes, NL_CB_VALID, NL_CB_CUSTOM, take_route, &route);
	/*
	 * A netlink error replaces both the reply and the ack, so wait for the ack only on success.
	 */
	if (request && !nlmsg_append(request, &wanted, sizeof(wanted), NLMSG_ALIGNTO) &&
	    !nla_put(request, RTA_DST, (int)ip_len(to), ip_bytes(to)) &&
	    !nla_put_u32(request, RTA_OIF, (uint32_t)netif->index) &&
	    nl_send_auto(netif->routes, request) >= 0 && !nl_recvmsgs_default(netif->routes))
		nl_wait_for_ack(netif->routes);
	nlmsg_free(request);
	return route.hop;
}
