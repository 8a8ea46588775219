/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Waking a peer that has left libfabric in the middle of a transfer.
 *
 * Input on an established connection wakes no thread, since most of it can wait for the peer's next
 * call. An endpoint that polls, and has waited a few round trips for something that only the peer's
 * progress can send, connects to the peer's listener and resets that connection. Any new connection
 * wakes the service thread, which then makes progress.
 */
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/oversubscribed.h"
#include "dev/tcp/net.h"

#define CHECK_PERIOD (50 * WEFT_US)
/* The silence before the first wake-up is this, plus a few round trips. */
#define DELAY_MIN (150 * WEFT_US)
#define DELAY_ROUND_TRIPS 3
#define DELAY_BACKOFF 8
/* With more ranks than cores a silent peer is waiting for a core, which a wake-up would take. */
#define DELAY_OVERSUBSCRIBED (100 * WEFT_MS)

static struct tcp_info info_of(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len);
	return info;
}

static void wake_peer(struct weft_tcp_chan *tcp)
{
	/* With a linger time of 0, close() resets the connection, and leaves no TIME_WAIT state. */
	static const struct linger reset_on_close = { .l_onoff = 1 };
	struct weft_tcp_net *net = tcp->net;
	union weft_sockaddr to = tcp->peer;

	*(to.any.sa_family == AF_INET ? &to.in.sin_port :
					&to.in6.sin6_port) = htons(tcp->wake.port);
	weft_fd_close(&net->wake_fd);
	net->wake_fd = weft_tcp_start_connect(net->base.transport, &to);
	if (net->wake_fd >= 0)
		setsockopt(net->wake_fd, SOL_SOCKET, SO_LINGER, &reset_on_close,
			   sizeof(reset_on_close));
}

static bool is_waiting(const struct weft_tcp_chan *tcp)
{
	const struct weft_chan *chan = &tcp->base.chan;

	return tcp->wake.port && !chan->error &&
	       (tcp->rx.parser.body_left || !weft_tcp_parser_is_empty(&tcp->rx.parser) ||
		chan->transport->callbacks->awaits_peer(chan->conn));
}

/* Returns true if it has woken the peer. */
static bool check_chan(struct weft_tcp_chan *tcp, uint64_t now)
{
	struct weft_tcp_wake *wake = &tcp->wake;
	const uint64_t silence = now - weft_min(wake->last_io, now);

	if (silence < weft_max(wake->delay, DELAY_MIN) || tcp->base.chan.pending)
		return false;
	if (!is_waiting(tcp)) {
		weft_list_detach(&wake->entry);
		return false;
	}
	if (!wake->delay)
		wake->delay = weft_oversubscribed() ? DELAY_OVERSUBSCRIBED :
						      DELAY_MIN + DELAY_ROUND_TRIPS * WEFT_US *
									  info_of(tcp->fd).tcpi_rtt;
	if (silence < wake->delay)
		return false;

	wake->delay = DELAY_BACKOFF * silence;
	wake_peer(tcp);
	/* The other channels come first in the next check. */
	weft_list_move(&tcp->net->recent, &wake->entry);
	return true;
}

void weft_tcp_wake_silent_peers(struct weft_tcp_net *net)
{
	const uint64_t now = net->poll_time;

	net->wake_check_time = now + CHECK_PERIOD;
	if (net->wake_fd >= 0) {
		/* One wake-up is under way at a time. A SYN that gets no answer is given up. */
		if (info_of(net->wake_fd).tcpi_state == TCP_SYN_SENT && now < net->wake_deadline)
			return;
		weft_fd_close(&net->wake_fd);
	}
	weft_list_each(node, &net->recent) {
		struct weft_tcp_chan *tcp = weft_container(node, struct weft_tcp_chan, wake.entry);

		if (check_chan(tcp, now)) {
			net->wake_deadline = now + weft_min(tcp->wake.delay, WEFT_SECOND);
			return;
		}
	}
}
