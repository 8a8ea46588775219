/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/kernel/interface.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "ipd/packet/wire.h"
#include "output.h"

static const char *error_hint(int error)
{
	switch (error) {
	case EBUSY:
		return "; another interface has that name";
	case EPERM:
	case EACCES:
		return "; that takes CAP_NET_ADMIN, and access to /dev/net/tun";
	case ENOENT:
	case ENODEV:
		return "; that takes /dev/net/tun, and the module tun";
	default:
		return "";
	}
}

static bool configure(struct interface *interface, const struct config *config)
{
	char text[ADDR_TEXT_MAX];
	int ret = netif_open(&interface->netif, config->name);

	if (!ret)
		ret = netif_bring_up(&interface->netif, config->mtu, MTU_MAX);
	if (ret)
		return !fail("cannot set %s up: %s", config->name, nl_geterror(ret));
	for (size_t i = 0; i < config->address_count; i++) {
		ret = netif_add_address(&interface->netif, &config->addresses[i]);
		if (ret)
			return !fail("cannot give %s the address %s: %s", config->name,
				     ip_text(&config->addresses[i].ip, text), nl_geterror(ret));
	}
	return true;
}

/* Enters @netns. Returns a descriptor for the previous namespace, or -1 after printing an error. */
static int enter_netns(const char *netns)
{
	int old_netns, new_netns;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", strchr(netns, '/') ? "" : "/run/netns/", netns);
	old_netns = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	new_netns = old_netns < 0 ? -1 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (new_netns < 0 || setns(new_netns, CLONE_NEWNET)) {
		fail("cannot enter the network namespace %s: %s", path, strerror(errno));
		close(old_netns);
		old_netns = -1;
	}
	close(new_netns);
	return old_netns;
}

bool interface_open(struct interface *interface, const struct config *config, size_t queues,
		    bool offloads, const char **missing_feature)
{
	const int old_netns = config->netns ? enter_netns(config->netns) : -1;
	bool made;
	int ret;

	if (config->netns && old_netns < 0)
		return false;
	interface->mtu = config->mtu;
	ret = tun_open(&interface->tun, config->name, queues, offloads, missing_feature);
	if (ret && !*missing_feature)
		fail("cannot make %s: %s%s", config->name, strerror(-ret), error_hint(-ret));
	made = !ret && configure(interface, config);
	if (config->netns) {
		if (setns(old_netns, CLONE_NEWNET))
			made = !fail("cannot return from %s: %s", config->netns, strerror(errno));
		close(old_netns);
	}
	if (!made)
		interface_close(interface);
	return made;
}

void interface_close(struct interface *interface)
{
	netif_close(&interface->netif);
	tun_close(&interface->tun);
}
