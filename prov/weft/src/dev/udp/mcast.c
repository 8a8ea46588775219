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
	struct weft_group group;
	struct weft_membership *membership;
	int ifindex; /* that it is attached to, or 0 */
	int fd; /* if it receives */
};

struct sockets {
	struct weft_groups groups;
	int sender;
	int epoll; /* of the members' sockets */
	struct epoll_event ready[READY_MAX];
	size_t ready_count;
	size_t turn;
};

/* Room for the one control message that goes either way, which names the interface. */
union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static struct sockets *sockets_of(struct weft_groups *groups)
{
	return weft_container(groups, struct sockets, groups);
}

static struct member *member_of(const struct weft_group *group)
{
	return weft_container(group, struct member, group);
}

static int open_socket(const struct weft_port *port)
{
	const int family = weft_addr_af(&port->addr);

	return WEFT_FD(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static socklen_t name_of(const struct weft_port *port, const struct weft_group *group,
			 union weft_sockaddr *name)
{
	struct weft_addr addr = group->addr;

	addr.port = htons((uint16_t)weft_params.multicast_port);
	addr.scope = htonl((uint32_t)port->ifindex);
	return (socklen_t)weft_addr_encode(&addr, FI_SOCKADDR, name, sizeof(*name));
}

/* Nobody could tell a group's path MTU, so long datagrams go in fragments. Nobody reads @fd. */
static bool configure_sender(const struct weft_port *port, int fd)
{
	const int hops = port->remote ? (int)weft_params.multicast_hops : 0;

	if (!weft_socket_set(fd, SOL_SOCKET, SO_SNDBUF, (int)weft_params.udp_buffer) ||
	    !weft_socket_set(fd, SOL_SOCKET, SO_RCVBUF, 0) ||
	    !weft_socket_set_tos(fd, port->addr.family, weft_tclass_byte(port->tclass, 0)))
		return false;
	if (port->addr.family == 4)
		return weft_socket_set(fd, IPPROTO_IP, IP_MULTICAST_TTL, hops) &&
		       weft_socket_set(fd, IPPROTO_IP, IP_MULTICAST_LOOP, port->local) &&
		       weft_socket_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT);
	return weft_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hops) &&
	       weft_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, port->local);
}

static void release(struct sockets *sockets)
{
	weft_fd_close(&sockets->epoll);
	weft_fd_close(&sockets->sender);
	free(sockets);
}

static int udp_open(struct weft_port *port, struct weft_groups **groups)
{
	struct sockets *sockets = calloc(1, sizeof(*sockets));
	int ret;

	if (!sockets)
		return -ENOMEM;
	sockets->sender = open_socket(port);
	sockets->epoll = weft_epoll_open();
	if (sockets->sender < 0 || sockets->epoll < 0)
		ret = sockets->sender < 0 ? sockets->sender : sockets->epoll;
	else if (!configure_sender(port, sockets->sender))
		ret = -errno;
	else
		ret = weft_epoll_set(port->data_fd, EPOLL_CTL_ADD, sockets->epoll, EPOLLIN,
				     &port->net);
	if (ret)
		release(sockets);
	else
		*groups = &sockets->groups;
	return ret;
}

static void udp_close(struct weft_groups *groups)
{
	weft_epoll_set(groups->port->data_fd, EPOLL_CTL_DEL, sockets_of(groups)->epoll, 0, NULL);
	release(sockets_of(groups));
}

/* It need not join: by default a socket hears a group that any other has joined. */
static int listen_to(struct sockets *sockets, struct member *member)
{
	const struct weft_port *port = sockets->groups.port;
	const bool four = port->addr.family == 4;
	union weft_sockaddr name;
	const socklen_t len = name_of(port, &member->group, &name);

	member->fd = open_socket(port);
	if (member->fd < 0)
		return member->fd;
	if (!weft_socket_set(member->fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    !weft_socket_set(member->fd, SOL_SOCKET, SO_RCVBUF, (int)weft_params.udp_buffer) ||
	    !weft_socket_set(member->fd, four ? IPPROTO_IP : IPPROTO_IPV6,
			     four ? IP_PKTINFO : IPV6_RECVPKTINFO, 1) ||
	    bind(member->fd, &name.any, len))
		return -errno;
	return weft_epoll_set(sockets->epoll, EPOLL_CTL_ADD, member->fd, EPOLLIN, member);
}

static void detach(struct sockets *sockets, struct member *member)
{
	if (member->fd >= 0)
		weft_epoll_set(sockets->epoll, EPOLL_CTL_DEL, member->fd, 0, NULL);
	weft_fd_close(&member->fd);
	weft_membership_release(&member->membership);
	member->ifindex = 0;
	sockets->ready_count = 0;
}

/* The kernel keeps a datagram with no hops off the wire only if this host is a member. */
static bool needs_membership(const struct weft_port *port, const struct member *member)
{
	return member->group.receives || !port->remote;
}

/*
 * A switch forgets its members when a link goes down, and the kernel tells it again only if the
 * host's last member leaves. So all leave for as long as the link is down.
 */
static int follow_link(const struct weft_port *port, struct member *member)
{
	if (port->link_down)
		weft_membership_release(&member->membership);
	else if (!member->membership && needs_membership(port, member))
		return weft_membership_hold(port, &member->group.addr, &member->membership);
	return 0;
}

static int attach(struct sockets *sockets, struct member *member)
{
	const struct weft_port *port = sockets->groups.port;
	int ret = member->group.receives ? listen_to(sockets, member) : 0;

	if (!ret)
		ret = follow_link(port, member);
	if (ret)
		detach(sockets, member);
	else
		member->ifindex = port->ifindex;
	return ret;
}

static int udp_join(struct weft_groups *groups, const struct weft_group *wanted,
		    struct weft_group **group)
{
	struct member *member = malloc(sizeof(*member));
	int ret;

	if (!member)
		return -ENOMEM;
	*member = (struct member){ .group = *wanted, .fd = -1 };
	ret = attach(sockets_of(groups), member);
	if (ret)
		free(member);
	else
		*group = &member->group;
	return ret;
}

static void udp_leave(struct weft_groups *groups, struct weft_group *group)
{
	detach(sockets_of(groups), member_of(group));
	free(member_of(group));
}

static int udp_relink(struct weft_groups *groups, struct weft_group *group)
{
	const struct weft_port *port = groups->port;
	struct member *member = member_of(group);

	if (member->ifindex == port->ifindex)
		return port->ifindex ? follow_link(port, member) : 0;
	detach(sockets_of(groups), member);
	return port->ifindex ? attach(sockets_of(groups), member) : 0;
}

static size_t put_control(union control *control, int level, int type, const void *data, size_t len)
{
	control->header.cmsg_level = level;
	control->header.cmsg_type = type;
	control->header.cmsg_len = CMSG_LEN(len);
	memcpy(CMSG_DATA(&control->header), data, len);
	return CMSG_SPACE(len);
}

/* Names the interface and the source address. Returns the length of the message. */
static size_t steer(union control *control, const struct weft_port *port)
{
	struct in_pktinfo four = { .ipi_ifindex = port->ifindex };
	struct in6_pktinfo six = { .ipi6_ifindex = (unsigned int)port->ifindex };

	if (port->addr.family == 4) {
		memcpy(&four.ipi_spec_dst, port->addr.ip, sizeof(four.ipi_spec_dst));
		return put_control(control, IPPROTO_IP, IP_PKTINFO, &four, sizeof(four));
	}
	memcpy(&six.ipi6_addr, port->addr.ip, sizeof(six.ipi6_addr));
	return put_control(control, IPPROTO_IPV6, IPV6_PKTINFO, &six, sizeof(six));
}

static int udp_send(struct weft_groups *groups, const struct weft_group *group, size_t len)
{
	const struct member *member = member_of(group);
	union control control = { .space = "" };
	struct iovec bytes = { groups->gram, len };
	union weft_sockaddr name;
	const struct msghdr msg = { .msg_name = &name,
				    .msg_namelen = name_of(groups->port, group, &name),
				    .msg_iov = &bytes,
				    .msg_iovlen = 1,
				    .msg_control = &control,
				    .msg_controllen = steer(&control, groups->port) };
	long ret;

	if (!member->ifindex || (!groups->port->remote && !member->membership))
		return -ENETDOWN;
	ret = weft_syscall(SYS_sendmsg, sockets_of(groups)->sender, &msg, 0, 0, 0, 0);
	return ret < 0 ? (int)ret : 0;
}

static void udp_look(struct weft_groups *groups)
{
	struct sockets *sockets = sockets_of(groups);
	const long count = weft_syscall(SYS_epoll_pwait, sockets->epoll, sockets->ready, READY_MAX,
					0, 0, 0);

	sockets->ready_count = count > 0 ? (size_t)count : 0;
}

static int interface_of(const struct msghdr *msg)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(msg);
	struct in_pktinfo four;
	struct in6_pktinfo six;

	if (!header)
		return 0;
	if (header->cmsg_level == IPPROTO_IP) {
		memcpy(&four, CMSG_DATA(header), sizeof(four));
		return four.ipi_ifindex;
	}
	memcpy(&six, CMSG_DATA(header), sizeof(six));
	return (int)six.ipi6_ifindex;
}

static int read_from(struct weft_groups *groups, const struct member *member,
		     struct weft_group_arrival *arrival)
{
	union control control = { .space = "" };
	struct iovec bytes = { groups->gram, sizeof(groups->gram) };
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
	*arrival = (struct weft_group_arrival){ .group = &member->group,
						.bytes = groups->gram,
						.len = (size_t)len };
	/* Somebody else on this host may have joined the group on another network. */
	if (interface_of(&msg) != member->ifindex ||
	    weft_addr_decode(&arrival->source, FI_SOCKADDR, &name, sizeof(name)) < 0)
		return -ENODEV;
	return 0;
}

/* The groups take turns, so that a flood in one does not starve the others. */
static int udp_receive(struct weft_groups *groups, struct weft_group_arrival *arrival)
{
	struct sockets *sockets = sockets_of(groups);

	while (sockets->ready_count) {
		struct epoll_event *event = &sockets->ready[sockets->turn++ % sockets->ready_count];
		const int ret = read_from(groups, event->data.ptr, arrival);

		if (ret != -EAGAIN)
			return ret;
		*event = sockets->ready[--sockets->ready_count];
	}
	return -EAGAIN;
}

const struct weft_group_ops weft_udp_group_ops = {
	.open = udp_open,
	.join = udp_join,
	.leave = udp_leave,
	.close = udp_close,
	.relink = udp_relink,
	.send = udp_send,
	.look = udp_look,
	.receive = udp_receive,
};
