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

#define NEWS_MAX 256
#define KNOWN (NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT | NUD_NOARP)

/* Returns 0; -EAGAIN if nothing is waiting; or another error for a message that is lost. */
static int receive(int fd, union weft_netlink_message *message)
{
	const long len = weft_syscall(SYS_recvfrom, fd, message, sizeof(*message), 0, NULL, NULL);

	if (len < 0)
		return (int)len;
	return nlmsg_ok(&message->header, (int)len) ? 0 : -EMSGSIZE;
}

static struct nl_msg *question(int type, void *head, size_t len)
{
	struct nl_msg *msg = nlmsg_alloc_simple(type, NLM_F_REQUEST);

	if (msg && nlmsg_append(msg, head, len, NLMSG_ALIGNTO)) {
		nlmsg_free(msg);
		return NULL;
	}
	return msg;
}

/* Frees @msg, which may not be @complete. Returns the head of the answer, or NULL. */
static const void *ask(struct weft_atlas *atlas, struct nl_msg *msg, bool complete, int head_len,
		       union weft_netlink_message *answer)
{
	struct nlmsghdr *header = complete ? nlmsg_hdr(msg) : NULL;
	bool answered = false;

	if (header) {
		header->nlmsg_seq = ++atlas->sequence;
		weft_syscall(SYS_sendto, atlas->fd, header, header->nlmsg_len, 0, NULL, 0);
	}
	nlmsg_free(msg);
	answer->header = (struct nlmsghdr){ 0 };
	while (complete && !answered && !receive(atlas->fd, answer))
		answered = answer->header.nlmsg_seq == atlas->sequence;
	return answered && answer->header.nlmsg_type != NLMSG_ERROR &&
			       nlmsg_valid_hdr(&answer->header, head_len) ?
		       nlmsg_data(&answer->header) :
		       NULL;
}

/* Copies an attribute, if there is one of that length. */
static bool get(union weft_netlink_message *message, int head_len, int type, void *value, int len)
{
	const struct nlattr *attr = nlmsg_find_attr(&message->header, head_len, type);

	return attr && nla_len(attr) == len && nla_memcpy(value, attr, len);
}

static bool read_interface(struct weft_atlas *atlas)
{
	struct ifinfomsg head = { .ifi_index = atlas->index };
	struct nl_msg *msg = question(RTM_GETLINK, &head, sizeof(head));
	union weft_netlink_message *answer = &atlas->message;
	const struct ifinfomsg *found = ask(atlas, msg, msg, sizeof(head), answer);
	const struct nlattr *xdp, *attached;

	atlas->up = found && weft_netdev_flags_up(found->ifi_flags) &&
		    get(answer, sizeof(head), IFLA_ADDRESS, atlas->mac, ETH_ALEN) &&
		    get(answer, sizeof(head), IFLA_MTU, &atlas->mtu, sizeof(atlas->mtu));
	xdp = found ? nlmsg_find_attr(&answer->header, sizeof(head), IFLA_XDP) : NULL;
	attached = xdp ? nla_find(nla_data(xdp), nla_len(xdp), IFLA_XDP_ATTACHED) : NULL;
	atlas->has_program = attached && nla_get_u8(attached) != XDP_ATTACHED_NONE;
	return found;
}

/* The sockets are our own and not libnl's, so that a forked child closes them. */
int weft_atlas_open(struct weft_atlas *atlas, int index)
{
	const uint32_t groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR |
				RTMGRP_IPV4_ROUTE | RTMGRP_IPV4_RULE | RTMGRP_IPV6_IFADDR |
				RTMGRP_IPV6_ROUTE | 1U << (RTNLGRP_IPV6_RULE - 1);

	atlas->index = index;
	atlas->fd = weft_netlink_socket(0);
	atlas->news = weft_netlink_socket(groups);
	if (atlas->fd < 0 || atlas->news < 0)
		return atlas->fd < 0 ? atlas->fd : atlas->news;
	return read_interface(atlas) ? 0 : -ENODEV;
}

void weft_atlas_close(struct weft_atlas *atlas)
{
	weft_fd_close(&atlas->fd);
	weft_fd_close(&atlas->news);
}

static int ip_len(const struct weft_addr *addr)
{
	return addr->family == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* Rules and routes with several paths may go by the ports. */
static bool describe_flow(struct nl_msg *msg, const struct weft_addr *from,
			  const struct weft_addr *to)
{
	return !nla_put(msg, RTA_DST, ip_len(to), to->ip) &&
	       (weft_addr_is_wildcard(from) || !nla_put(msg, RTA_SRC, ip_len(from), from->ip)) &&
	       (!to->scope || !nla_put_u32(msg, RTA_OIF, ntohl(to->scope))) &&
	       !nla_put_u8(msg, RTA_IP_PROTO, IPPROTO_UDP) &&
	       !nla_put_u16(msg, RTA_SPORT, from->port) && !nla_put_u16(msg, RTA_DPORT, to->port);
}

static bool find_route(struct weft_atlas *atlas, const struct weft_addr *from,
		       const struct weft_addr *to, struct weft_hop *hop)
{
	const uint8_t bits = (uint8_t)(8 * ip_len(to));
	struct rtmsg head = { .rtm_family = weft_addr_af(to),
			      .rtm_dst_len = bits,
			      .rtm_src_len = weft_addr_is_wildcard(from) ? 0 : bits };
	struct nl_msg *msg = question(RTM_GETROUTE, &head, sizeof(head));
	union weft_netlink_message *answer = &atlas->message;
	const struct rtmsg *found = ask(atlas, msg, msg && describe_flow(msg, from, to),
					sizeof(head), answer);
	int index = 0;

	/* A tunnel, or a gateway of the other family, is left to the kernel. */
	if (!found || found->rtm_type != RTN_UNICAST ||
	    !get(answer, sizeof(head), RTA_OIF, &index, sizeof(index)) || index != atlas->index ||
	    nlmsg_find_attr(&answer->header, sizeof(head), RTA_ENCAP) ||
	    nlmsg_find_attr(&answer->header, sizeof(head), RTA_VIA))
		return false;
	hop->source = *from;
	hop->next = *to;
	get(answer, sizeof(head), RTA_GATEWAY, hop->next.ip, ip_len(to));
	return !weft_addr_is_wildcard(from) ||
	       get(answer, sizeof(head), RTA_PREFSRC, hop->source.ip, ip_len(to));
}

static bool find_neighbour(struct weft_atlas *atlas, struct weft_hop *hop)
{
	struct ndmsg head = { .ndm_family = weft_addr_af(&hop->next), .ndm_ifindex = atlas->index };
	struct nl_msg *msg = question(RTM_GETNEIGH, &head, sizeof(head));
	union weft_netlink_message *answer = &atlas->message;
	const struct ndmsg *found =
		ask(atlas, msg, msg && !nla_put(msg, NDA_DST, ip_len(&hop->next), hop->next.ip),
		    sizeof(head), answer);

	hop->stale = found && (found->ndm_state & NUD_STALE);
	return found && (found->ndm_state & KNOWN) &&
	       get(answer, sizeof(head), NDA_LLADDR, hop->mac, ETH_ALEN);
}

bool weft_atlas_find(struct weft_atlas *atlas, const struct weft_addr *from,
		     const struct weft_addr *to, struct weft_hop *hop)
{
	*hop = (struct weft_hop){ 0 };
	return atlas->up && find_route(atlas, from, to, hop) && find_neighbour(atlas, hop);
}

static bool is_of_neighbour(const union weft_netlink_message *news)
{
	return news->header.nlmsg_type == RTM_NEWNEIGH || news->header.nlmsg_type == RTM_DELNEIGH;
}

static bool read_neighbour(const struct weft_atlas *atlas, union weft_netlink_message *news,
			   struct weft_addr *addr)
{
	const struct ndmsg *head = nlmsg_data(&news->header);

	if (!nlmsg_valid_hdr(&news->header, sizeof(*head)) || head->ndm_ifindex != atlas->index)
		return false;
	*addr = weft_addr_any(head->ndm_family == AF_INET ? 4 : 6);
	return get(news, sizeof(*head), NDA_DST, addr->ip, ip_len(addr));
}

/* News only prompts a question, so it need not be complete, or true. */
void weft_atlas_update(struct weft_atlas *atlas,
		       void (*changed)(struct weft_atlas *atlas, const struct weft_addr *neighbour))
{
	struct weft_addr neighbour;
	union weft_netlink_message *news = &atlas->message;
	bool anything = false;

	for (int i = 0, ret; i < NEWS_MAX && (ret = receive(atlas->news, news)) != -EAGAIN; i++) {
		if (ret || !is_of_neighbour(news))
			anything = true;
		else if (read_neighbour(atlas, news, &neighbour))
			changed(atlas, &neighbour);
	}
	if (anything) {
		read_interface(atlas);
		changed(atlas, NULL);
	}
}
