/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reports changes to the host's network links and addresses, using one netlink socket.
 *
 * A netlink notification only triggers a fresh read of all interfaces. So a lost notification does
 * no harm, and a change that is undone within a few milliseconds may go unseen.
 *
 * Threads: changed() runs on the service thread. Start and stop have the locking rules of
 *          weft_service_join() and weft_service_leave().
 */
#ifndef WEFT_BASE_NET_IFACE_MONITOR_H
#define WEFT_BASE_NET_IFACE_MONITOR_H

#include "base/net/iface.h"
#include "base/os/service.h"

struct weft_iface_monitor {
	struct weft_service_client service;
	void (*changed)(const struct weft_ifaces *list);
	bool stale; /* the last read of the interfaces failed, so retry */
};

int weft_iface_monitor_start(struct weft_iface_monitor *monitor,
			     void (*changed)(const struct weft_ifaces *list));
void weft_iface_monitor_stop(struct weft_iface_monitor *monitor);

#endif
