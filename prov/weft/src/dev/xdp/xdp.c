/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The xdp device's operations: a set of AF_XDP sockets as a transport's alternate device, and an
 * alternate path through them for each dev/rel connection.
 */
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

/* Minimum time between route lookups for one connection, however many netlink events arrive. */
#define LOOKUP_GAP (10 * WEFT_MS)
/* Bytes of receive buffer that each RX ring entry counts as, when granting credits to peers. */
#define ENTRY_CREDIT 1024U

struct xdp {
	struct weft_alt_dev alt_dev;
	struct weft_transport *transport;
	struct weft_addr bound; /* the UDP socket's address, which may be the wildcard */
	struct weft_list paths;
	int epoll_fd;
	struct weft_neigh neigh;
	struct weft_shared_umem shared;
	struct weft_xsk_set set;
};

struct path {
	struct weft_alt_path alt_path;
	struct xdp *xdp;
	union weft_sockaddr to; /* the destination that the fields below were computed for */
	uint32_t dgram_max;
	struct weft_hdr_template tmpl;
	struct weft_next_hop hop;
	uint64_t lookup_time;
	struct weft_rel_conn *rel;
	struct weft_list entry;
};

static struct xdp *xdp_of(const struct weft_alt_dev *alt_dev)
{
	return weft_container(alt_dev, struct xdp, alt_dev);
}

static struct path *path_of(const struct weft_rel_conn *rel)
{
	return weft_container(rel->alt_path, struct path, alt_path);
}

/*
 * Sends by AF_XDP, or returns -ENOTCONN to send by the kernel's socket instead. The kernel gets
 * datagrams over the MTU, so that it reports EMSGSIZE. It also gets one send to a stale neighbour,
 * because only its own traffic makes it verify the neighbour entry.
 */
static int path_send(struct weft_rel_conn *rel, const uint8_t *bytes, size_t len, size_t stride)
{
	struct path *path = path_of(rel);

	if (weft_unlikely(!weft_sockaddr_same(&rel->to, &path->to))) {
		path->alt_path.due = rel->rel_ep->now;
		return -ENOTCONN;
	}
	if (weft_unlikely(path->hop.stale || weft_min(len, stride) > path->dgram_max)) {
		path->hop.stale = false;
		return -ENOTCONN;
	}
	return weft_xsk_set_send(&path->xdp->set, &path->tmpl, bytes, len, stride,
				 rel->rel_ep->now);
}

/*
 * Returns whether a packet may span several TX frames. In zero-copy mode, the kernel would
 * interleave the frames of packets from slots that share a queue.
 */
static bool can_send_multi_buffer(const struct weft_umem_layout *layout)
{
	return (layout->bind_flags & XDP_USE_SG) &&
	       (!(layout->bind_flags & XDP_ZEROCOPY) || layout->slots <= layout->tx_queues);
}

static int path_refresh(struct weft_rel_conn *rel)
{
	struct path *path = path_of(rel);
	struct xdp *xdp = path->xdp;
	size_t longest = ETH_HLEN + xdp->neigh.mtu;
	struct weft_addr to;

	path->alt_path.due = WEFT_NEVER;
	path->lookup_time = rel->rel_ep->now;
	path->to = rel->to;
	weft_addr_decode(&to, FI_SOCKADDR, &rel->to, sizeof(rel->to));
	if (!weft_neigh_lookup(&xdp->neigh, &xdp->bound, &to, &path->hop)) {
		weft_rel_leave_alt_path(rel);
		return 0;
	}
	weft_hdr_template_init(&path->tmpl, xdp->neigh.mac, path->hop.mac, &path->hop.source, &to,
			       weft_tclass_byte(xdp->transport->tclass, 0));
	if (!can_send_multi_buffer(&xdp->shared.layout))
		longest = weft_min(longest, xdp->shared.layout.frame_size);
	path->dgram_max = (uint32_t)(longest - path->tmpl.len);
	weft_rel_use_alt_path(rel);
	return 0;
}

static void path_close(struct weft_rel_conn *rel)
{
	weft_list_remove(&path_of(rel)->entry);
	free(path_of(rel));
}

static const struct weft_alt_path_ops path_ops = {
	.name = "xdp",
	.send = path_send,
	.close = path_close,
	.timer = path_refresh,
};

/* The handshake has just gone through the kernel's socket, so the neighbour is resolved. */
static int xdp_add_conn(struct weft_alt_dev *alt_dev, struct weft_chan *chan,
			struct weft_rel_conn *rel)
{
	struct path *path = weft_alloc_cache_aligned(sizeof(*path));

	if (!path)
		return -FI_ENOMEM;
	path->alt_path = (struct weft_alt_path){ .ops = &path_ops, .due = WEFT_NEVER };
	path->xdp = xdp_of(alt_dev);
	path->rel = rel;
	weft_list_append(&path->xdp->paths, &path->entry);
	weft_rel_add_alt_path(rel, &path->alt_path);
	return path_refresh(rel);
}

static void on_neigh_event(struct weft_neigh *neigh, const struct weft_addr *neighbour)
{
	const uint64_t now = weft_now();

	weft_list_each(node, &weft_container(neigh, struct xdp, neigh)->paths) {
		const struct path *path = weft_container(node, struct path, entry);

		if (path->alt_path.due == WEFT_NEVER &&
		    (!neighbour || weft_addr_same_ip(neighbour, &path->hop.next)))
			weft_rel_set_alt_path_timer(path->rel,
						    weft_max(now, path->lookup_time + LOOKUP_GAP));
	}
}

static void xdp_control(struct weft_alt_dev *alt_dev)
{
	weft_fd_server_progress(&xdp_of(alt_dev)->shared);
	weft_neigh_read_events(&xdp_of(alt_dev)->neigh, on_neigh_event);
}

static bool xdp_receive(struct weft_alt_dev *alt_dev, struct weft_rx_batch *batch)
{
	return weft_xsk_set_receive(&xdp_of(alt_dev)->set, batch);
}

static bool xdp_arm(struct weft_alt_dev *alt_dev)
{
	return !weft_xsk_set_rx_ready(&xdp_of(alt_dev)->set);
}

static void remove_from_epoll(const struct xdp *xdp, int epoll_fd)
{
	for (uint32_t i = 0; epoll_fd >= 0 && i < xdp->set.xsk_count; i++)
		weft_epoll_set(epoll_fd, EPOLL_CTL_DEL, xdp->set.xsks[i].fd, 0, NULL);
}

static int xdp_set_epoll(struct weft_alt_dev *alt_dev, int epoll_fd)
{
	struct xdp *xdp = xdp_of(alt_dev);
	int ret = 0;

	for (uint32_t i = 0; epoll_fd >= 0 && !ret && i < xdp->set.xsk_count; i++)
		ret = weft_epoll_set(epoll_fd, EPOLL_CTL_ADD, xdp->set.xsks[i].fd, EPOLLIN,
				     &xdp->transport->udp_event);
	remove_from_epoll(xdp, ret ? epoll_fd : xdp->epoll_fd);
	if (!ret)
		xdp->epoll_fd = epoll_fd;
	return ret;
}

static void xdp_close(struct weft_alt_dev *alt_dev)
{
	struct xdp *xdp = xdp_of(alt_dev);

	remove_from_epoll(xdp, xdp->epoll_fd);
	weft_neigh_close(&xdp->neigh);
	weft_xsk_set_close(&xdp->set);
	weft_shared_umem_leave(&xdp->shared);
	free(xdp);
}

static int start(struct xdp *xdp, const struct weft_netdev *dev)
{
	struct weft_transport *transport = xdp->transport;
	union weft_sockaddr name = { 0 };
	socklen_t len = sizeof(name);
	int ret = weft_shared_umem_join(&xdp->shared, transport->host->id, dev);

	if (!ret)
		ret = weft_xsk_set_open(&xdp->set, &xdp->shared, &transport->addr);
	if (!ret)
		ret = weft_neigh_open(&xdp->neigh, dev->index);
	if (!ret)
		ret = weft_epoll_set(transport->alt_control_fd, EPOLL_CTL_ADD, xdp->neigh.event_fd,
				     EPOLLIN, &transport->udp_event);
	if (!ret && getsockname(transport->udp_fd, &name.any, &len))
		ret = -errno;
	if (ret)
		return ret;
	weft_addr_decode(&xdp->bound, FI_SOCKADDR, &name, sizeof(name));
	return weft_shared_umem_serve(&xdp->shared, transport->alt_control_fd,
				      &transport->udp_event);
}

/*
 * Describes an error that other users of the interface have caused, after which the endpoint falls
 * back to the kernel's socket. Returns NULL for any other @error.
 */
static const char *sharing_error_text(int error)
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

static void log_problem(const struct weft_netdev *dev, const struct weft_xdp_problem *problem)
{
	weft_warn_always("cannot use AF_XDP on %s: %s; %s\n", dev->name, problem->text,
			 problem->fix);
}

static int fail_open(struct xdp *xdp, const struct weft_netdev *dev, int error)
{
	struct weft_xdp_problem problem;

	if (sharing_error_text(error)) {
		weft_warn(EP_CTRL, "AF_XDP on %s %s, so this endpoint uses the kernel's socket\n",
			  dev->name, sharing_error_text(error));
		error = 0;
	} else {
		weft_xdp_explain(error, &xdp->shared.layout, &problem);
		log_problem(dev, &problem);
	}
	xdp_close(&xdp->alt_dev);
	return error;
}

static int open_on(struct weft_transport *transport, const struct weft_netdev *dev,
		   struct weft_rel_ep *rel_ep, struct weft_alt_dev **alt_dev)
{
	struct xdp *xdp = weft_alloc_cache_aligned(sizeof(*xdp));
	const struct weft_umem_layout *layout;
	int ret;

	if (!xdp)
		return -FI_ENOMEM;
	xdp->alt_dev.ops = weft_xdp_device.alt_dev;
	xdp->transport = transport;
	xdp->epoll_fd = xdp->set.sentinel = xdp->neigh.request_fd = xdp->neigh.event_fd = -1;
	weft_list_init(&xdp->paths);
	ret = start(xdp, dev);
	if (ret)
		return fail_open(xdp, dev, ret);
	layout = &xdp->shared.layout;
	weft_info(EP_CTRL, "AF_XDP on %s: %s mode, %s, queues: %u, endpoint %u of %u\n", dev->name,
		  layout->generic ? "generic" : "native",
		  layout->bind_flags & XDP_ZEROCOPY ? "zero-copy" : "copying", layout->queues,
		  xdp->set.slot + 1, layout->slots);
	rel_ep->attr.buffer = (uint32_t)weft_min(rel_ep->attr.buffer,
						 (size_t)layout->rx_ring_size * ENTRY_CREDIT);
	*alt_dev = &xdp->alt_dev;
	return 0;
}

static int xdp_open(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		    struct weft_alt_dev **alt_dev)
{
	struct weft_xdp_problem problem;
	struct weft_netdev dev;
	int ret;

	/* An endpoint on loopback has only same-host peers, which AF_XDP cannot reach. */
	if (weft_addr_is_loopback(&transport->addr))
		return 0;
	ret = weft_xdp_find_dev(&transport->addr, &dev);
	if (ret)
		return ret;
	ret = weft_xdp_check_prereqs(&dev, &problem);
	if (ret)
		log_problem(&dev, &problem);
	return ret ? ret : open_on(transport, &dev, rel_ep, alt_dev);
}

static const struct weft_alt_dev_ops alt_dev_ops = {
	.open = xdp_open,
	.close = xdp_close,
	.add_conn = xdp_add_conn,
	.receive = xdp_receive,
	.set_epoll = xdp_set_epoll,
	.arm = xdp_arm,
	.control = xdp_control,
	.enumerate = weft_xdp_enumerate,
};

const struct weft_device weft_xdp_device = { .name = "xdp", .alt_dev = &alt_dev_ops };
