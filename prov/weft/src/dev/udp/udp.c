/* SPDX-License-Identifier: BSD-2-Clause */
/* Links as channels, and their handshake as that of a connection. */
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
#include "dev/table.h"
#include "dev/udp/mcast.h"
#include "dev/udp/net.h"
#include "security/peercred.h"

#define USUAL_MTU 1500
#define KNOCK_PATIENCE (20 * WEFT_MS)

static_assert(WEFT_PIO_MAX <= WEFT_OUTBOX_RESERVE_MAX && WEFT_HEAD_MAX <= WEFT_OUTBOX_HEAD_MAX,
	      "a packet is a record");

static struct weft_net *net_of(const struct weft_hub *hub)
{
	return weft_container(hub, struct weft_net, hub);
}

static uint64_t carrier_now(struct weft_hub *hub)
{
	return weft_now();
}

static uint64_t carrier_random(struct weft_hub *hub)
{
	return weft_random();
}

static int carrier_send(struct weft_hub *hub, const union weft_sockaddr *to, const uint8_t *bytes,
			size_t len, size_t stride)
{
	return weft_lanes_send(&net_of(hub)->lanes, to, bytes, len, stride);
}

static bool carrier_receive(struct weft_hub *hub, struct weft_delivery *delivery)
{
	return weft_udp_attend_receive(net_of(hub), delivery);
}

static bool carrier_congested(struct weft_hub *hub)
{
	return weft_udp_congested(&net_of(hub)->lanes.common);
}

static uint32_t carrier_mtu(struct weft_hub *hub, const union weft_sockaddr *to)
{
	struct weft_addr addr;
	uint32_t mtu;

	weft_addr_decode(&addr, FI_SOCKADDR, to, sizeof(*to));
	mtu = weft_route_mtu(&addr);
	return mtu ? mtu : USUAL_MTU;
}

static const struct weft_carrier carrier = { carrier_now,     carrier_random,	 carrier_send,
					     carrier_receive, carrier_congested, carrier_mtu };

/* The link in it stays unused until the hub fills it in. */
static struct weft_link *attach(struct weft_port *port, struct weft_conn *conn,
				const struct weft_addr *us)
{
	struct weft_udp_chan *udp = weft_alloc_apart(sizeof(*udp));

	if (!udp)
		return NULL;
	weft_chan_init_ringless(&udp->chan);
	udp->proof = -1;
	udp->knock.fd = -1;
	memcpy(udp->known_as, us->ip, sizeof(us->ip));
	conn->chan = &udp->chan;
	weft_conn_adopt(port, conn, &weft_udp_device);
	return &udp->link;
}

static bool checks_user(const struct weft_port *port, const struct weft_secret *auth)
{
	return weft_pass_checks_user(&port->pass, weft_pass_root(&port->pass, auth));
}

/* For a remote caller's user we have only its word. The kernel vouches for one on this host. */
static int vet(struct weft_port *port, const struct weft_call *hello,
	       const struct weft_secret *auth, const union weft_sockaddr *source)
{
	struct weft_addr seen;

	weft_addr_decode(&seen, FI_SOCKADDR, source, sizeof(*source));
	weft_host_claim(port->host, &seen);
	if (seen.port != hello->from.port)
		return -EPROTO;
	if (seen.host != port->host->id)
		return hello->from.host == port->host->id ? -EPROTO : 0;
	if (seen.port == port->addr.port)
		return -EPROTO;
	if (!checks_user(port, auth))
		return 0;
	return weft_cred_check_proof(&port->pass, &(struct weft_proof){ hello->prefix.id, seen.port,
									port->addr.port });
}

/* A caller that knows us under two IP addresses takes us for two peers, and cannot have both. */
static bool is_alias(const struct weft_conn *conn, const struct weft_call *hello)
{
	return conn->state == WEFT_CONN_UP && conn->addr.incarnation == hello->from.incarnation &&
	       hello->from.host != conn->chan->port->host->id &&
	       memcmp(hello->to.ip, weft_udp_chan(conn->chan)->known_as, sizeof(hello->to.ip)) != 0;
}

static int on_called(struct weft_hub *hub, const struct weft_call *hello,
		     const struct weft_secret *auth, const union weft_sockaddr *source,
		     struct weft_link **link)
{
	struct weft_port *port = net_of(hub)->port;
	struct weft_conn *conn;
	int ret = vet(port, hello, auth, source);

	if (ret)
		return ret;
	ret = weft_conn_claim(port, &(struct weft_claim){ &hello->from, auth, hello->role }, &conn);
	if (ret) {
		if (!conn || !conn->chan || conn->chan->device != &weft_udp_device)
			return ret;
		*link = &weft_udp_chan(conn->chan)->link;
		return is_alias(conn, hello) ? -FI_EISCONN : -FI_EAGAIN;
	}
	*link = attach(port, conn, &hello->to);
	if (*link)
		return 0;
	weft_conn_fail(port, conn, -FI_ENOMEM);
	return -FI_ENOMEM;
}

static void on_up(struct weft_hub *hub, struct weft_link *link)
{
	struct weft_conn *conn = weft_chan_of_link(link)->conn;
	struct weft_bypass *bypass = net_of(hub)->bypass;
	char text[WEFT_ADDR_MAX];
	int ret;

	if (link->seal)
		weft_info(EP_CTRL, "sealed the link to %s\n", weft_addr_text(&conn->addr, text));
	weft_fd_close(&weft_udp_chan(conn->chan)->proof);
	conn->addr.incarnation = link->peer.incarnation;
	ret = bypass ? bypass->ops->meet(bypass, conn->chan, link) : 0;
	if (ret)
		weft_link_doom(link, ret);
	weft_conn_come_up(net_of(hub)->port, conn);
}

static void on_down(struct weft_hub *hub, struct weft_link *link, int error)
{
	weft_conn_fail(net_of(hub)->port, weft_chan_of_link(link)->conn, error);
}

static int on_knock(struct weft_hub *hub, struct weft_link *link)
{
	return weft_knock(&net_of(hub)->witness, &weft_udp_chan(weft_chan_of_link(link))->knock,
			  link->to, link->witness, KNOCK_PATIENCE + 4 * link->rtt);
}

static int on_check_source(struct weft_hub *hub, struct weft_link *link,
			   const struct weft_addr *source)
{
	const struct weft_port *port = net_of(hub)->port;
	struct weft_addr addr = *source;

	/* Every host has loopback, so to another host that address is a process of its own. */
	if (weft_addr_is_wildcard(source) ||
	    (weft_addr_is_loopback(source) && link->peer.host != port->host->id))
		return -FI_EADDRNOTAVAIL;
	addr.scope = link->to.any.sa_family == AF_INET6 ? htonl(link->to.in6.sin6_scope_id) : 0;
	return weft_port_check_own_ip(port, addr);
}

static const struct weft_hub_user user = { on_called, on_up, on_down, on_knock, on_check_source };

static void udp_shut(struct weft_net *net)
{
	weft_udp_attend_stop(net);
	if (net->bypass)
		net->bypass->ops->shut(net->bypass);
	weft_fd_close(&net->alarm_fd);
	weft_hub_fini(&net->hub);
	weft_witness_close(&net->witness);
	weft_lanes_fini(&net->lanes);
	free(net);
}

static int udp_open(struct weft_port *port, struct weft_net **opened)
{
	const uint32_t number = weft_device_number(&weft_udp_device);
	struct weft_net *net = weft_alloc_apart(sizeof(*net));
	int ret = net ? weft_lanes_init(&net->lanes, port->udp_fd, port->addr.family,
					weft_tclass_byte(port->tclass, 0), &net->hub.now) :
			-FI_ENOMEM;

	if (ret) {
		free(net);
		return ret;
	}
	weft_witness_open(&net->witness, port->udp_fd);
	/* The kernel counts its own overhead against the buffer, and reckons that to be half. */
	weft_hub_init(&net->hub,
		      &(struct weft_hub_attr){ .carrier = &carrier,
					       .user = &user,
					       .addr = port->addr,
					       .pass = &port->pass,
					       .witness = net->witness.port,
					       .devices = weft_devices_allowed() | 1U << number,
					       .device = number,
					       .buffer = (uint32_t)(net->lanes.common.buffer / 2),
					       .timeout = weft_params.timeout_ms * WEFT_MS,
					       .hold = weft_params.udp_hold_us * WEFT_US });
	net->port = port;
	net->watcher = -1;
	net->alarm = WEFT_NEVER;
	net->alarm_fd = weft_timer_open();
	ret = net->alarm_fd < 0 ? net->alarm_fd : weft_bypass_open(port, &net->hub, &net->bypass);
	if (net->bypass)
		net->hub.attr.features = net->bypass->features;
	if (!ret)
		ret = weft_udp_attend_start(net);
	if (ret)
		udp_shut(net);
	else
		*opened = net;
	return ret;
}

static int find_way(const struct weft_port *port, const struct weft_addr *peer,
		    union weft_sockaddr *to)
{
	const bool here = peer->host == port->host->id;
	struct weft_addr addr = *peer;

	if (!here && (weft_addr_is_loopback(peer) || weft_addr_is_wildcard(peer)))
		return -FI_EHOSTUNREACH;
	if (peer->family != port->addr.family)
		return -EAFNOSUPPORT;
	if (weft_addr_is_wildcard(peer))
		memcpy(addr.ip, port->addr.ip, sizeof(addr.ip));
	/* A native address has the scope by which its own host knows the link. */
	if (peer->scope && peer->incarnation && port->addr.scope)
		addr.scope = port->addr.scope;
	weft_addr_encode(&addr, FI_SOCKADDR, to, sizeof(*to));
	return 0;
}

static int udp_dial(struct weft_net *net, struct weft_conn *conn)
{
	union weft_sockaddr to = { 0 };
	struct weft_link *link;
	const bool by_user = conn->addr.host == net->port->host->id &&
			     checks_user(net->port, conn->auth);
	int ret = find_way(net->port, &conn->addr, &to);

	if (!ret && by_user)
		ret = weft_local_vet(net->port, conn);
	if (ret)
		return ret;
	link = attach(net->port, conn, &net->port->addr);
	ret = link ? weft_link_dial(&net->hub, link, &conn->addr, &to, conn->auth,
				    weft_conn_role(net->port, conn)) :
		     -FI_ENOMEM;
	if (!ret && by_user)
		ret = weft_cred_offer_proof(&(struct weft_proof){ link->id, net->port->addr.port,
								  conn->addr.port },
					    &weft_udp_chan(conn->chan)->proof);
	if (ret)
		return ret;
	conn->state = WEFT_CONN_CALLING;
	weft_udp_attend_sent(net);
	/* No route is an answer, unless it is only that our interface is down for now. */
	return net->port->link_down ? 0 : link->trouble;
}

static bool udp_drained(struct weft_net *net)
{
	const bool drained = weft_hub_drained(&net->hub);

	weft_udp_attend_sent(net);
	return drained;
}

static void udp_net_stat(const struct weft_net *net, struct weft_port_stat *stat)
{
	*stat = net->hub.stat;
	stat->buffer = net->lanes.common.buffer;
	stat->gso = net->lanes.common.gso;
	stat->gro = net->lanes.common.gro;
}

static const struct weft_group_ops *udp_groups(const struct weft_net *net)
{
	return net->bypass && net->bypass->groups ? net->bypass->groups : &weft_udp_group_ops;
}

static const struct weft_net_ops net_ops = {
	.open = udp_open,
	.shut = udp_shut,
	.dial = udp_dial,
	.poll = weft_udp_poll,
	.flush = weft_udp_flush,
	.arm = weft_udp_arm,
	.control = weft_udp_control,
	.drained = udp_drained,
	.stat = udp_net_stat,
	.groups = udp_groups,
};

static void udp_close(struct weft_chan *chan, bool orderly)
{
	weft_link_close(&weft_udp_chan(chan)->link, orderly);
	weft_fd_close(&weft_udp_chan(chan)->proof);
	weft_knock_end(&chan->port->net->witness, &weft_udp_chan(chan)->knock);
	free(weft_udp_chan(chan));
}

static void udp_ring(struct weft_chan *chan)
{
	weft_link_push(&weft_udp_chan(chan)->link);
	weft_udp_attend_sent(chan->port->net);
}

static void udp_defer(struct weft_chan *chan)
{
	weft_link_defer(&weft_udp_chan(chan)->link);
	weft_port_unsettle(chan->port);
	/* The next operation may be for another device, and the waiting left to a sleeper. */
	weft_port_nudge(chan->port);
}

static uint8_t *udp_reserve(struct weft_chan *chan, size_t len)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	udp->reserved = weft_outbox_reserve(&udp->link.out, len);
	return udp->reserved;
}

static void udp_commit(struct weft_chan *chan, uint16_t kind, size_t len)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	weft_outbox_commit(&udp->link.out, udp->reserved, kind, len);
}

static ssize_t udp_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		       const void *body, size_t len)
{
	struct weft_link *link = &weft_udp_chan(chan)->link;
	const size_t taken = weft_outbox_put(&link->out, kind,
					     (struct iovec){ (void *)head, head_len },
					     (struct iovec){ (void *)body, len });

	if (taken == len) {
		udp_ring(chan);
		return (ssize_t)taken;
	}
	/* A refused body adds nothing to send, so it sets no timer. An ack will make room. */
	if (!taken)
		return -FI_EAGAIN;
	weft_link_push_part(link);
	weft_udp_attend_sent(chan->port->net);
	return (ssize_t)taken;
}

static bool udp_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	const struct weft_link *link = &weft_udp_chan(chan)->link;

	*pkt = (struct weft_pkt){ .kind = link->in.kind,
				  .bytes = link->in.record,
				  .len = link->in.record_len };
	return weft_chan_pending(chan);
}

static void udp_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	weft_chan_set_pending(chan, weft_hub_consume(&chan->port->net->hub));
}

static void udp_promise(struct weft_chan *chan)
{
	struct weft_udp_chan *udp = weft_udp_chan(chan);

	udp->promised = udp->link.bytes_sent + (udp->link.out.written - udp->link.out.sent);
}

static bool udp_in_doubt(const struct weft_chan *chan)
{
	const struct weft_udp_chan *udp = weft_udp_chan(chan);

	return udp->promised > udp->link.bytes_sent - (udp->link.out.sent - udp->link.out.acked);
}

static void udp_stat(const struct weft_chan *chan, struct weft_chan_stat *stat)
{
	weft_link_stat(&weft_udp_chan(chan)->link, stat);
}

static void udp_locate(const struct weft_chan *chan, struct weft_addr *addr)
{
	const union weft_sockaddr *to = &weft_udp_chan(chan)->link.to;
	struct weft_addr seen;

	weft_addr_decode(&seen, FI_SOCKADDR, to, sizeof(*to));
	addr->family = seen.family;
	addr->scope = seen.scope;
	memcpy(addr->ip, seen.ip, sizeof(seen.ip));
}

const struct weft_device weft_udp_device = {
	.name = "udp",
	.net = &net_ops,
	.close = udp_close,
	.ring = udp_ring,
	.defer = udp_defer,
	.reserve = udp_reserve,
	.commit = udp_commit,
	.put = udp_put,
	.peek = udp_peek,
	.consume = udp_consume,
	.promise = udp_promise,
	.in_doubt = udp_in_doubt,
	.stat = udp_stat,
	.locate = udp_locate,
};
