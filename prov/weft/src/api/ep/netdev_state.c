/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/netdev_state.h"

#include "api/completion/eq.h"
#include "dev/mcast/mcast.h"

static uint64_t hash_addrs(const struct weft_ifaces *list, int index)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < list->count; i++) {
		if (list->entries[i].dev.index == index)
			sum += weft_addr_hash_ip_port(&list->entries[i].addr, UINT64_MAX);
	}
	return sum;
}

/*
 * Returns the current state of the interface that has, or last had, @addr. A host whose loopback
 * has never been up lists no 127.0.0.1, which does not count as a lost address.
 */
static struct weft_netdev_state current_state(const struct weft_netdev_state *before,
					      const struct weft_addr *addr,
					      const struct weft_ifaces *list)
{
	const struct weft_iface *iface = weft_ifaces_find(list, addr);
	const struct weft_netdev *dev = iface ? &iface->dev :
						weft_ifaces_find_dev(list, before->dev.index);
	struct weft_netdev_state now = { .addr_lost = !iface &&
						      (dev || !weft_addr_is_loopback(addr)) };

	if (dev) {
		now.dev = *dev;
		now.addrs_hash = hash_addrs(list, dev->index);
	}
	return now;
}

static bool is_down(const struct weft_netdev_state *netdev)
{
	return netdev->dev.index && !netdev->dev.up;
}

static void log_changes(const char *address, const struct weft_netdev_state *before,
			const struct weft_netdev_state *now)
{
	char name[WEFT_QUOTE_MAX];

	weft_quote(name, now->dev.index ? now->dev.name : before->dev.name);
	if (now->addr_lost != before->addr_lost)
		weft_warn(EP_CTRL, "%s: the address %s\n", address,
			  now->addr_lost ? "has been removed from this host" : "is back");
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
	if (now->addrs_hash != before->addrs_hash && now->addr_lost == before->addr_lost)
		weft_info(EP_CTRL, "%s: the other addresses of %s have changed\n", address, name);
}

void weft_netdev_state_set(struct weft_api_ep *ep, const struct weft_netdev_state *state)
{
	struct weft_transport *transport = &ep->ep.transport;
	const struct weft_netdev_state before = ep->netdev;
	struct fid *eq = ep->event_fid ? weft_api_ep_eq(ep) : NULL;
	char address[WEFT_ADDR_MAX];

	ep->netdev = *state;
	if (is_down(&ep->netdev) != is_down(&before) || ep->netdev.dev.index != before.dev.index) {
		struct weft_engine *engine = weft_engine_lock_remote(&ep->ep.member);

		transport->link_down = is_down(&ep->netdev);
		transport->ifindex = ep->netdev.dev.index;
		weft_mcast_rejoin_all(transport);
		weft_engine_unlock_remote(engine);
	}
	log_changes(weft_addr_text(&transport->addr, address), &before, &ep->netdev);
	if (eq && ep->netdev.addr_lost && !before.addr_lost)
		weft_eq_post_error(eq, ep->event_fid, FI_EADDRNOTAVAIL, &transport->addr);
}

void weft_netdev_state_update(struct weft_api_ep *ep, const struct weft_ifaces *list)
{
	const struct weft_transport *transport = &ep->ep.transport;
	const struct weft_netdev_state state = current_state(&ep->netdev, &transport->addr, list);

	weft_host_set_ips(transport->host, list);
	weft_netdev_state_set(ep, &state);
}
