/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/netdev_state.h"

#include "api/completion/eq.h"
#include "dev/mcast/mcast.h"

static uint64_t digest(const struct weft_ifaces *list, int index)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < list->count; i++) {
		if (list->entries[i].dev.index == index)
			sum += weft_addr_hash_place(&list->entries[i].addr, UINT64_MAX);
	}
	return sum;
}

/* A host whose loopback has never been up lists no 127.0.0.1, and has not lost it. */
static struct weft_uplink look(const struct weft_uplink *before, const struct weft_addr *addr,
			       const struct weft_ifaces *list)
{
	const struct weft_iface *iface = weft_ifaces_find(list, addr);
	const struct weft_netdev *dev = iface ? &iface->dev :
						weft_ifaces_find_dev(list, before->dev.index);
	struct weft_uplink now = { .lost = !iface && (dev || !weft_addr_is_loopback(addr)) };

	if (dev) {
		now.dev = *dev;
		now.addresses = digest(list, dev->index);
	}
	return now;
}

static bool is_down(const struct weft_uplink *uplink)
{
	return uplink->dev.index && !uplink->dev.up;
}

static void log_changes(const char *address, const struct weft_uplink *before,
			const struct weft_uplink *now)
{
	char name[WEFT_QUOTE_MAX];

	weft_quote(name, now->dev.index ? now->dev.name : before->dev.name);
	if (now->lost != before->lost)
		weft_warn(EP_CTRL, "%s: the address %s\n", address,
			  now->lost ? "has been removed from this host" : "is back");
	if (!now->dev.index) {
		if (before->dev.index)
			weft_warn(EP_CTRL, "%s: %s has been removed\n", address, name);
		return;
	}
	if (is_down(now) != is_down(before))
		weft_warn(EP_CTRL, "%s: %s is %s\n", address, name, now->dev.up ? "up" : "down");
	if (now->dev.index != before->dev.index) {
		weft_info(EP_CTRL, "%s: on %s, with an MTU of %u\n", address, name, now->dev.mtu);
		return;
	}
	if (now->dev.mtu != before->dev.mtu)
		weft_warn(EP_CTRL, "%s: the MTU of %s has gone from %u to %u\n", address, name,
			  before->dev.mtu, now->dev.mtu);
	if (now->addresses != before->addresses && now->lost == before->lost)
		weft_info(EP_CTRL, "%s: the other addresses of %s have changed\n", address, name);
}

void weft_uplink_review(struct weft_api_ep *ep, const struct weft_ifaces *list)
{
	struct weft_port *port = &ep->ep.port;
	const struct weft_uplink before = ep->uplink;
	struct fid *eq = ep->subject ? weft_api_ep_eq(ep) : NULL;
	char address[WEFT_ADDR_MAX];

	weft_host_learn(port->host, list);
	ep->uplink = look(&before, &port->addr, list);
	if (is_down(&ep->uplink) != is_down(&before) || ep->uplink.dev.index != before.dev.index) {
		struct weft_engine *engine = weft_visit(&ep->ep.member);

		port->link_down = is_down(&ep->uplink);
		port->ifindex = ep->uplink.dev.index;
		weft_groups_relink(port);
		weft_end_visit(engine);
	}
	log_changes(weft_addr_text(&port->addr, address), &before, &ep->uplink);
	if (eq && ep->uplink.lost && !before.lost)
		weft_eq_report(eq, ep->subject, FI_EADDRNOTAVAIL, &port->addr);
}
