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
#define PROBES_MAX 8
/* TCP_DEFER_ACCEPT: for this long, a connection that sends no data stays off the accept queue. */
#define DEFER_ACCEPT_SECONDS 30

static in_port_t *port_of(union weft_sockaddr *name)
{
	return name->any.sa_family == AF_INET ? &name->in.sin_port : &name->in6.sin6_port;
}

static int tcp_socket(const union weft_sockaddr *name)
{
	return WEFT_FD(socket(name->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/*
 * Listens on the same port number as the UDP socket if that is in FI_WEFT_PORT_RANGE. Otherwise
 * takes any port, because the application may want that TCP port itself.
 */
static bool bind_and_listen(int fd, union weft_sockaddr *name)
{
	const struct weft_port_range range = weft_allowed_ports();
	const uint16_t port = ntohs(*port_of(name));
	socklen_t len = sizeof(*name);

	if (port < range.low || port > range.high)
		*port_of(name) = 0;
	return (name->any.sa_family == AF_INET ||
		weft_socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) &&
	       weft_socket_set(fd, SOL_SOCKET, SO_RCVBUF, 1) &&
	       weft_socket_set(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_ACCEPT_SECONDS) &&
	       !bind(fd, &name->any, len) && !listen(fd, BACKLOG) &&
	       !getsockname(fd, &name->any, &len);
}

void weft_liveness_port_open(struct weft_liveness_port *liveness_port, int udp_fd)
{
	union weft_sockaddr name = { 0 };
	socklen_t len = sizeof(name);

	*liveness_port = (struct weft_liveness_port){ .fd = -1 };
	if (!weft_params.udp_witness || getsockname(udp_fd, &name.any, &len))
		return;
	liveness_port->fd = tcp_socket(&name);
	if (liveness_port->fd >= 0 && bind_and_listen(liveness_port->fd, &name)) {
		liveness_port->port = ntohs(*port_of(&name));
		return;
	}
	weft_info(EP_CTRL, "no TCP liveness port (%s); peers will detect our exit by ICMP only\n",
		  strerror(errno));
	weft_fd_close(&liveness_port->fd);
}

void weft_liveness_port_close(struct weft_liveness_port *liveness_port)
{
	weft_fd_close(&liveness_port->fd);
}

void weft_liveness_probe_end(struct weft_liveness_port *local, struct weft_liveness_probe *probe)
{
	local->probe_count -= probe->fd >= 0;
	weft_fd_close(&probe->fd);
}

static bool start_probe(struct weft_liveness_port *local, struct weft_liveness_probe *probe,
			const union weft_sockaddr *to)
{
	/* With a linger time of 0, close() resets the connection, and leaves no TIME_WAIT state. */
	static const struct linger reset_on_close = { .l_onoff = 1 };

	if (!weft_params.udp_witness || local->probe_count == PROBES_MAX)
		return false;
	probe->fd = tcp_socket(to);
	if (probe->fd < 0)
		return false;
	local->probe_count++;
	setsockopt(probe->fd, SOL_SOCKET, SO_LINGER, &reset_on_close, sizeof(reset_on_close));
	return true;
}

/* Starts a non-blocking connect. Called again, it returns the result of the first call. */
static int try_connect(int fd, const union weft_sockaddr *to)
{
	const int ret = (int)weft_syscall(SYS_connect, fd, to, sizeof(*to), 0, 0, 0);

	return ret == -EALREADY ? -EINPROGRESS : ret;
}

int weft_liveness_probe(struct weft_liveness_port *local, struct weft_liveness_probe *probe,
			union weft_sockaddr to, uint16_t port, uint64_t timeout)
{
	int ret = -EINPROGRESS;

	*port_of(&to) = htons(port);
	if (probe->fd < 0) {
		if (!start_probe(local, probe, &to))
			return -EAGAIN;
		probe->deadline = weft_now() + timeout;
		ret = try_connect(probe->fd, &to);
	}
	if (ret == -EINPROGRESS)
		ret = try_connect(probe->fd, &to);
	if (ret == -EINPROGRESS && weft_now() >= probe->deadline)
		ret = -ETIMEDOUT;
	if (ret != -EINPROGRESS)
		weft_liveness_probe_end(local, probe);
	return ret;
}
