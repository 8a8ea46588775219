/* SPDX-License-Identifier: BSD-2-Clause */
/* The udp device's operations: each channel is a dev/rel connection over the transport's socket. */
#include "dev/udp/udp.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/net/route.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/param.h"
#include "dev/conn/unix_handshake.h"
#include "dev/registry.h"
#include "dev/udp/mcast.h"
#include "dev/udp/net.h"
#include "security/peercred.h"

#define DEFAULT_MTU 1500
/* How long the TCP backlog may stay full after a listener was. */
#define FULL_TIME WEFT_SECOND

static_assert(WEFT_PIO_MAX <= WEFT_SNDBUF_RESERVE_MAX && WEFT_PKT_HDR_MAX <= WEFT_SNDBUF_HDR_MAX,
	      "every packet must fit in one record");

static struct weft_udp_net *net_of(const struct weft_rel_ep *rel_ep)
{
	return weft_container(rel_ep, struct weft_udp_net, rel_ep);
}

static uint64_t dgram_now(struct weft_rel_ep *rel_ep)
{
	return weft_now();
}

static uint64_t dgram_random(struct weft_rel_ep *rel_ep)
{
	return weft_random();
}

static int dgram_send(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to,
		      const uint8_t *bytes, size_t len, size_t stride)
{
	return weft_udp_sockets_send(&net_of(rel_ep)->sockets, to, bytes, len, stride);
}

static bool dgram_receive(struct weft_rel_ep *rel_ep, struct weft_rx_batch *batch)
{
	return weft_udp_progress_receive(net_of(rel_ep), batch);
}

static bool dgram_congested(struct weft_rel_ep *rel_ep)
{
	return weft_udp_congested(&net_of(rel_ep)->sockets.unconnected);
}

static uint32_t dgram_mtu(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to)
{
	struct weft_addr addr;
	uint32_t mtu;

	weft_addr_decode(&addr, FI_SOCKADDR, to, sizeof(*to));
	mtu = weft_route_mtu(&addr);
	return mtu ? mtu : DEFAULT_MTU;
}

static const struct weft_dgram_ops dgram_ops = { dgram_now,	dgram_random,	 dgram_send,
						 dgram_receive, dgram_congested, dgram_mtu };

/*
 * Allocates a channel for @conn. Returns the dev/rel connection inside it, which dev/rel
 * initializes later, or NULL if out of memory.
 */
static struct weft_rel_conn *alloc_chan(struct weft_transport *transport, struct weft_conn *conn)
{
	struct weft_udp_chan *udp = weft_alloc_cache_aligned(sizeof(*udp));

	if (!udp)
		return NULL;
	weft_net_chan_attach(transport, conn, &udp->base, &weft_udp_device);
	return &udp->rel;
}

static int on_conn_request(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			   const struct weft_secret *auth, const union weft_sockaddr *source,
			   struct weft_rel_conn **rel)
{
	struct weft_transport *transport = net_of(rel_ep)->base.transport;
	struct weft_unix_name proof;
	struct weft_conn *conn;
	struct weft_addr seen;
	int ret;

	weft_addr_decode(&seen, FI_SOCKADDR, source, sizeof(*source));
	/* Only NAT changes the port, and on this host the port is part of the proof of the user. */
	weft_host_mark_local(transport->host, &seen);
	if (seen.port != hello->from.port && seen.host)
		return -EPROTO;
	/* A caller whose SYN a full backlog has dropped should try TCP again. */
	if (transport->full_at && weft_now() - transport->full_at < FULL_TIME &&
	    transport->nets.usable[0]->kind != WEFT_NET_UDP)
		return -FI_EAGAIN;

	proof = weft_peercred_udp_proof(hello->prefix.id, seen.port, transport->addr.port);
	ret = weft_net_conn_accept(transport, hello, auth, source, &proof, &conn);
	if (ret) {
		if (conn && conn->chan && conn->chan->device == &weft_udp_device)
			*rel = &weft_udp_chan(conn->chan)->rel;
		return ret;
	}

	*rel = alloc_chan(transport, conn);
	if (*rel)
		return 0;
	weft_conn_fail(transport, conn, -FI_ENOMEM);
	return -FI_ENOMEM;
}

static void on_up(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel)
{
	struct weft_chan *chan = weft_chan_of_rel(rel);
	struct weft_alt_dev *alt_dev = net_of(rel_ep)->alt_dev;
	int ret;

	chan->conn->addr.instance = rel->peer.instance;
	ret = alt_dev ? alt_dev->ops->add_conn(alt_dev, chan, rel) : 0;
	if (ret)
		weft_rel_defer_close(rel, ret);
	weft_net_chan_established(&weft_udp_chan(chan)->base, rel->peer.instance, rel->aead);
}

static void on_down(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, int error)
{
	struct weft_conn *conn = weft_chan_of_rel(rel)->conn;

	if (error == -FI_EISCONN)
		error = weft_conn_conflict(conn, rel->peer.instance);
	weft_conn_fail(conn->transport, conn, error);
}

static bool on_release_watch(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel)
{
	return net_of(rel_ep)->base.transport->callbacks->release_watch(
		weft_chan_of_rel(rel)->conn);
}

static void on_renew_watches(struct weft_rel_ep *rel_ep)
{
	struct weft_transport *transport = net_of(rel_ep)->base.transport;

	transport->callbacks->renew_watches(transport);
}

static int on_check_source(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
			   const struct weft_addr *source)
{
	return weft_net_chan_check_source(&weft_udp_chan(weft_chan_of_rel(rel))->base, source);
}

static const struct weft_rel_callbacks callbacks = {
	.conn_request = on_conn_request,
	.up = on_up,
	.down = on_down,
	.release_watch = on_release_watch,
	.renew_watches = on_renew_watches,
	.check_source = on_check_source,
};

static void udp_net_close(struct weft_net *base)
{
	struct weft_udp_net *net = weft_udp_net(base);
	weft_udp_progress_stop(net);
	weft_alt_dev_close(base->transport, net->alt_dev);
	weft_rel_ep_fini(&net->rel_ep);
	weft_udp_sockets_fini(&net->sockets);
	free(net);
}

static int udp_open(struct weft_transport *transport, struct weft_net **opened)
{
	const uint32_t number = weft_device_number(&weft_udp_device);
	struct weft_udp_net *net = weft_alloc_cache_aligned(sizeof(*net));
	int ret = net ? weft_udp_sockets_init(&net->sockets, transport->udp_fd,
					      transport->addr.family,
					      weft_tclass_byte(transport->tclass, 0),
					      &net->rel_ep.now) :
			-FI_ENOMEM;

	if (ret) {
		free(net);
		return ret;
	}
	/* The kernel counts its own overhead against SO_RCVBUF, and allows half for that. */
	weft_rel_ep_init(&net->rel_ep,
			 &(struct weft_rel_ep_attr){
				 .dgram_ops = &dgram_ops,
				 .callbacks = &callbacks,
				 .addr = transport->addr,
				 .creds = &transport->creds,
				 .devices = weft_devices_allowed() | 1U << number,
				 .device = number,
				 .buffer = (uint32_t)(net->sockets.unconnected.rcvbuf_size / 2),
				 .timeout = weft_params.timeout_ms * WEFT_MS,
				 .coalesce_delay = weft_params.udp_hold_us * WEFT_US });
	net->base = (struct weft_net){ weft_udp_device.net, transport, &weft_udp_device };
	net->epoll_fd = -1;
	ret = weft_alt_dev_open(transport, &net->rel_ep, &net->alt_dev);
	if (net->alt_dev) {
		net->rel_ep.attr.features = net->alt_dev->features;
		net->base.carrier = net->alt_dev->device;
	}
	if (ret)
		udp_net_close(&net->base);
	else
		*opened = &net->base;
	return ret;
}

static int udp_connect(struct weft_net *base, struct weft_conn *conn,
		       const struct weft_route *route)
{
	struct weft_udp_net *net = weft_udp_net(base);
	struct weft_rel_conn *rel;
	int ret = weft_net_conn_check_peer(base->transport, conn);

	if (ret)
		return ret;
	rel = alloc_chan(net->base.transport, conn);
	ret = rel ? weft_rel_connect(&net->rel_ep, rel, &conn->addr, &route->to, conn->auth,
				     weft_conn_role(net->base.transport, conn)) :
		    -FI_ENOMEM;
	if (!ret) {
		const struct weft_unix_name proof = weft_peercred_udp_proof(
			rel->id, net->base.transport->addr.port, conn->addr.port);

		ret = weft_net_chan_prove_user(&weft_udp_chan(conn->chan)->base, &proof);
	}
	if (ret)
		return ret;
	conn->state = WEFT_CONN_HELLO_SENT;
	weft_udp_schedule_progress(net);
	/* A routing error fails the connection at once, unless our own link is down for now. */
	return net->base.transport->link_down ? 0 : rel->soft_error;
}

static bool udp_drained(struct weft_net *base)
{
	struct weft_udp_net *net = weft_udp_net(base);
	const bool drained = weft_rel_ep_drained(&net->rel_ep);

	weft_udp_schedule_progress(net);
	return drained;
}

static void udp_net_stat(const struct weft_net *base, struct weft_transport_stat *stat)
{
	const struct weft_udp_net *net = weft_udp_net(base);
	weft_transport_stat_add(stat, &net->rel_ep.stat);
	stat->buffer = net->sockets.unconnected.rcvbuf_size;
	stat->gso = net->sockets.unconnected.gso;
	stat->gro = net->sockets.unconnected.gro;
}

static const struct weft_mcast_ops *udp_mcast_ops(const struct weft_net *base)
{
	const struct weft_udp_net *net = weft_udp_net(base);
	return net->alt_dev && net->alt_dev->mcast_ops ? net->alt_dev->mcast_ops :
							 &weft_udp_mcast_ops;
}

static const struct weft_net_ops net_ops = {
	.kind = WEFT_NET_UDP,
	.protocol = "UDP",
	/* The answer comes from the peer's service thread, which may have to wait for a core. */
	.answer_timeout = WEFT_SECOND,
	.open = udp_open,
	.start = weft_udp_progress_start,
	.close = udp_net_close,
	.connect = udp_connect,
	.drained = udp_drained,
	.stat = udp_net_stat,
	.mcast_ops = udp_mcast_ops,
};

static void udp_close(struct weft_chan *chan, bool orderly)
{
	weft_rel_close(&weft_udp_chan(chan)->rel, orderly);
	weft_fd_close(&weft_udp_chan(chan)->base.proof_fd);
	free(weft_udp_chan(chan));
}

static void udp_notify(struct weft_chan *chan)
{
	weft_rel_push(&weft_udp_chan(chan)->rel);
	weft_udp_schedule_progress(weft_udp_net_of_chan(chan));
}

static void udp_notify_deferred(struct weft_chan *chan)
{
	weft_rel_defer(&weft_udp_chan(chan)->rel);
	weft_poller_add_polled(chan->transport->poller, &weft_udp_net_of_chan(chan)->polled);
	weft_poller_request_progress(chan->transport->poller);
	/*
	 * Wake any sleeper to send the deferred data: the application's next operation may go to
	 * another device.
	 */
	weft_poller_wake(chan->transport->poller);
}

static uint8_t *udp_reserve(struct weft_chan *chan, size_t len)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	udp->reserved = weft_sndbuf_reserve(&udp->rel.sndbuf, len);
	return udp->reserved;
}

static void udp_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	weft_sndbuf_commit(&udp->rel.sndbuf, udp->reserved, kind, len);
}

static ssize_t udp_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		       const void *body, size_t len)
{
	struct weft_rel_conn *rel = &weft_udp_chan(chan)->rel;
	const size_t taken = weft_sndbuf_put(&rel->sndbuf, kind,
					     (struct iovec){ (void *)head, head_len },
					     (struct iovec){ (void *)body, len });

	if (taken == len) {
		udp_notify(chan);
		return (ssize_t)taken;
	}
	/* Nothing was queued, so no timer is needed. An ack will free send buffer space. */
	if (!taken)
		return -FI_EAGAIN;
	weft_rel_push_partial(rel);
	weft_udp_schedule_progress(weft_udp_net_of_chan(chan));
	return (ssize_t)taken;
}

static bool udp_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	const struct weft_rel_conn *rel = &weft_udp_chan(chan)->rel;

	*pkt = (struct weft_pkt){ .kind = rel->rcvbuf.kind,
				  .bytes = rel->rcvbuf.record,
				  .len = rel->rcvbuf.record_len };
	return chan->pending;
}

static void udp_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	chan->pending = weft_rel_ep_consume(&weft_udp_net_of_chan(chan)->rel_ep);
}

static void udp_mark_completed(struct weft_chan *chan)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	udp->completed_end = udp->rel.bytes_sent + (udp->rel.sndbuf.written - udp->rel.sndbuf.sent);
}

static bool udp_completed_unacked(const struct weft_chan *chan)
{
	const struct weft_udp_chan *udp = weft_udp_chan(chan);

	return udp->completed_end >
	       udp->rel.bytes_sent - (udp->rel.sndbuf.sent - udp->rel.sndbuf.acked);
}

static void udp_stat(const struct weft_chan *chan, struct weft_chan_stat *stat)
{
	weft_rel_stat(&weft_udp_chan(chan)->rel, stat);
}

static bool udp_has_answer(const struct weft_chan *chan)
{
	const struct weft_rel_conn *rel = &weft_udp_chan(chan)->rel;

	return rel->answered || rel->state != WEFT_REL_HELLO_SENT;
}

static void udp_watch(struct weft_chan *chan)
{
	weft_rel_watch(&weft_udp_chan(chan)->rel);
	weft_udp_schedule_progress(weft_udp_net_of_chan(chan));
}

static void udp_get_peer_ip(const struct weft_chan *chan, struct weft_addr *addr)
{
	weft_net_set_peer_ip(addr, &weft_udp_chan(chan)->rel.to);
}

const struct weft_device weft_udp_device = {
	.name = "udp",
	.net = &net_ops,
	.close = udp_close,
	.notify = udp_notify,
	.notify_deferred = udp_notify_deferred,
	.reserve = udp_reserve,
	.commit = udp_commit,
	.put = udp_put,
	.peek = udp_peek,
	.consume = udp_consume,
	.mark_completed = udp_mark_completed,
	.completed_unacked = udp_completed_unacked,
	.stat = udp_stat,
	.get_peer_ip = udp_get_peer_ip,
	.has_answer = udp_has_answer,
	.watch = udp_watch,
};
