/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating and freeing the tcp device's channels, and connecting their sockets. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/socket.h"
#include "base/param.h"
#include "dev/tclass.h"
#include "dev/tcp/handshake.h"
#include "dev/tcp/tcp.h"

void weft_tcp_end_handshake(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_handshake *handshake = tcp->handshake;

	tcp->net->handshake_count--;
	weft_tcp_end_incoming(tcp);
	weft_handshake_auth_close(&handshake->auth);
	free(handshake);
	tcp->handshake = NULL;
}

/* A child that is being forked may share the socket, so close() alone would leave it registered. */
void weft_tcp_chan_free(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_net *net = tcp->net;

	if (tcp->watched)
		weft_poller_unwatch(net->poller, tcp->fd);
	if (tcp->handshake) {
		weft_tcp_end_handshake(tcp);
	} else {
		weft_epoll_set(net->poll_fd, EPOLL_CTL_DEL, tcp->fd, 0, NULL);
		net->chan_count--;
		net->unwakeable_count -= tcp->wake.unwakeable;
	}
	if (net->last_active == tcp)
		net->last_active = NULL;
	weft_list_remove(&tcp->wake.entry);
	weft_list_remove(&tcp->tx.dirty_entry);
	weft_list_remove(&tcp->tx.unacked_entry);
	weft_tcp_path_fini(tcp);
	weft_tcp_drop_output(tcp);
	weft_tcp_drop_input(tcp);
	weft_aead_destroy(tcp->rx.parser.aead);
	weft_fd_close(&tcp->base.proof_fd);
	weft_fd_close(&tcp->fd);
	free(tcp);
}

bool weft_tcp_configure(const struct weft_transport *transport, int fd, uint8_t family)
{
	weft_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	weft_tcp_set_keepalive(fd);
	/* This bounds the handshake's retransmissions. No window can close before it ends. */
	weft_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)weft_params.timeout_ms);
	return weft_socket_set_tos(fd, family, weft_tclass_byte(transport->tclass, 0));
}

struct weft_tcp_chan *weft_tcp_chan_create(struct weft_tcp_ep *ep, int fd,
					   const union weft_sockaddr *peer, uint8_t expected)
{
	const struct weft_transport *transport = ep->base.transport;
	struct weft_tcp_net *net = ep->net;
	struct weft_tcp_chan *tcp = weft_alloc_cache_aligned(sizeof(*tcp));
	struct weft_tcp_handshake *handshake = calloc(1, sizeof(*handshake));

	if (!tcp || !handshake ||
	    (expected &&
	     weft_poller_watch(net->poller, EPOLL_CTL_ADD, fd, EPOLLIN, &handshake->event))) {
		free(tcp);
		free(handshake);
		weft_fd_close(&fd);
		return NULL;
	}
	net->handshake_count++;
	handshake->tcp = tcp;
	handshake->event.handle = weft_tcp_handshake_step;
	handshake->expected = expected;
	handshake->started_at = weft_now();
	weft_list_init(&handshake->entry);
	tcp->base.proof_fd = -1;
	tcp->net = net;
	tcp->ep = ep;
	tcp->fd = fd;
	tcp->watched = expected;
	tcp->handshake = handshake;
	tcp->peer = *peer;
	tcp->base.chan.is_stream = true;
	tcp->tx.coalescer.immediate_max = WEFT_IMMEDIATE_MAX;
	weft_list_init(&tcp->wake.entry);
	weft_list_init(&tcp->tx.dirty_entry);
	weft_list_init(&tcp->tx.unacked_entry);
	weft_tcp_path_init(&tcp->path);
	tcp->rx.parser.continuation = transport->callbacks->continuation;
	return tcp;
}

static bool has_other_net(const struct weft_tcp_ep *ep)
{
	return ep->base.transport->nets.count > 1;
}

bool weft_tcp_is_too_many(const struct weft_tcp_ep *ep, int fd)
{
	return has_other_net(ep) && !ep->base.transport->private_data &&
	       (rlim_t)fd > weft_fd_limit() / 4 * 3;
}

int weft_tcp_unless_transient(const struct weft_tcp_ep *ep, int error, uint32_t own)
{
	if (has_other_net(ep) || ep->base.transport->private_data ||
	    (ep->net->handshake_count <= own && weft_list_empty(&ep->base.transport->accepted)))
		return error;
	return error == -EMFILE || error == -ENFILE ? -FI_EAGAIN : error;
}

static int bind_source(int fd, union weft_sockaddr from)
{
	if (from.any.sa_family == AF_UNSPEC)
		return 0;
	*weft_sockaddr_port(&from) = 0;
	weft_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	return bind(fd, &from.any, sizeof(from)) ? -errno : 0;
}

union weft_sockaddr weft_tcp_name(int fd, bool of_peer)
{
	union weft_sockaddr name = { .in6 = { 0 } };
	socklen_t len = sizeof(name);

	if (!(of_peer ? getpeername(fd, &name.any, &len) : getsockname(fd, &name.any, &len)))
		weft_sockaddr_unmap(&name);
	return name;
}

int weft_tcp_attempt_error(const struct weft_transport *transport, int error)
{
	if (error != -ENETUNREACH && error != -EHOSTUNREACH && error != -ENETDOWN &&
	    error != -EADDRNOTAVAIL && error != -EINVAL && error != -EPERM && error != -EACCES)
		return error;
	/* A routing error ends the attempt, unless our own link is down for now. */
	return transport->link_down ? -FI_EAGAIN : -FI_EHOSTUNREACH;
}

int weft_tcp_start_connect(const struct weft_transport *transport, const struct weft_route *route)
{
	const union weft_sockaddr *to = &route->to;
	const int fd =
		WEFT_FD(socket(to->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	int ret = fd < 0 ? fd : bind_source(fd, route->from);

	if (!ret && !weft_tcp_configure(transport, fd, weft_sockaddr_family(to)))
		ret = -errno;
	if (!ret && connect(fd, &to->any, sizeof(*to)) && errno != EINPROGRESS)
		ret = -errno;
	return weft_fd_close_on_error(fd, ret);
}

static int start_handshake(struct weft_tcp_ep *ep, struct weft_conn *conn,
			   const struct weft_route *route)
{
	struct weft_transport *transport = ep->base.transport;
	struct weft_tcp_chan *tcp;
	int fd, ret = weft_net_conn_check_peer(transport, conn);

	if (ret)
		return ret;
	fd = weft_tcp_start_connect(transport, route);
	if (fd < 0)
		return weft_tcp_attempt_error(transport, fd);
	if (weft_tcp_is_too_many(ep, fd))
		return weft_fd_close_on_error(fd, -FI_EMFILE);
	tcp = weft_tcp_chan_create(ep, fd, &route->to, WEFT_DGRAM_COOKIE);
	if (!tcp)
		return -FI_ENOMEM;
	weft_net_chan_attach(transport, conn, &tcp->base, &weft_tcp_device);
	conn->state = WEFT_CONN_HELLO_SENT;
	tcp->handshake->id = weft_random() | 1;
	tcp->handshake->psk = weft_creds_psk_by_key(&transport->creds, conn->auth);
	return 0;
}

bool weft_tcp_is_queued(const struct weft_chan *chan)
{
	return weft_tcp_name(weft_tcp_chan(chan)->fd, true).any.sa_family != AF_UNSPEC;
}

bool weft_tcp_has_answer(const struct weft_chan *chan)
{
	const struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	return !tcp->handshake || tcp->handshake->answered;
}

int weft_tcp_connect(struct weft_net *base, struct weft_conn *conn, const struct weft_route *route)
{
	const int ret = start_handshake(weft_tcp_ep(base), conn, route);

	return weft_tcp_unless_transient(weft_tcp_ep(base), ret, conn->chan != NULL);
}
