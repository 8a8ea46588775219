/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/host.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

static int read_id(uint64_t *id)
{
	char text[64] = "";
	const int ret = weft_read_text("/proc/sys/kernel/random/boot_id", text, sizeof(text));
	struct stat net;

	if (ret == -EMFILE || ret == -ENFILE || ret == -ENOMEM)
		return ret;
	/* Without /proc, the host's name has to do. */
	if (ret)
		gethostname(text, sizeof(text) - 1);

	*id = stat("/proc/thread-self/ns/net", &net) ? 0 : net.st_ino;
	for (const char *c = text; *c; c++)
		*id = weft_mix(*id ^ (uint8_t)*c);
	*id |= 1;
	return 0;
}

static bool usable(const struct ifaddrs *entry, struct weft_addr *addr)
{
	return entry->ifa_addr && (entry->ifa_flags & IFF_UP) &&
	       (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6) &&
	       weft_addr_decode(addr, FI_SOCKADDR, entry->ifa_addr, WEFT_ADDR_MAX) > 0 &&
	       !weft_addr_is_loopback(addr);
}

int weft_host_init(struct weft_host *host)
{
	struct ifaddrs *list;
	struct weft_addr addr;
	size_t count = 0;
	int ret;

	*host = (struct weft_host){ 0 };
	ret = read_id(&host->id);
	if (ret)
		return ret;
	if (getifaddrs(&list)) {
		weft_warn(FABRIC, "cannot list interfaces (%s); using loopback\n", strerror(errno));
		return 0;
	}

	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		count++;
	host->addrs = calloc(count + 1, sizeof(*host->addrs));
	for (const struct ifaddrs *entry = list; entry && host->addrs; entry = entry->ifa_next) {
		if (usable(entry, &addr))
			host->addrs[host->count++] = addr;
	}
	freeifaddrs(list);
	return host->addrs ? 0 : -FI_ENOMEM;
}

void weft_host_fini(struct weft_host *host)
{
	free(host->addrs);
}

void weft_host_claim(const struct weft_host *host, struct weft_addr *addr)
{
	bool ours;

	if (addr->host)
		return;
	ours = weft_addr_is_loopback(addr) || weft_addr_is_wildcard(addr);
	for (size_t i = 0; i < host->count && !ours; i++)
		ours = host->addrs[i].family == addr->family &&
		       !memcmp(host->addrs[i].ip, addr->ip, sizeof(addr->ip));
	if (ours)
		addr->host = host->id;
}

void weft_host_choose_ip(const struct weft_host *host, struct weft_addr *addr)
{
	if (!weft_addr_is_wildcard(addr))
		return;
	for (size_t i = 0; i < host->count; i++) {
		if (host->addrs[i].family == addr->family && !host->addrs[i].scope) {
			memcpy(addr->ip, host->addrs[i].ip, sizeof(addr->ip));
			return;
		}
	}
	if (addr->family == 4) {
		addr->ip[0] = IN_LOOPBACKNET;
		addr->ip[3] = 1;
	} else {
		memcpy(addr->ip, &in6addr_loopback, sizeof(addr->ip));
	}
}
