/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/neigh.h"

#include <errno.h>
#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "base/net/iface.h"
#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/syscall.h"

#define EVENTS_MAX 256
#define NUD_USABLE (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT | NUD_NOARP)

/*
 * Receives one netlink message. Returns 0, -EAGAIN if none is waiting, or another error if a
 * message was lost.
 */
static int receive(int fd, union weft_netlink_message *message)
{
	const long len = weft_syscall(SYS_recvfrom, fd, message, sizeof(*message), 0, NULL, NULL);

	if (len < 0)
		return (int)len;
	return nlmsg_ok(&message->header, (int)len) ? 0 : -EMSGSIZE;
}

static struct nl_msg *new_request(int type, void *head, size_t len)
{
	struct nl_msg *msg = nlmsg_alloc_simple(type, NLM_F_REQUEST);

	if (msg && nlmsg_append(msg, head, len, NLMSG_ALIGNTO)) {
		nlmsg_free(msg);
		return NULL;
	}
	return msg;
}

/*
 * Sends the request @msg if it is @complete, and frees it in any case. Returns the family header of
 * the reply, which is @head_len bytes long, or NULL on any error.
 */
static const void *transact(struct weft_neigh *neigh, struct nl_msg *msg, bool complete,
			    int head_len, union weft_netlink_message *reply)
{
	struct nlmsghdr *header = complete ? nlmsg_hdr(msg) : NULL;
	bool replied = false;

	if (header) {
		header->nlmsg_seq = ++neigh->sequence;
		weft_syscall(SYS_sendto, neigh->request_fd, header, header->nlmsg_len, 0, NULL, 0);
	}
	nlmsg_free(msg);
	reply->header = (struct nlmsghdr){ 0 };
	while (complete && !replied && !receive(neigh->request_fd, reply))
		replied = reply->header.nlmsg_seq == neigh->sequence;
	return replied && reply->header.nlmsg_type != NLMSG_ERROR &&
			       nlmsg_valid_hdr(&reply->header, head_len) ?
		       nlmsg_data(&reply->header) :
		       NULL;
}

/* Copies the attribute @type to @value. Returns false if it is missing or not @len bytes long. */
static bool get_attr(union weft_netlink_message *message, int head_len, int type, void *value,
		     int len)
{
	const struct nlattr *attr = nlmsg_find_attr(&message->header, head_len, type);

	return attr && nla_len(attr) == len && nla_memcpy(value, attr, len);
}

static bool read_interface(struct weft_neigh *neigh)
{
	struct ifinfomsg head = { .ifi_index = neigh->ifindex };
	struct nl_msg *msg = new_request(RTM_GETLINK, &head, sizeof(head));
	union weft_netlink_message *reply = &neigh->message;
	const struct ifinfomsg *found = transact(neigh, msg, msg, sizeof(head), reply);
	const struct nlattr *xdp, *attached;

	neigh->up = found && weft_netdev_flags_up(found->ifi_flags) &&
		    get_attr(reply, sizeof(head), IFLA_ADDRESS, neigh->mac, ETH_ALEN) &&
		    get_attr(reply, sizeof(head), IFLA_MTU, &neigh->mtu, sizeof(neigh->mtu));
	xdp = found ? nlmsg_find_attr(&reply->header, sizeof(head), IFLA_XDP) : NULL;
	attached = xdp ? nla_find(nla_data(xdp), nla_len(xdp), IFLA_XDP_ATTACHED) : NULL;
	neigh->has_program = attached && nla_get_u8(attached) != XDP_ATTACHED_NONE;
	return found;
}

/* weft opens the netlink sockets itself, not through libnl, so that a forked child closes them. */
int weft_neigh_open(struct weft_neigh *neigh, int ifindex)
{
	const uint32_t groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR |
				RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE | RTMGRP_IPV6_IFADDR |
				RTMGRP_IPV6_ROUTE | 1U << (RTNLGRP_IPV6_RULE - 1);

	neigh->ifindex = ifindex;
	neigh->request_fd = weft_netlink_socket(0);
	neigh->event_fd = weft_netlink_socket(groups);
	if (neigh->request_fd < 0 || neigh->event_fd < 0)
		return neigh->request_fd < 0 ? neigh->request_fd : neigh->event_fd;
	return read_interface(neigh) ? 0 : -ENODEV;
}

void weft_neigh_close(struct weft_neigh *neigh)
{
	weft_fd_close(&neigh->request_fd);
	weft_fd_close(&neigh->event_fd);
}

static int ip_len(const struct weft_addr *addr)
{
	return addr->family == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* Adds the flow to a route request, with its UDP ports: policy rules and multipath use them. */
static bool describe_flow(struct nl_msg *msg, const struct weft_addr *from,
			  const struct weft_addr *to)
{
	return !nla_put(msg, RTA_DST, ip_len(to), to->ip) &&
	       (weft_addr_is_wildcard(from) || !nla_put(msg, RTA_SRC, ip_len(from), from->ip)) &&
	       (!to->scope || !nla_put_u32(msg, RTA_OIF, ntohl(to->scope))) &&
	       !nla_put_u8(msg, RTA_IP_PROTO, IPPROTO_UDP) &&
	       !nla_put_u16(msg, RTA_SPORT, from->port) && !nla_put_u16(msg, RTA_DPORT, to->port);
}

static bool find_route(struct weft_neigh *neigh, const struct weft_addr *from,
		       const struct weft_addr *to, struct weft_next_hop *hop)
{
	const uint8_t bits = (uint8_t)(8 * ip_len(to));
	struct rtmsg head = { .rtm_family = weft_addr_af(to),
			      .rtm_dst_len = bits,
			      .rtm_src_len = weft_addr_is_wildcard(from) ? 0 : bits };
	struct nl_msg *msg = new_request(RTM_GETROUTE, &head, sizeof(head));
	union weft_netlink_message *reply = &neigh->message;
	const struct rtmsg *found = transact(neigh, msg, msg && describe_flow(msg, from, to),
					     sizeof(head), reply);
	int ifindex = 0;

	/* Routes through a tunnel, or a gateway of the other IP family, are left to the kernel. */
	if (!found || found->rtm_type != RTN_UNICAST ||
	    !get_attr(reply, sizeof(head), RTA_OIF, &ifindex, sizeof(ifindex)) ||
	    ifindex != neigh->ifindex || nlmsg_find_attr(&reply->header, sizeof(head), RTA_ENCAP) ||
	    nlmsg_find_attr(&reply->header, sizeof(head), RTA_VIA))
		return false;
	hop->source = *from;
	hop->next = *to;
	get_attr(reply, sizeof(head), RTA_GATEWAY, hop->next.ip, ip_len(to));
	return !weft_addr_is_wildcard(from) ||
	       get_attr(reply, sizeof(head), RTA_PREFSRC, hop->source.ip, ip_len(to));
}

static bool find_neighbour(struct weft_neigh *neigh, struct weft_next_hop *hop)
{
	struct ndmsg head = { .ndm_family = weft_addr_af(&hop->next),
			      .ndm_ifindex = neigh->ifindex };
	struct nl_msg *msg = new_request(RTM_GETNEIGH, &head, sizeof(head));
	union weft_netlink_message *reply = &neigh->message;
	const struct ndmsg *found = transact(
		neigh, msg, msg && !nla_put(msg, NDA_DST, ip_len(&hop->next), hop->next.ip),
		sizeof(head), reply);

	hop->stale = found && (found->ndm_state & NUD_STALE);
	return found && (found->ndm_state & NUD_USABLE) &&
	       get_attr(reply, sizeof(head), NDA_LLADDR, hop->mac, ETH_ALEN);
}

bool weft_neigh_lookup(struct weft_neigh *neigh, const struct weft_addr *from,
		       const struct weft_addr *to, struct weft_next_hop *hop)
{
	*hop = (struct weft_next_hop){ 0 };
	return neigh->up && find_route(neigh, from, to, hop) && find_neighbour(neigh, hop);
}

static bool is_neighbour_event(const union weft_netlink_message *event)
{
	return event->header.nlmsg_type == RTM_NEWNEIGH || event->header.nlmsg_type == RTM_DELNEIGH;
}

static bool read_neighbour(const struct weft_neigh *neigh, union weft_netlink_message *event,
			   struct weft_addr *addr)
{
	const struct ndmsg *head = nlmsg_data(&event->header);

	if (!nlmsg_valid_hdr(&event->header, sizeof(*head)) || head->ndm_ifindex != neigh->ifindex)
		return false;
	*addr = weft_addr_any(head->ndm_family == AF_INET ? 4 : 6);
	return get_attr(event, sizeof(*head), NDA_DST, addr->ip, ip_len(addr));
}

/* An event only triggers a new lookup, so a lost or forged event message does no harm. */
void weft_neigh_read_events(struct weft_neigh *neigh,
			    void (*changed)(struct weft_neigh *neigh,
					    const struct weft_addr *neighbour))
{
	struct weft_addr neighbour;
	union weft_netlink_message *event = &neigh->message;
	bool other_change = false;

	for (int i = 0, ret; i < EVENTS_MAX && (ret = receive(neigh->event_fd, event)) != -EAGAIN;
	     i++) {
		if (ret || !is_neighbour_event(event))
			other_change = true;
		else if (read_neighbour(neigh, event, &neighbour))
			changed(neigh, &neighbour);
	}
	if (other_change) {
		read_interface(neigh);
		changed(neigh, NULL);
	}
}
