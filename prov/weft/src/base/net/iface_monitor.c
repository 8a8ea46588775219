/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/iface_monitor.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/socket.h"

/*
 * Minimum time between reads of the interface list, so that containers that come and go cannot keep
 * the service thread busy.
 */
#define MIN_INTERVAL (50 * WEFT_MS)
#define DRAIN_MAX 1024

static void drain(int fd)
{
	for (int i = 0; i < DRAIN_MAX && (recv(fd, NULL, 0, 0) >= 0 || errno == ENOBUFS); i++)
		continue;
}

static void run(struct weft_service_client *client, unsigned int events)
{
	struct weft_iface_monitor *monitor = weft_container(client, struct weft_iface_monitor,
							    service);
	struct weft_ifaces list;

	if (!(events & WEFT_SERVICE_DATA) && !monitor->stale) {
		client->due = WEFT_NEVER;
		weft_service_watch_data(client, true);
		return;
	}
	drain(client->data_fd);
	monitor->stale = weft_ifaces_read(&list, false);
	if (!monitor->stale)
		monitor->changed(&list);
	weft_ifaces_free(&list);
	client->due = weft_now() + (monitor->stale ? WEFT_SECOND : MIN_INTERVAL);
}

int weft_iface_monitor_start(struct weft_iface_monitor *monitor,
			     void (*changed)(const struct weft_ifaces *list))
{
	int fd = weft_netlink_socket(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
	int ret;

	if (fd < 0)
		return fd;
	*monitor = (struct weft_iface_monitor){
		.service = { .run = run, .control_fd = -1, .data_fd = fd },
		.changed = changed,
	};
	ret = weft_service_join(&monitor->service);
	if (ret)
		weft_fd_close(&fd);
	return ret;
}

void weft_iface_monitor_stop(struct weft_iface_monitor *monitor)
{
	weft_service_leave(&monitor->service);
	weft_fd_close(&monitor->service.data_fd);
}
