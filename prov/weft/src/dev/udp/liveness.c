/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/liveness.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/net/iface_filter.h"
#include "base/os/fd.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "base/syscall.h"

#define BACKLOG 128
#define KNOCKS_MAX 8
/* For so many seconds, a connection that sends nothing is not queued for accepting. */
#define DEFER 30

static in_port_t *port_of(union weft_sockaddr *name)
{
	return name->any.sa_family == AF_INET ? &name->in.sin_port : &name->in6.sin6_port;
}

static int tcp_socket(const union weft_sockaddr *name)
{
	return WEFT_FD(socket(name->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/* Outside a range that is set aside for weft, the program may want the UDP port's number itself. */
static bool listen_beside(int fd, union weft_sockaddr *name)
{
	const struct weft_port_range range = weft_wanted_ports();
	const uint16_t port = ntohs(*port_of(name));
	socklen_t len = sizeof(*name);

	if (port < range.low || port > range.high)
		*port_of(name) = 0;
	return (name->any.sa_family == AF_INET ||
		weft_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
	       weft_socket_set(fd, SOL_SOCKET, SO_RCVBUF, 1) &&
	       weft_socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER) &&
	       !bind(fd, &name->any, len) && !listen(fd, BACKLOG) &&
	       !getsockname(fd, &name->any, &len);
}

void weft_witness_open(struct weft_witness *witness, int udp_fd)
{
	union weft_sockaddr name = { 0 };
	socklen_t len = sizeof(name);

	*witness = (struct weft_witness){ .fd = -1 };
	if (!weft_params.udp_witness || getsockname(udp_fd, &name.any, &len))
		return;
	witness->fd = tcp_socket(&name);
	if (witness->fd >= 0 && listen_beside(witness->fd, &name)) {
		witness->port = ntohs(*port_of(&name));
		return;
	}
	weft_info(EP_CTRL, "no TCP port (%s): other hosts will learn of our death by ICMP alone\n",
		  strerror(errno));
	weft_fd_close(&witness->fd);
}

void weft_witness_close(struct weft_witness *witness)
{
	weft_fd_close(&witness->fd);
}

void weft_knock_end(struct weft_witness *ours, struct weft_knock *knock)
{
	ours->knocks -= knock->fd >= 0;
	weft_fd_close(&knock->fd);
}

static bool start(struct weft_witness *ours, struct weft_knock *knock,
		  const union weft_sockaddr *to)
{
	/* Closing then resets the connection, and neither kernel remembers it. */
	static const struct linger abrupt = { .l_onoff = 1 };

	if (!weft_params.udp_witness || ours->knocks == KNOCKS_MAX)
		return false;
	knock->fd = tcp_socket(to);
	if (knock->fd < 0)
		return false;
	ours->knocks++;
	setsockopt(knock->fd, SOL_SOCKET, SO_LINGER, &abrupt, sizeof(abrupt));
	return true;
}

/* Connecting again tells how the first try has ended. */
static int try_connect(int fd, const union weft_sockaddr *to)
{
	const int ret = (int)weft_syscall(SYS_connect, fd, to, sizeof(*to), 0, 0, 0);

	return ret == -EALREADY ? -EINPROGRESS : ret;
}

int weft_knock(struct weft_witness *ours, struct weft_knock *knock, union weft_sockaddr to,
	       uint16_t port, uint64_t patience)
{
	int ret = -EINPROGRESS;

	*port_of(&to) = htons(port);
	if (knock->fd < 0) {
		if (!start(ours, knock, &to))
			return -EAGAIN;
		knock->end = weft_now() + patience;
		ret = try_connect(knock->fd, &to);
	}
	if (ret == -EINPROGRESS)
		ret = try_connect(knock->fd, &to);
	if (ret == -EINPROGRESS && weft_now() >= knock->end)
		ret = -ETIMEDOUT;
	if (ret != -EINPROGRESS)
		weft_knock_end(ours, knock);
	return ret;
}
