/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Waking a peer that has left libfabric in the middle of a transfer.
 *
 * Input on an established connection wakes no thread, since most of it can wait for the peer's next
 * call. An endpoint that has waited long enough for something that only the peer's progress can
 * send connects to the peer's listener, and resets that connection. Any new connection wakes the
 * service thread, which then makes progress.
 */
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/oversubscribed.h"
#include "dev/tcp/net.h"

#define CHAN(node) weft_container(node, struct weft_tcp_chan, wake.entry)

#define CHECK_PERIOD (50 * WEFT_US)
/* The silence before the first wake-up is this, plus a few round trips. */
#define DELAY_MIN (150 * WEFT_US)
#define DELAY_ROUND_TRIPS 3
/* The same, if the peer's application is expected to call. It may well be computing. */
#define DELAY_FOR_CALL (32 * WEFT_MS)
/* With more ranks than cores a silent peer is waiting for a core, which a wake-up would take. */
#define DELAY_OVERSUBSCRIBED (100 * WEFT_MS)
#define DELAY_BACKOFF 8
/* The least time between wake-ups that are not urgent, and between those of a sleeping endpoint. */
#define SLOW_PERIOD (4 * WEFT_MS)

static struct tcp_info info_of(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len);
	return info;
}

static void wake_peer(struct weft_tcp_chan *tcp)
{
	struct weft_tcp_net *net = tcp->net;
	struct weft_route route = { .to = tcp->peer };

	if (!weft_addr_is_wildcard(&tcp->ep->base.transport->bound))
		route.from = weft_tcp_name(tcp->fd, false);
	*weft_sockaddr_port(&route.to) = htons(tcp->wake.port);
	weft_fd_close(&net->wake_fd);
	net->wake_fd = weft_tcp_start_connect(tcp->base.chan.transport, &route);
	if (net->wake_fd >= 0)
		weft_tcp_reset_on_close(net->wake_fd, true);
}

static enum weft_peer_wait wait_of(const struct weft_tcp_chan *tcp)
{
	const struct weft_chan *chan = &tcp->base.chan;
	const struct weft_tcp_tx *tx = &tcp->tx;
	enum weft_peer_wait wait;

	if (!tcp->wake.port || chan->error)
		return WEFT_WAIT_NONE;
	if (tcp->rx.parser.body_left || !weft_tcp_parser_is_empty(&tcp->rx.parser) ||
	    tcp->path.received.count)
		return WEFT_WAIT_FOR_PROGRESS;
	wait = chan->transport->callbacks->awaits_peer(chan->conn);
	/* A full socket, and a close that has asked for its acks, wait for the peer to read. */
	if (!wait && (tx->blocked || (tx->pinged_end && weft_tcp_acked(tcp) < tx->pinged_end)))
		return WEFT_WAIT_FOR_CALL;
	return wait;
}

static uint64_t first_delay(const struct weft_tcp_chan *tcp)
{
	if (weft_oversubscribed())
		return DELAY_OVERSUBSCRIBED;
	return (tcp->wake.wait == WEFT_WAIT_FOR_CALL ? DELAY_FOR_CALL : DELAY_MIN) +
	       DELAY_ROUND_TRIPS * WEFT_US * info_of(tcp->fd).tcpi_rtt;
}

/* Returns when to wake the peer, or to look again. WEFT_NEVER means that it is not awaited. */
static uint64_t due_of(struct weft_tcp_chan *tcp, uint64_t now)
{
	struct weft_tcp_wake *wake = &tcp->wake;

	if (now < wake->last_io + weft_max(wake->delay, DELAY_MIN))
		return wake->last_io + weft_max(wake->delay, DELAY_MIN);
	if (tcp->base.chan.pending)
		return now + CHECK_PERIOD;
	wake->wait = wait_of(tcp);
	if (!wake->wait)
		return WEFT_NEVER;
	if (!wake->delay)
		wake->delay = first_delay(tcp);
	return weft_max(wake->last_io + wake->delay,
			wake->wait == WEFT_WAIT_FOR_CALL ? tcp->net->slow_wake_time : 0);
}

uint64_t weft_tcp_wake_silent_peers(struct weft_tcp_net *net, uint64_t now)
{
	uint64_t next = WEFT_NEVER;

	net->wake_check_time = now + CHECK_PERIOD;
	if (net->wake_fd >= 0) {
		/* One wake-up is under way at a time. A SYN that gets no answer is given up. */
		if (info_of(net->wake_fd).tcpi_state == TCP_SYN_SENT && now < net->wake_deadline)
			return now;
		weft_fd_close(&net->wake_fd);
	}
	weft_list_each(node, &net->recent) {
		struct weft_tcp_chan *tcp = CHAN(node);
		const uint64_t due = due_of(tcp, now);

		next = weft_min(next, due);
		if (due == WEFT_NEVER)
			weft_list_detach(node);
		if (due > now)
			continue;
		wake_peer(tcp);
		tcp->wake.delay = DELAY_BACKOFF * (now - tcp->wake.last_io);
		net->wake_deadline = now + weft_min(tcp->wake.delay, WEFT_SECOND);
		net->slow_wake_time = now + SLOW_PERIOD;
		/* The other channels come first in the next check. */
		weft_list_move(&net->recent, node);
		break;
	}
	return next;
}

void weft_tcp_schedule_wakes(struct weft_tcp_net *net)
{
	const uint64_t now = weft_now();
	uint64_t next;

	if (net->wake_due <= now + SLOW_PERIOD)
		return;
	weft_list_each(node, &net->recent) {
		if (!CHAN(node)->wake.delay && !CHAN(node)->base.chan.pending &&
		    !wait_of(CHAN(node)))
			weft_list_detach(node);
	}
	next = weft_tcp_wake_silent_peers(net, now);
	if (next != WEFT_NEVER)
		weft_tcp_schedule(net, &net->wake_due, weft_max(next, now + SLOW_PERIOD));
}
