/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/host.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/fd.h"

struct weft_host_ips {
	pthread_mutex_t mutex;
	struct weft_addr *addrs;
	size_t count;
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
	free(host->ips->addrs);
	free(host->ips);
}

int weft_host_set_ips(const struct weft_host *host, const struct weft_ifaces *list)
{
	struct weft_host_ips *ips = host->ips;
	struct weft_addr *addrs;
	size_t count = 0;

	if (!ips)
		return 0;
	addrs = calloc(list->count + 1, sizeof(*addrs));
	if (!addrs)
		return -FI_ENOMEM;
	for (size_t i = 0; i < list->count; i++) {
		if (list->entries[i].addr.version && !list->entries[i].tentative)
			addrs[count++] = list->entries[i].addr;
	}
	pthread_mutex_lock(&ips->mutex);
	free(ips->addrs);
	ips->addrs = addrs;
	ips->count = count;
	pthread_mutex_unlock(&ips->mutex);
	return 0;
}

static bool has_ip(struct weft_host_ips *ips, const struct weft_addr *addr)
{
	bool found = false;

	pthread_mutex_lock(&ips->mutex);
	for (size_t i = 0; i < ips->count && !found; i++)
		found = weft_addr_same_ip(&ips->addrs[i], addr);
	pthread_mutex_unlock(&ips->mutex);
	return found;
}

void weft_host_mark_local(const struct weft_host *host, struct weft_addr *addr)
{
	if (!addr->host && (weft_addr_is_loopback(addr) || weft_addr_is_wildcard(addr) ||
			    (host->ips && has_ip(host->ips, addr))))
		addr->host = host->id;
}
