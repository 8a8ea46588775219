/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/mcast.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "base/syscall.h"
#include "dev/udp/mcast_membership.h"

#define READY_MAX 16

struct member {
	struct weft_mcast_group group;
	struct weft_ip_membership *membership;
	int ifindex; /* the interface that the member has joined on, or 0 */
	int fd; /* receiving socket, or -1 */
};

struct sockets {
	struct weft_mcast_set set;
	int tx_fd;
	int epoll_fd; /* epoll set of the members' receiving sockets */
	struct epoll_event ready[READY_MAX];
	size_t ready_count;
	size_t next_ready;
};

/* Buffer for the one control message that is sent or received: IP_PKTINFO or IPV6_PKTINFO. */
union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static struct sockets *sockets_of(struct weft_mcast_set *set)
{
	return weft_container(set, struct sockets, set);
}

static struct member *member_of(const struct weft_mcast_group *group)
{
	return weft_container(group, struct member, group);
}

static int open_socket(const struct weft_transport *transport)
{
	const int family = weft_addr_af(&transport->addr);

	return WEFT_FD(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static socklen_t group_sockaddr(const struct weft_transport *transport,
				const struct weft_mcast_group *group, union weft_sockaddr *name)
{
	struct weft_addr addr = group->addr;

	addr.port = htons((uint16_t)weft_params.multicast_port);
	addr.scope = htonl((uint32_t)transport->ifindex);
	return (socklen_t)weft_addr_encode(&addr, FI_SOCKADDR, name, sizeof(*name));
}

/*
 * Sets the options of the sending socket. A group's path MTU cannot be discovered, so IP may
 * fragment long datagrams. The socket is never read, so its receive buffer is minimal.
 */
static bool configure_sender(const struct weft_transport *transport, int fd)
{
	const int hops = transport->remote ? (int)weft_params.multicast_hops : 0;

	if (!weft_socket_set(fd, SOL_SOCKET, SO_SNDBUF, (int)weft_params.udp_buffer) ||
	    !weft_socket_set(fd, SOL_SOCKET, SO_RCVBUF, 0) ||
	    !weft_socket_set_tos(fd, transport->addr.family,
				 weft_tclass_byte(transport->tclass, 0)))
		return false;
	if (transport->addr.family == 4)
		return weft_socket_set(fd, IPPROTO_IP, IP_MULTICAST_TTL, hops) &&
		       weft_socket_set(fd, IPPROTO_IP, IP_MULTICAST_LOOP, transport->local) &&
		       weft_socket_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT);
	return weft_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hops) &&
	       weft_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, transport->local);
}

static void free_sockets(struct sockets *sockets)
{
	weft_fd_close(&sockets->epoll_fd);
	weft_fd_close(&sockets->tx_fd);
	free(sockets);
}

static int udp_open(struct weft_transport *transport, struct weft_mcast_set **set)
{
	struct sockets *sockets = calloc(1, sizeof(*sockets));
	int ret;

	if (!sockets)
		return -ENOMEM;
	sockets->tx_fd = open_socket(transport);
	sockets->epoll_fd = weft_epoll_open();
	if (sockets->tx_fd < 0 || sockets->epoll_fd < 0)
		ret = sockets->tx_fd < 0 ? sockets->tx_fd : sockets->epoll_fd;
	else if (!configure_sender(transport, sockets->tx_fd))
		ret = -errno;
	else
		ret = weft_epoll_set(transport->poller->data_fd, EPOLL_CTL_ADD, sockets->epoll_fd,
				     EPOLLIN, &transport->udp_event);
	if (ret)
		free_sockets(sockets);
	else
		*set = &sockets->set;
	return ret;
}

static void udp_close(struct weft_mcast_set *set)
{
	weft_epoll_set(set->transport->poller->data_fd, EPOLL_CTL_DEL, sockets_of(set)->epoll_fd, 0,
		       NULL);
	free_sockets(sockets_of(set));
}

/*
 * Opens the member's receiving socket. That socket does not join the group itself: by default
 * (IP_MULTICAST_ALL) a socket receives any group that another socket on the host has joined.
 */
static int open_rx_socket(struct sockets *sockets, struct member *member)
{
	const struct weft_transport *transport = sockets->set.transport;
	const bool v4 = transport->addr.family == 4;
	union weft_sockaddr name;
	const socklen_t len = group_sockaddr(transport, &member->group, &name);

	member->fd = open_socket(transport);
	if (member->fd < 0)
		return member->fd;
	if (!weft_socket_set(member->fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    !weft_socket_set(member->fd, SOL_SOCKET, SO_RCVBUF, (int)weft_params.udp_buffer) ||
	    !weft_socket_set(member->fd, v4 ? IPPROTO_IP : IPPROTO_IPV6,
			     v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1) ||
	    bind(member->fd, &name.any, len))
		return -errno;
	return weft_epoll_set(sockets->epoll_fd, EPOLL_CTL_ADD, member->fd, EPOLLIN, member);
}

static void detach(struct sockets *sockets, struct member *member)
{
	if (member->fd >= 0)
		weft_epoll_set(sockets->epoll_fd, EPOLL_CTL_DEL, member->fd, 0, NULL);
	weft_fd_close(&member->fd);
	weft_ip_membership_put(&member->membership);
	member->ifindex = 0;
	sockets->ready_count = 0;
}

/*
 * A send-only member also joins if the transport is limited to this host: the kernel keeps a
 * datagram with a hop limit of 0 off the wire only if the host is a member of the group.
 */
static bool needs_membership(const struct weft_transport *transport, const struct member *member)
{
	return member->group.receives || !transport->remote;
}

/*
 * Leaves the group while the physical link is down, and joins again when it is up. A switch forgets
 * its members when a link goes down, and the kernel sends a new IGMP or MLD report only after the
 * host's last member has left.
 */
static int follow_link_state(const struct weft_transport *transport, struct member *member)
{
	if (transport->link_down)
		weft_ip_membership_put(&member->membership);
	else if (!member->membership && needs_membership(transport, member))
		return weft_ip_membership_get(transport, &member->group.addr, &member->membership);
	return 0;
}

static int attach(struct sockets *sockets, struct member *member)
{
	const struct weft_transport *transport = sockets->set.transport;
	int ret = member->group.receives ? open_rx_socket(sockets, member) : 0;

	if (!ret)
		ret = follow_link_state(transport, member);
	if (ret)
		detach(sockets, member);
	else
		member->ifindex = transport->ifindex;
	return ret;
}

static int udp_join(struct weft_mcast_set *set, const struct weft_mcast_group *attr,
		    struct weft_mcast_group **group)
{
	struct member *member = malloc(sizeof(*member));
	int ret;

	if (!member)
		return -ENOMEM;
	*member = (struct member){ .group = *attr, .fd = -1 };
	ret = attach(sockets_of(set), member);
	if (ret)
		free(member);
	else
		*group = &member->group;
	return ret;
}

static void udp_leave(struct weft_mcast_set *set, struct weft_mcast_group *group)
{
	detach(sockets_of(set), member_of(group));
	free(member_of(group));
}

static int udp_rejoin(struct weft_mcast_set *set, struct weft_mcast_group *group)
{
	const struct weft_transport *transport = set->transport;
	struct member *member = member_of(group);

	if (member->ifindex == transport->ifindex)
		return transport->ifindex ? follow_link_state(transport, member) : 0;
	detach(sockets_of(set), member);
	return transport->ifindex ? attach(sockets_of(set), member) : 0;
}

static size_t put_control(union control *control, int level, int type, const void *data, size_t len)
{
	control->header.cmsg_level = level;
	control->header.cmsg_type = type;
	control->header.cmsg_len = CMSG_LEN(len);
	memcpy(CMSG_DATA(&control->header), data, len);
	return CMSG_SPACE(len);
}

/* Writes a control message that selects the interface and source address. Returns its length. */
static size_t put_pktinfo(union control *control, const struct weft_transport *transport)
{
	struct in_pktinfo v4 = { .ipi_ifindex = transport->ifindex };
	struct in6_pktinfo v6 = { .ipi6_ifindex = (unsigned int)transport->ifindex };

	if (transport->addr.family == 4) {
		memcpy(&v4.ipi_spec_dst, transport->addr.ip, sizeof(v4.ipi_spec_dst));
		return put_control(control, IPPROTO_IP, IP_PKTINFO, &v4, sizeof(v4));
	}
	memcpy(&v6.ipi6_addr, transport->addr.ip, sizeof(v6.ipi6_addr));
	return put_control(control, IPPROTO_IPV6, IPV6_PKTINFO, &v6, sizeof(v6));
}

static int udp_send(struct weft_mcast_set *set, const struct weft_mcast_group *group, size_t len)
{
	const struct member *member = member_of(group);
	union control control = { .space = "" };
	struct iovec bytes = { set->dgram, len };
	union weft_sockaddr name;
	const struct msghdr msg = { .msg_name = &name,
				    .msg_namelen = group_sockaddr(set->transport, group, &name),
				    .msg_iov = &bytes,
				    .msg_iovlen = 1,
				    .msg_control = &control,
				    .msg_controllen = put_pktinfo(&control, set->transport) };
	long ret;

	if (!member->ifindex || (!set->transport->remote && !member->membership))
		return -ENETDOWN;
	ret = weft_syscall(SYS_sendmsg, sockets_of(set)->tx_fd, &msg, 0, 0, 0, 0);
	return ret < 0 ? (int)ret : 0;
}

static void udp_poll(struct weft_mcast_set *set)
{
	struct sockets *sockets = sockets_of(set);
	const long count = weft_syscall(SYS_epoll_pwait, sockets->epoll_fd, sockets->ready,
					READY_MAX, 0, 0, 0);

	sockets->ready_count = count > 0 ? (size_t)count : 0;
}

static int interface_of(const struct msghdr *msg)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(msg);
	struct in_pktinfo v4;
	struct in6_pktinfo v6;

	if (!header)
		return 0;
	if (header->cmsg_level == IPPROTO_IP) {
		memcpy(&v4, CMSG_DATA(header), sizeof(v4));
		return v4.ipi_ifindex;
	}
	memcpy(&v6, CMSG_DATA(header), sizeof(v6));
	return (int)v6.ipi6_ifindex;
}

static int read_from(struct weft_mcast_set *set, const struct member *member,
		     struct weft_mcast_rx *rx)
{
	union control control = { .space = "" };
	struct iovec bytes = { set->dgram, sizeof(set->dgram) };
	union weft_sockaddr name = { 0 };
	struct msghdr msg = { .msg_name = &name,
			      .msg_namelen = sizeof(name),
			      .msg_iov = &bytes,
			      .msg_iovlen = 1,
			      .msg_control = &control,
			      .msg_controllen = sizeof(control) };
	const long len = weft_syscall(SYS_recvmsg, member->fd, &msg, 0, 0, 0, 0);

	if (len < 0)
		return -EAGAIN;
	*rx = (struct weft_mcast_rx){ .group = &member->group,
				      .bytes = set->dgram,
				      .len = (size_t)len };
	/* Drop datagrams from other interfaces, where another process may have joined the group. */
	if (interface_of(&msg) != member->ifindex ||
	    weft_addr_decode(&rx->source, FI_SOCKADDR, &name, sizeof(name)) < 0)
		return -ENODEV;
	return 0;
}

/* Reads the ready sockets round-robin, so that a flood in one group does not starve the others. */
static int udp_receive(struct weft_mcast_set *set, struct weft_mcast_rx *rx)
{
	struct sockets *sockets = sockets_of(set);

	while (sockets->ready_count) {
		struct epoll_event *event =
			&sockets->ready[sockets->next_ready++ % sockets->ready_count];
		const int ret = read_from(set, event->data.ptr, rx);

		if (ret != -EAGAIN)
			return ret;
		*event = sockets->ready[--sockets->ready_count];
	}
	return -EAGAIN;
}

const struct weft_mcast_ops weft_udp_mcast_ops = {
	.open = udp_open,
	.join = udp_join,
	.leave = udp_leave,
	.close = udp_close,
	.rejoin = udp_rejoin,
	.send = udp_send,
	.poll = udp_poll,
	.receive = udp_receive,
};
