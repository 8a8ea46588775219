/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/tcp/tcp.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "dev/tcp/net.h"

static int tcp_open(struct weft_transport *transport, struct weft_net **opened)
{
	struct weft_tcp_ep *ep = calloc(1, sizeof(*ep));

	if (!ep)
		return -FI_ENOMEM;
	ep->base = (struct weft_net){ weft_tcp_device.net, transport, &weft_tcp_device };
	weft_list_init(&ep->unacked);
	weft_list_init(&ep->unacked_entry);
	weft_list_init(&ep->incoming);
	*opened = &ep->base;
	return 0;
}

static int tcp_start(struct weft_net *base)
{
	struct weft_tcp_ep *ep = weft_tcp_ep(base);
	const int ret = weft_tcp_net_get(base->transport->poller, &ep->net);

	return ret ? ret : weft_tcp_listen(ep);
}

static void tcp_net_close(struct weft_net *base)
{
	struct weft_tcp_ep *ep = weft_tcp_ep(base);

	if (ep->net) {
		weft_tcp_unlisten(ep);
		weft_list_remove(&ep->unacked_entry);
		weft_tcp_net_put(ep->net);
	}
	free(ep);
}

static void tcp_net_stat(const struct weft_net *base, struct weft_transport_stat *stat)
{
	weft_transport_stat_add(stat, &weft_tcp_ep(base)->stat);
}

static const struct weft_net_ops net_ops = {
	.kind = WEFT_NET_TCP,
	.protocol = "TCP",
	/* The answer comes from the peer's kernel, so this need only exceed a round trip. */
	.answer_timeout = 250 * WEFT_MS,
	.open = tcp_open,
	.start = tcp_start,
	.close = tcp_net_close,
	.connect = weft_tcp_connect,
	.drained = weft_tcp_drained,
	.stat = tcp_net_stat,
	.request_ops = &weft_tcp_request_ops,
};

/* Unread input would make close() reset the connection, and drop the unsent output. */
static void discard_input(int fd)
{
	/* With MSG_TRUNC the kernel writes nothing, but valgrind checks that there is a buffer. */
	static uint8_t unused[64 * WEFT_KIB];
	int left = 0;

	ioctl(fd, FIONREAD, &left);
	while (left > 0 && recv(fd, unused, sizeof(unused), MSG_TRUNC) > 0)
		left -= (int)sizeof(unused);
}

static void tcp_close(struct weft_chan *chan, bool orderly)
{
	struct weft_tcp_chan *tcp = weft_tcp_chan(chan);

	if (!tcp->handshake) {
		if (orderly)
			weft_tcp_send_control(tcp, WEFT_TCP_CLOSE);
		weft_tcp_send_last(tcp);
		weft_tcp_splice_fini(tcp);
		discard_input(tcp->fd);
	}
	weft_tcp_chan_free(tcp);
}

static void tcp_mark_completed(struct weft_chan *chan)
{
	weft_tcp_chan(chan)->tx.completed_end = weft_tcp_chan(chan)->tx.packets_end;
}

static bool tcp_completed_unacked(const struct weft_chan *chan)
{
	return weft_tcp_chan(chan)->tx.completed_end > weft_tcp_acked(weft_tcp_chan(chan));
}

static void tcp_stat(const struct weft_chan *chan, struct weft_chan_stat *stat)
{
	const struct weft_tcp_chan *tcp = weft_tcp_chan(chan);
	const struct weft_tcp_tx *tx = &tcp->tx;
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(tcp->fd, IPPROTO_TCP, TCP_INFO, &info, &len);
	*stat = (struct weft_chan_stat){
		.bytes_sent = tx->sent,
		.bytes_received = tcp->rx.parser.received -
				  weft_min(tcp->rx.parser.skipped, tcp->rx.parser.received),
		.retransmits = info.tcpi_total_retrans,
		.tail_probes = tcp->path.retransmits,
		.rtt = info.tcpi_rtt * WEFT_US,
		.window = (uint64_t)info.tcpi_snd_cwnd * info.tcpi_snd_mss,
		.in_flight = tx->sent - weft_tcp_acked(tcp),
		.unsent = tx->packets_end - weft_min(tx->sent, tx->packets_end),
		.datagram_max = tcp->path.state == WEFT_TCP_PATH_OPEN ? tcp->path.stride : 0,
		.keys_used = tcp->rx.parser.aead ? weft_aead_keys_used(tcp->rx.parser.aead) : 0,
	};
}

static void tcp_get_peer_ip(const struct weft_chan *chan, struct weft_addr *addr)
{
	weft_net_set_peer_ip(addr, &weft_tcp_chan(chan)->peer);
}

const struct weft_device weft_tcp_device = {
	.name = "tcp",
	.net = &net_ops,
	.close = tcp_close,
	.notify = weft_tcp_notify,
	.notify_deferred = weft_tcp_notify_deferred,
	.reserve = weft_tcp_reserve,
	.commit = weft_tcp_commit,
	.put = weft_tcp_put,
	.put_ref = weft_tcp_put_ref,
	.revoke_refs = weft_tcp_revoke_refs,
	.refs_acked = weft_tcp_refs_acked,
	.stop_input = weft_tcp_stop_input,
	.peek = weft_tcp_peek,
	.consume = weft_tcp_consume,
	.mark_completed = tcp_mark_completed,
	.completed_unacked = tcp_completed_unacked,
	.stat = tcp_stat,
	.get_peer_ip = tcp_get_peer_ip,
	.is_queued = weft_tcp_is_queued,
	.has_answer = weft_tcp_has_answer,
};
