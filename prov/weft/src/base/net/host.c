/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/host.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/large_stack.h"
#include "base/log.h"
#include "base/net/ethtool.h"
#include "base/net/iface_filter.h"
#include "base/os/fd.h"

struct weft_host_ips {
	pthread_mutex_t mutex;
	struct weft_ifaces list; /* the entries that have an address */
	bool ranked; /* their preference and speed have been set */
};

static int read_id(uint64_t *id)
{
	char text[64] = "";
	const int ret = weft_read_text("/proc/sys/kernel/random/boot_id", text, sizeof(text));
	struct stat net;

	if (weft_is_resource_error(ret))
		return ret;
	/* Without /proc there is no boot id, so fall back to the host name. */
	if (ret)
		gethostname(text, sizeof(text) - 1);

	*id = stat("/proc/thread-self/ns/net", &net) ? 0 : net.st_ino;
	for (const char *c = text; *c; c++)
		*id = weft_mix(*id ^ (uint8_t)*c);
	*id |= 1;
	return 0;
}

int weft_host_init(struct weft_host *host)
{
	struct weft_ifaces list;
	int ret;

	*host = (struct weft_host){ 0 };
	ret = read_id(&host->id);
	if (ret)
		return ret;
	host->ips = calloc(1, sizeof(*host->ips));
	if (!host->ips)
		return -FI_ENOMEM;
	pthread_mutex_init(&host->ips->mutex, NULL);

	ret = weft_ifaces_read_or_none(&list, false);
	if (!ret)
		ret = weft_host_set_ips(host, &list);
	weft_ifaces_free(&list);
	if (ret)
		weft_host_fini(host);
	return ret;
}

void weft_host_fini(struct weft_host *host)
{
	pthread_mutex_destroy(&host->ips->mutex);
	weft_ifaces_free(&host->ips->list);
	free(host->ips);
}

int weft_host_set_ips(const struct weft_host *host, const struct weft_ifaces *list)
{
	struct weft_host_ips *ips = host->ips;
	struct weft_iface *entries;
	size_t count = 0;

	if (!ips)
		return 0;
	entries = calloc(list->count + 1, sizeof(*entries));
	if (!entries)
		return -FI_ENOMEM;
	for (size_t i = 0; i < list->count; i++) {
		if (list->entries[i].addr.version && !list->entries[i].tentative)
			entries[count++] = list->entries[i];
	}
	pthread_mutex_lock(&ips->mutex);
	weft_ifaces_free(&ips->list);
	ips->list = (struct weft_ifaces){ entries, count };
	ips->ranked = false;
	pthread_mutex_unlock(&ips->mutex);
	return 0;
}

bool weft_host_has_ip(const struct weft_host *host, const struct weft_addr *addr)
{
	bool found;

	if (!host->ips)
		return false;
	pthread_mutex_lock(&host->ips->mutex);
	found = weft_ifaces_find(&host->ips->list, addr);
	pthread_mutex_unlock(&host->ips->mutex);
	return found;
}

bool weft_host_is_routable(const struct weft_host *host, uint8_t family)
{
	struct weft_host_ips *ips = host->ips;
	bool found = false;

	if (!ips)
		return false;
	pthread_mutex_lock(&ips->mutex);
	for (size_t i = 0; i < ips->list.count && !found; i++) {
		const struct weft_addr *addr = &ips->list.entries[i].addr;

		found = addr->family == family && !weft_addr_is_loopback(addr) &&
			!weft_addr_is_link_local(addr);
	}
	pthread_mutex_unlock(&ips->mutex);
	return found;
}

static void rank(void *arg)
{
	struct weft_host_ips *ips = arg;

	weft_iface_filter_apply(&ips->list);
	for (size_t i = 0; i < ips->list.count; i++) {
		struct weft_iface *iface = &ips->list.entries[i];

		if (iface->dev.up && iface->dev.kind != WEFT_IFACE_LOOPBACK && !iface->speed)
			iface->speed = weft_ethtool_speed(&iface->dev);
	}
	ips->ranked = true;
}

static bool is_on_link(const struct weft_iface *iface, const struct weft_addr *to)
{
	if (weft_addr_is_scoped(to))
		return iface->dev.up && iface->dev.kind == WEFT_IFACE_LINK_LOCAL6;
	return iface->dev.up && weft_addr_same_network(&iface->addr, to, iface->prefix);
}

size_t weft_host_links(const struct weft_host *host, const struct weft_addr *to,
		       struct weft_link *links, size_t max)
{
	struct weft_host_ips *ips = host->ips;
	size_t count = 0;

	if (!ips)
		return 0;
	pthread_mutex_lock(&ips->mutex);
	if (!ips->ranked)
		weft_with_large_stack(rank, ips);
	for (size_t i = 0; i < ips->list.count && count < max; i++) {
		const struct weft_iface *iface = &ips->list.entries[i];

		if (is_on_link(iface, to))
			links[count++] = (struct weft_link){ iface->addr, iface->dev.index,
							     iface->preference, iface->speed };
	}
	pthread_mutex_unlock(&ips->mutex);
	return count;
}

void weft_host_mark_local(const struct weft_host *host, struct weft_addr *addr)
{
	if (!addr->host && (weft_addr_is_loopback(addr) || weft_addr_is_wildcard(addr) ||
			    weft_host_has_ip(host, addr)))
		addr->host = host->id;
}
