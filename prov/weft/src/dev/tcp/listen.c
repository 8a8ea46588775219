/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accepting TCP connections.
 *
 * Trust: anybody can connect. A socket that has sent no acceptable HELLO costs one small structure,
 *        for at most WEFT_CONN_TIMEOUT, and only incoming_max() of them are kept.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/socket.h"
#include "base/os/spare_fd.h"
#include "dev/tcp/handshake.h"

#define INCOMING_MAX 256
/*
 * How long a caller has for its HELLO before it may be dropped for another. A real peer that is
 * dropped connects again.
 */
#define HELLO_GRACE (100 * WEFT_MS)
#define ACCEPTS_MAX 32
/* How long the listener is ignored for want of a resource. Callers wait in its backlog. */
#define ACCEPT_PAUSE (10 * WEFT_MS)
/* A peer's connection asks for progress only if no poll has come for this long. */
#define POLLING_GAP (50 * WEFT_US)

#define INCOMING(node) weft_container(node, struct weft_tcp_handshake, entry)

/* Callers that have sent no HELLO may hold half of what weft_tcp_is_too_many() leaves. */
static uint32_t incoming_max(void)
{
	return (uint32_t)weft_min(weft_max(weft_fd_limit() / 8, 1), INCOMING_MAX);
}

static void pause_accepting(struct weft_tcp_ep *ep)
{
	struct weft_poller *poller = ep->net->poller;

	weft_poller_unwatch(poller, ep->base.transport->tcp_fd);
	ep->accepting = false;
	weft_timer_reduce(poller, &ep->accept_timer, weft_now() + ACCEPT_PAUSE);
}

static int resume_accepting(struct weft_tcp_ep *ep)
{
	const int ret = ep->accepting ? 0 :
					weft_poller_watch(ep->net->poller, EPOLL_CTL_ADD,
							  ep->base.transport->tcp_fd, EPOLLIN,
							  &ep->listen_event);

	ep->accepting = !ret;
	return ret;
}

void weft_tcp_end_incoming(struct weft_tcp_chan *tcp)
{
	if (weft_list_empty(&tcp->handshake->entry))
		return;
	weft_list_detach(&tcp->handshake->entry);
	/* A listener that has paused for too many such callers need not wait for its timer. */
	if (--tcp->ep->incoming_count == INCOMING_MAX / 2)
		resume_accepting(tcp->ep);
}

static void on_timer(struct weft_timer *timer)
{
	struct weft_tcp_ep *ep = weft_container(timer, struct weft_tcp_ep, accept_timer);
	const uint64_t now = weft_now();

	weft_list_each(node, &ep->incoming) {
		const uint64_t deadline = INCOMING(node)->started_at + WEFT_CONN_TIMEOUT;

		if (now < deadline) {
			weft_timer_set(ep->net->poller, timer, deadline);
			break;
		}
		weft_tcp_chan_free(INCOMING(node)->tcp);
	}
	if (resume_accepting(ep))
		pause_accepting(ep);
}

/* Under FI_WEFT_IFACE, a listener for several IP addresses is on the wildcard all the same. */
static bool is_at_allowed_ip(const struct weft_transport *transport, int fd)
{
	union weft_sockaddr name;
	struct weft_addr called;

	if (weft_addr_is_wildcard(&transport->bound))
		return true;
	name = weft_tcp_name(fd, false);
	called = weft_addr_of(&name);
	return weft_addr_has_ip(&transport->addr, &called);
}

static void add_incoming(struct weft_tcp_ep *ep, int fd, const union weft_sockaddr *peer)
{
	const struct weft_addr source = weft_addr_of(peer);
	struct weft_tcp_handshake *handshake;
	struct weft_tcp_chan *tcp;

	if (!is_at_allowed_ip(ep->base.transport, fd)) {
		ep->stat.conns_rejected++;
		weft_tcp_send_msg(fd, weft_handshake_reject(0, -FI_ECONNREFUSED), NULL);
		weft_fd_close(&fd);
		return;
	}
	tcp = weft_tcp_chan_create(ep, fd, peer, WEFT_DGRAM_HELLO);
	if (!tcp)
		return;
	if (!ep->options_inherited)
		weft_tcp_configure(ep->base.transport, fd, weft_sockaddr_family(peer));
	handshake = tcp->handshake;
	handshake->cookie = weft_random() | 1;
	weft_list_append(&ep->incoming, &handshake->entry);
	ep->incoming_count++;
	weft_timer_reduce(ep->net->poller, &ep->accept_timer,
			  handshake->started_at + WEFT_CONN_TIMEOUT);

	if (weft_tcp_send_msg(fd,
			      weft_handshake_cookie(&ep->base.transport->creds, 0,
						    handshake->cookie, source),
			      NULL))
		weft_tcp_chan_free(tcp);
}

static int accept_socket(const struct weft_tcp_ep *ep, union weft_sockaddr *peer)
{
	socklen_t len = sizeof(*peer);
	const int fd = WEFT_FD(accept4(ep->base.transport->tcp_fd, &peer->any, &len,
				       SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd >= 0)
		weft_sockaddr_unmap(peer);
	return fd;
}

/* With no descriptor free, uses the spare one to tell a peer so. Returns false if that fails. */
static bool reject_for_descriptors(struct weft_tcp_ep *ep)
{
	union weft_sockaddr peer;
	bool rejected;
	int fd;

	weft_spare_fd_close();
	fd = accept_socket(ep, &peer);
	rejected = fd >= 0;
	if (rejected) {
		const int error = weft_tcp_unless_transient(ep, -EMFILE, 0);

		ep->stat.conns_rejected += error != -FI_EAGAIN;
		weft_tcp_send_msg(fd, weft_handshake_reject(0, error), NULL);
	}
	weft_fd_close(&fd);
	weft_spare_fd_reopen();
	return rejected;
}

/* Returns false if the oldest incoming socket still has time for its HELLO. */
static bool drop_oldest_incoming(const struct weft_tcp_ep *ep)
{
	const struct weft_tcp_handshake *oldest = INCOMING(ep->incoming.next);

	if (weft_now() - oldest->started_at < HELLO_GRACE)
		return false;
	weft_tcp_chan_free(oldest->tcp);
	return true;
}

static void accept_callers(struct weft_tcp_ep *ep)
{
	const uint32_t max = incoming_max();

	if (weft_transport_is_full(ep->base.transport) ||
	    (ep->incoming_count >= max && !drop_oldest_incoming(ep))) {
		pause_accepting(ep);
		return;
	}
	for (int i = 0; i < ACCEPTS_MAX && ep->incoming_count < max; i++) {
		union weft_sockaddr peer = { 0 };
		const int fd = accept_socket(ep, &peer);

		ep->options_inherited |= fd == -EAGAIN;
		if (fd >= 0) {
			add_incoming(ep, fd, &peer);
		} else if (fd == -EAGAIN ||
			   ((fd == -EMFILE || fd == -ENFILE) && reject_for_descriptors(ep))) {
			return;
		} else if (weft_is_resource_error(fd)) {
			pause_accepting(ep);
			return;
		}
	}
}

static void on_caller(struct weft_event *event)
{
	struct weft_tcp_ep *ep = weft_container(event, struct weft_tcp_ep, listen_event);
	const struct weft_tcp_net *net = ep->net;

	accept_callers(ep);
	net->poller->peer_waiting |= net->chan_count && weft_now() - net->poll_time > POLLING_GAP;
}

int weft_tcp_listen(struct weft_tcp_ep *ep)
{
	const struct weft_transport *transport = ep->base.transport;
	int ret;

	if (transport->tcp_fd < 0)
		return 0;
	/* The listener's class marks the SYN-ACKs, of whichever families it has. */
	weft_tcp_configure(transport, transport->tcp_fd, 4);
	weft_socket_set_tos(transport->tcp_fd, 6, weft_tclass_byte(transport->tclass, 0));
	ep->listen_event.handle = on_caller;
	ret = weft_timer_add(ep->net->poller, &ep->accept_timer, on_timer);
	return ret ? ret : resume_accepting(ep);
}

void weft_tcp_unlisten(struct weft_tcp_ep *ep)
{
	weft_list_each(node, &ep->incoming)
		weft_tcp_chan_free(INCOMING(node)->tcp);
	weft_poller_unwatch(ep->net->poller, ep->base.transport->tcp_fd);
	weft_timer_remove(ep->net->poller, &ep->accept_timer);
}
