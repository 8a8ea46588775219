/* SPDX-License-Identifier: BSD-2-Clause */
#include "interface.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "output.h"
#include "wire.h"

static const char *advise(int error)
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

static bool configure(struct interface *interface, const struct plan *plan)
{
	char text[PLACE_TEXT_MAX];
	int ret = netif_open(&interface->netif, plan->name);

	if (!ret)
		ret = netif_bring_up(&interface->netif, plan->mtu, MTU_MAX);
	if (ret)
		return !fail("cannot set %s up: %s", plan->name, nl_geterror(ret));
	for (size_t i = 0; i < plan->address_count; i++) {
		ret = netif_add_address(&interface->netif, &plan->addresses[i]);
		if (ret)
			return !fail("cannot give %s the address %s: %s", plan->name,
				     ip_text(&plan->addresses[i].ip, text), nl_geterror(ret));
	}
	return true;
}

/* Returns the namespace that it has left, or -1. */
static int enter(const char *netns)
{
	int home, there;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s", strchr(netns, '/') ? "" : "/run/netns/", netns);
	home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
	there = home < 0 ? -1 : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (there < 0 || setns(there, CLONE_NEWNET)) {
		fail("cannot enter the network namespace %s: %s", path, strerror(errno));
		close(home);
		home = -1;
	}
	close(there);
	return home;
}

bool interface_open(struct interface *interface, const struct plan *plan, size_t queues,
		    bool offloads, const char **lack)
{
	const int home = plan->netns ? enter(plan->netns) : -1;
	bool made;
	int ret;

	if (plan->netns && home < 0)
		return false;
	interface->mtu = plan->mtu;
	ret = tun_open(&interface->tun, plan->name, queues, offloads, lack);
	if (ret && !*lack)
		fail("cannot make %s: %s%s", plan->name, strerror(-ret), advise(-ret));
	made = !ret && configure(interface, plan);
	if (plan->netns) {
		if (setns(home, CLONE_NEWNET))
			made = !fail("cannot return from %s: %s", plan->netns, strerror(errno));
		close(home);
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
