/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/iface.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/os/fd.h"

static_assert(WEFT_IFACE_NAME_MAX == IFNAMSIZ, "an interface name fits");

int weft_ifaces_read_or_none(struct weft_ifaces *list, bool routes)
{
	const int ret = weft_ifaces_read(list, routes);

	if (!ret || weft_is_resource_error(ret))
		return ret;
	weft_warn(FABRIC, "cannot list interfaces (%s); using loopback\n", strerror(-ret));
	return 0;
}

void weft_ifaces_free(struct weft_ifaces *list)
{
	free(list->entries);
	*list = (struct weft_ifaces){ 0 };
}

const struct weft_iface *weft_ifaces_find(const struct weft_ifaces *list,
					  const struct weft_addr *addr)
{
	const struct weft_iface *found = NULL;

	for (size_t i = 0; i < list->count && !(found && found->dev.up); i++) {
		if (weft_addr_same_ip(&list->entries[i].addr, addr))
			found = &list->entries[i];
	}
	return found;
}

const struct weft_netdev *weft_ifaces_find_dev(const struct weft_ifaces *list, int index)
{
	for (size_t i = 0; i < list->count; i++) {
		if (list->entries[i].dev.index == index)
			return &list->entries[i].dev;
	}
	return NULL;
}

const char *weft_iface_cidr(const struct weft_iface *iface, char out[WEFT_ADDR_MAX])
{
	char ip[INET6_ADDRSTRLEN];

	*out = '\0';
	if (iface->addr.version) {
		inet_ntop(weft_addr_af(&iface->addr), iface->addr.ip, ip, sizeof(ip));
		snprintf(out, WEFT_ADDR_MAX, "%s/%u", ip, iface->prefix);
	}
	return out;
}

struct weft_iface *weft_ifaces_add(struct weft_ifaces *list, const struct weft_netdev *dev,
				   const struct weft_addr *addr, uint8_t prefix)
{
	struct weft_iface *iface = &list->entries[list->count];

	*iface = (struct weft_iface){ .dev = *dev, .prefix = prefix, .position = list->count++ };
	if (addr)
		iface->addr = *addr;
	if (dev->kind == WEFT_IFACE_NETWORK && weft_addr_is_link_local(&iface->addr))
		iface->dev.kind = iface->addr.family == 4 ? WEFT_IFACE_LINK_LOCAL :
							    WEFT_IFACE_LINK_LOCAL6;
	if (weft_addr_is_scoped(&iface->addr))
		iface->addr.scope = htonl((uint32_t)dev->index);
	return iface;
}

/* Tests IFF_LOWER_UP because IFF_RUNNING, which means the same, may lag by up to a second. */
bool weft_netdev_flags_up(unsigned int flags)
{
	return (flags & (IFF_UP | IFF_LOWER_UP | IFF_DORMANT)) == (IFF_UP | IFF_LOWER_UP);
}
