/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Detecting a vanished host, and learning when the peer's kernel has everything.
 *
 * A process that dies closes its sockets, which ends their peers' input. A host that vanishes is
 * found by TCP keepalives while a connection is idle. With unacknowledged data the kernel would
 * retransmit for a quarter of an hour, so such connections are checked a few times in each timeout.
 * TCP_USER_TIMEOUT cannot do that: it also ends a connection whose window is merely closed, as that
 * of a stopped or computing peer is.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/os/socket.h"
#include "base/param.h"
#include "dev/tcp/net.h"

#define UNACKED(node) weft_container(node, struct weft_tcp_chan, tx.unacked_entry)

#define KEEPALIVE_PROBES 4
/* The kernel's limit on the times of keepalives, in seconds. */
#define KEEPALIVE_SECONDS_MAX 32767
#define CHECKS_PER_TIMEOUT 4
/* Linux 6.15 can cap the interval of retransmissions and window probes, within these limits. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif
#define RTO_MAX_LOWEST_MS 1000
#define RTO_MAX_HIGHEST_MS 120000
/* No event reports an ack, so a close looks for it this often. */
#define DRAIN_PERIOD (2 * WEFT_MS)

static int keepalive_seconds(size_t ms)
{
	return (int)weft_min(weft_max(ms / 1000, 1), KEEPALIVE_SECONDS_MAX);
}

void weft_tcp_set_keepalive(int fd)
{
	/* The first half of the timeout is silent, and the probes share the second. */
	const size_t half = weft_params.timeout_ms / 2;
	const int interval = keepalive_seconds(half / KEEPALIVE_PROBES);

	if (!weft_params.timeout_ms)
		return;
	weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive_seconds(half));
	weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
	weft_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT,
			(keepalive_seconds(half) + interval - 1) / interval);
	weft_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	/* Behind a window that has long been closed, probes would otherwise be minutes apart. */
	weft_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
			(int)weft_min(weft_max(half / 2, RTO_MAX_LOWEST_MS), RTO_MAX_HIGHEST_MS));
}

void weft_tcp_reset_on_close(int fd, bool reset)
{
	const struct linger no_time = { .l_onoff = reset };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &no_time, sizeof(no_time));
}

uint64_t weft_tcp_outstanding(const struct weft_tcp_chan *tcp)
{
	int unacked = 0;

	ioctl(tcp->fd, SIOCOUTQ, &unacked);
	/* The count may include the end of the handshake. */
	return weft_min((uint64_t)unacked, tcp->tx.written);
}

/* Batch headers have no position, so the result is too low while one is outstanding. */
uint64_t weft_tcp_acked(const struct weft_tcp_chan *tcp)
{
	const struct weft_tcp_batch *oldest = weft_tcp_batches_first(&tcp->path.unacked);
	const uint64_t end = oldest ? oldest->position : tcp->tx.sent;

	return weft_max(end - weft_min(weft_tcp_outstanding(tcp), end), tcp->path.acked_end);
}

static void schedule_check(struct weft_tcp_net *net, uint64_t now)
{
	if (weft_params.timeout_ms)
		weft_tcp_schedule(net, &net->ack_check_due,
				  now + weft_params.timeout_ms * WEFT_MS / CHECKS_PER_TIMEOUT);
}

void weft_tcp_track_unacked(struct weft_tcp_chan *tcp, uint64_t now)
{
	if (weft_likely(!weft_list_empty(&tcp->tx.unacked_entry)))
		return;
	weft_list_append(&tcp->ep->unacked, &tcp->tx.unacked_entry);
	weft_list_move(&tcp->net->unacked, &tcp->ep->unacked_entry);
	schedule_check(tcp->net, now);
}

/*
 * Whether retransmissions or window probes are unanswered, and nothing has come for the whole
 * timeout. A segment with data does not always count as an ack.
 */
static bool has_vanished(const struct weft_tcp_chan *tcp)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &len);
	return weft_params.timeout_ms && (info.tcpi_retransmits || info.tcpi_probes > 1) &&
	       weft_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >=
		       weft_params.timeout_ms;
}

static void check_acks_of(struct weft_tcp_ep *ep)
{
	weft_list_each(node, &ep->unacked) {
		struct weft_tcp_chan *tcp = UNACKED(node);

		if (!tcp->tx.blocked && weft_tcp_acked(tcp) == tcp->tx.sent)
			weft_list_detach(node);
		else if (has_vanished(tcp))
			weft_chan_set_error(&tcp->base.chan, -FI_ETIMEDOUT);
	}
	if (weft_list_empty(&ep->unacked))
		weft_list_detach(&ep->unacked_entry);
}

void weft_tcp_check_acks(struct weft_tcp_net *net, uint64_t now)
{
	net->ack_check_due = WEFT_NEVER;
	weft_list_each(node, &net->unacked)
		check_acks_of(weft_container(node, struct weft_tcp_ep, unacked_entry));
	if (!weft_list_empty(&net->unacked))
		schedule_check(net, now);
}

/*
 * Closing a socket that has unread input, or that gets some later, resets the connection and drops
 * the unsent output. So a close must wait for the acks.
 */
bool weft_tcp_drained(struct weft_net *base)
{
	const struct weft_tcp_ep *ep = weft_tcp_ep(base);
	struct weft_tcp_net *net = ep->net;
	bool drained = true;

	weft_tcp_send_dirty(net, false);
	weft_list_each(node, &ep->unacked) {
		struct weft_tcp_chan *tcp = UNACKED(node);

		if (weft_tcp_acked(tcp) >= tcp->tx.packets_end)
			continue;
		drained = false;
		/* The peer's kernel would delay its ack by up to 40 ms. */
		if (tcp->tx.pinged_end != tcp->tx.packets_end)
			weft_tcp_send_control(tcp, WEFT_TCP_PING);
		tcp->tx.pinged_end = tcp->tx.packets_end;
	}
	if (!drained)
		weft_tcp_schedule(net, &net->ack_check_due, weft_now() + DRAIN_PERIOD);
	return drained;
}
