/* SPDX-License-Identifier: BSD-2-Clause */
/* Implements iface.h and route.h with getifaddrs() and sockets, for builds without libnl. */
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/net/iface.h"
#include "base/net/route.h"
#include "base/os/fd.h"

static bool has_family(const struct ifaddrs *entry, int family)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == family;
}

static struct weft_netdev describe(int fd, const struct ifaddrs *all, const struct ifaddrs *entry)
{
	struct weft_netdev dev = {
		.kind = entry->ifa_flags & IFF_LOOPBACK ? WEFT_IFACE_LOOPBACK : WEFT_IFACE_NETWORK,
		.up = weft_netdev_flags_up(entry->ifa_flags),
	};
	struct ifreq request = { 0 };

	/*
	 * An IPv4 address may have a label, such as eth0:1. The interface's name ends at the colon.
	 */
	snprintf(dev.name, sizeof(dev.name), "%.*s", (int)strcspn(entry->ifa_name, ":"),
		 entry->ifa_name);
	memcpy(request.ifr_name, dev.name, sizeof(dev.name));
	if (!ioctl(fd, SIOCGIFINDEX, &request))
		dev.index = request.ifr_ifindex;
	if (!ioctl(fd, SIOCGIFMTU, &request))
		dev.mtu = (uint32_t)request.ifr_mtu;
	for (; all; all = all->ifa_next) {
		const struct sockaddr_ll *hw = (const void *)all->ifa_addr;

		if (has_family(all, AF_PACKET) && hw->sll_ifindex == dev.index) {
			dev.hw_type = hw->sll_hatype;
			dev.hw_len = hw->sll_halen <= sizeof(hw->sll_addr) ? hw->sll_halen : 0;
			memcpy(dev.hw_addr, hw->sll_addr, dev.hw_len);
		}
	}
	return dev;
}

static uint8_t prefix_of(const struct sockaddr *netmask)
{
	struct weft_addr mask;
	int bits = 0;

	if (!netmask || weft_addr_decode(&mask, FI_SOCKADDR, netmask, WEFT_ADDR_MAX) < 0)
		return 0;
	for (size_t i = 0; i < sizeof(mask.ip); i++)
		bits += __builtin_popcount(mask.ip[i]);
	return (uint8_t)bits;
}

static int convert(struct weft_ifaces *list, int fd, const struct ifaddrs *all)
{
	struct weft_netdev dev;
	struct weft_addr addr;
	size_t count = 1;

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		count++;
	list->entries = calloc(count, sizeof(*list->entries));
	if (!list->entries)
		return -ENOMEM;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (!has_family(entry, AF_INET) && !has_family(entry, AF_INET6))
			continue;
		dev = describe(fd, all, entry);
		weft_addr_decode(&addr, FI_SOCKADDR, entry->ifa_addr, WEFT_ADDR_MAX);
		weft_ifaces_add(list, &dev, &addr, prefix_of(entry->ifa_netmask));
	}
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (has_family(entry, AF_INET) || has_family(entry, AF_INET6))
			continue;
		dev = describe(fd, all, entry);
		if (!weft_ifaces_find_dev(list, dev.index))
			weft_ifaces_add(list, &dev, NULL, 0);
	}
	return 0;
}

int weft_ifaces_read(struct weft_ifaces *list, bool routes)
{
	struct ifaddrs *all;
	int fd, ret;

	*list = (struct weft_ifaces){ 0 };
	if (getifaddrs(&all))
		return -errno;
	fd = WEFT_FD(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	ret = fd < 0 ? fd : convert(list, fd, all);
	weft_fd_close(&fd);
	freeifaddrs(all);
	return ret;
}

int weft_netdev_index(const char *name)
{
	return (int)if_nametoindex(name);
}

/* Connecting a UDP socket performs the route lookup without sending anything. */
uint32_t weft_route_mtu(const struct weft_addr *to)
{
	union weft_sockaddr name;
	socklen_t len = (socklen_t)weft_addr_encode(to, FI_SOCKADDR, &name, sizeof(name));
	int fd = WEFT_FD(socket(name.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	uint32_t mtu = 0;

	if (fd >= 0 && !connect(fd, &name.any, len)) {
		len = sizeof(mtu);
		getsockopt(fd, to->family == 4 ? IPPROTO_IP : IPPROTO_IPV6,
			   to->family == 4 ? IP_MTU : IPV6_MTU, &mtu, &len);
	}
	weft_fd_close(&fd);
	return mtu;
}
