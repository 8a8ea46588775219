/* SPDX-License-Identifier: BSD-2-Clause */
/* A seat as a port's bypass, and a way through it as each link's shortcut. */
#include "dev/xdp/xdp.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "dev/alt_dev.h"
#include "dev/xdp/neigh.h"
#include "dev/xdp/probe.h"
#include "dev/xdp/xsk_set.h"

/* Between two looks at the tables for one link, however fast the news comes. */
#define REST (10 * WEFT_MS)
/* Of a receive ring's entries, what each is good for in the peers' credit. */
#define ENTRY_CREDIT 1024U

struct xdp {
	struct weft_bypass bypass;
	struct weft_port *port;
	struct weft_addr bound; /* the UDP socket's, which may be the wildcard */
	struct weft_list ways;
	int watcher;
	struct weft_atlas atlas;
	struct weft_site site;
	struct weft_seat seat;
};

struct way {
	struct weft_shortcut shortcut;
	struct xdp *xdp;
	union weft_sockaddr to; /* that the rest is for */
	uint32_t gram_max;
	struct weft_stencil stencil;
	struct weft_hop hop;
	uint64_t looked;
	struct weft_link *link;
	struct weft_list among;
};

static struct xdp *xdp_of(const struct weft_bypass *bypass)
{
	return weft_container(bypass, struct xdp, bypass);
}

static struct way *way_of(const struct weft_link *link)
{
	return weft_container(link->shortcut, struct way, shortcut);
}

/*
 * The kernel gets what is too long, and says so. It also gets a datagram for a neighbour that has
 * gone stale, or it would never find out whether that is still there.
 */
static int way_send(struct weft_link *link, const uint8_t *bytes, size_t len, size_t stride)
{
	struct way *way = way_of(link);

	if (weft_unlikely(!weft_sockaddr_same(&link->to, &way->to))) {
		way->shortcut.due = link->hub->now;
		return -ENOTCONN;
	}
	if (weft_unlikely(way->hop.stale || weft_min(len, stride) > way->gram_max)) {
		way->hop.stale = false;
		return -ENOTCONN;
	}
	return weft_seat_send(&way->xdp->seat, &way->stencil, bytes, len, stride, link->hub->now);
}

/* With zero-copy, the kernel would mix the parts of packets from the seats that share a queue. */
static bool can_send_parts(const struct weft_plan *plan)
{
	return (plan->mode & XDP_USE_SG) &&
	       (!(plan->mode & XDP_ZEROCOPY) || plan->seats <= plan->tx_queues);
}

static int way_tend(struct weft_link *link)
{
	struct way *way = way_of(link);
	struct xdp *xdp = way->xdp;
	size_t longest = ETH_HLEN + xdp->atlas.mtu;
	struct weft_addr to;

	way->shortcut.due = WEFT_NEVER;
	way->looked = link->hub->now;
	way->to = link->to;
	weft_addr_decode(&to, FI_SOCKADDR, &link->to, sizeof(link->to));
	if (!weft_atlas_find(&xdp->atlas, &xdp->bound, &to, &way->hop)) {
		weft_link_leave_shortcut(link);
		return 0;
	}
	weft_stencil_init(&way->stencil, xdp->atlas.mac, way->hop.mac, &way->hop.source, &to,
			  weft_tclass_byte(xdp->port->tclass, 0));
	if (!can_send_parts(&xdp->site.plan))
		longest = weft_min(longest, xdp->site.plan.frame);
	way->gram_max = (uint32_t)(longest - way->stencil.len);
	weft_link_take_shortcut(link);
	return 0;
}

static void way_close(struct weft_link *link)
{
	weft_list_remove(&way_of(link)->among);
	free(way_of(link));
}

static const struct weft_shortcut_ops way_ops = {
	.name = "xdp",
	.send = way_send,
	.close = way_close,
	.tend = way_tend,
};

/* The handshake has just gone through the kernel, which therefore knows the neighbour. */
static int xdp_meet(struct weft_bypass *bypass, struct weft_chan *chan, struct weft_link *link)
{
	struct way *way = weft_alloc_apart(sizeof(*way));

	if (!way)
		return -FI_ENOMEM;
	way->shortcut = (struct weft_shortcut){ .ops = &way_ops, .due = WEFT_NEVER };
	way->xdp = xdp_of(bypass);
	way->link = link;
	weft_list_append(&way->xdp->ways, &way->among);
	weft_link_add_shortcut(link, &way->shortcut);
	return way_tend(link);
}

static void on_news(struct weft_atlas *atlas, const struct weft_addr *neighbour)
{
	const uint64_t now = weft_now();

	weft_list_each(node, &weft_container(atlas, struct xdp, atlas)->ways) {
		const struct way *way = weft_container(node, struct way, among);

		if (way->shortcut.due == WEFT_NEVER &&
		    (!neighbour || weft_addr_same_ip(neighbour, &way->hop.next)))
			weft_link_tend_at(way->link, weft_max(now, way->looked + REST));
	}
}

static void xdp_control(struct weft_bypass *bypass)
{
	weft_door_answer(&xdp_of(bypass)->site);
	weft_atlas_update(&xdp_of(bypass)->atlas, on_news);
}

static bool xdp_receive(struct weft_bypass *bypass, struct weft_delivery *delivery)
{
	return weft_seat_receive(&xdp_of(bypass)->seat, delivery);
}

static bool xdp_arm(struct weft_bypass *bypass)
{
	return !weft_seat_waiting(&xdp_of(bypass)->seat);
}

static void unwatch(const struct xdp *xdp, int watcher)
{
	for (uint32_t i = 0; watcher >= 0 && i < xdp->seat.count; i++)
		weft_epoll_set(watcher, EPOLL_CTL_DEL, xdp->seat.queues[i].fd, 0, NULL);
}

static int xdp_watch(struct weft_bypass *bypass, int watcher)
{
	struct xdp *xdp = xdp_of(bypass);
	int ret = 0;

	for (uint32_t i = 0; watcher >= 0 && !ret && i < xdp->seat.count; i++)
		ret = weft_epoll_set(watcher, EPOLL_CTL_ADD, xdp->seat.queues[i].fd, EPOLLIN,
				     &xdp->port->net);
	unwatch(xdp, ret ? watcher : xdp->watcher);
	if (!ret)
		xdp->watcher = watcher;
	return ret;
}

static void xdp_shut(struct weft_bypass *bypass)
{
	struct xdp *xdp = xdp_of(bypass);

	unwatch(xdp, xdp->watcher);
	weft_atlas_close(&xdp->atlas);
	weft_seat_leave(&xdp->seat);
	weft_site_leave(&xdp->site);
	free(xdp);
}

static int start(struct xdp *xdp, const struct weft_netdev *dev)
{
	struct weft_port *port = xdp->port;
	union weft_sockaddr name = { 0 };
	socklen_t len = sizeof(name);
	int ret = weft_site_enter(&xdp->site, port->host->id, dev);

	if (!ret)
		ret = weft_seat_take(&xdp->seat, &xdp->site, &port->addr);
	if (!ret)
		ret = weft_atlas_open(&xdp->atlas, dev->index);
	if (!ret)
		ret = weft_epoll_set(port->control_fd, EPOLL_CTL_ADD, xdp->atlas.news, EPOLLIN,
				     &port->net);
	if (!ret && getsockname(port->udp_fd, &name.any, &len))
		ret = -errno;
	if (ret)
		return ret;
	weft_addr_decode(&xdp->bound, FI_SOCKADDR, &name, sizeof(name));
	return weft_site_open(&xdp->site, port->control_fd, &port->net);
}

/* Other endpoints are no reason to fail. NULL if @error is not about them. */
static const char *crowded_out(int error)
{
	switch (error) {
	case -EDQUOT:
		return "has no room for another endpoint (see FI_WEFT_XDP_ENDPOINTS)";
	case -EUSERS:
		return "is in use by another user, or another version of weft";
	case -ETIMEDOUT:
		return "is in use by endpoints that do not answer";
	case -ETOOMANYREFS:
		return "cannot be shared while this user has over ulimit -n descriptors in flight";
	default:
		return NULL;
	}
}

static void complain(const struct weft_netdev *dev, const struct weft_xdp_flaw *flaw)
{
	weft_complain("cannot use AF_XDP on %s: %s; %s\n", dev->name, flaw->text, flaw->fix);
}

static int give_up(struct xdp *xdp, const struct weft_netdev *dev, int error)
{
	struct weft_xdp_flaw flaw;

	if (crowded_out(error)) {
		weft_warn(EP_CTRL, "AF_XDP on %s %s, so this endpoint uses the kernel's socket\n",
			  dev->name, crowded_out(error));
		error = 0;
	} else {
		weft_xdp_explain(error, &xdp->site.plan, &flaw);
		complain(dev, &flaw);
	}
	xdp_shut(&xdp->bypass);
	return error;
}

static int open_on(struct weft_port *port, const struct weft_netdev *dev, struct weft_hub *hub,
		   struct weft_bypass **bypass)
{
	struct xdp *xdp = weft_alloc_apart(sizeof(*xdp));
	const struct weft_plan *plan;
	int ret;

	if (!xdp)
		return -FI_ENOMEM;
	xdp->bypass.ops = weft_xdp_device.bypass;
	xdp->port = port;
	xdp->watcher = xdp->seat.pulse = xdp->atlas.fd = xdp->atlas.news = -1;
	weft_list_init(&xdp->ways);
	ret = start(xdp, dev);
	if (ret)
		return give_up(xdp, dev, ret);
	plan = &xdp->site.plan;
	weft_info(EP_CTRL, "AF_XDP on %s: %s mode, %s, queues: %u, endpoint %u of %u\n", dev->name,
		  plan->generic ? "generic" : "native",
		  plan->mode & XDP_ZEROCOPY ? "zero-copy" : "copying", plan->queues,
		  xdp->seat.number + 1, plan->seats);
	hub->attr.buffer = (uint32_t)weft_min(hub->attr.buffer, (size_t)plan->ring * ENTRY_CREDIT);
	*bypass = &xdp->bypass;
	return 0;
}

static int xdp_open(struct weft_port *port, struct weft_hub *hub, struct weft_bypass **bypass)
{
	struct weft_xdp_flaw flaw;
	struct weft_netdev dev;
	int ret;

	/* Its peers are all on this host, and the kernel is the only way to those. */
	if (weft_addr_is_loopback(&port->addr))
		return 0;
	ret = weft_xdp_find_dev(&port->addr, &dev);
	if (ret)
		return ret;
	ret = weft_xdp_vet(&dev, &flaw);
	if (ret)
		complain(&dev, &flaw);
	return ret ? ret : open_on(port, &dev, hub, bypass);
}

static const struct weft_bypass_ops bypass_ops = {
	.open = xdp_open,
	.shut = xdp_shut,
	.meet = xdp_meet,
	.receive = xdp_receive,
	.watch = xdp_watch,
	.arm = xdp_arm,
	.control = xdp_control,
	.survey = weft_xdp_survey,
};

const struct weft_device weft_xdp_device = { .name = "xdp", .bypass = &bypass_ops };
