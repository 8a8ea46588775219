/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells of changes to the host's links and addresses, with one descriptor.
 *
 * The kernel's news only prompts a fresh look at them all, so news that is lost does no harm, and
 * a change that is undone within a few milliseconds may go unseen.
 *
 * Threads: changed() runs on the service thread. Starting and stopping are as joining and leaving.
 */
#ifndef WEFT_BASE_NET_IFACE_MONITOR_H
#define WEFT_BASE_NET_IFACE_MONITOR_H

#include "base/net/iface.h"
#include "base/os/service.h"

struct weft_iface_monitor {
	struct weft_service_client service;
	void (*changed)(const struct weft_ifaces *list);
	bool stale; /* the last look failed */
};

int weft_iface_monitor_start(struct weft_iface_monitor *monitor,
			     void (*changed)(const struct weft_ifaces *list));
void weft_iface_monitor_stop(struct weft_iface_monitor *monitor);

#endif
