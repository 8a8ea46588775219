/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queries of a network interface's driver, by the ethtool ioctl. Unlike /sys/class/net, the ioctl
 * always refers to the caller's own network namespace. Values that the driver does not report are
 * left 0 or empty.
 */
#ifndef WEFT_BASE_NET_ETHTOOL_H
#define WEFT_BASE_NET_ETHTOOL_H

#include "base/net/iface.h"

#define WEFT_DRIVER_TEXT_MAX 32

struct weft_driver_info {
	char name[WEFT_DRIVER_TEXT_MAX];
	char firmware[WEFT_DRIVER_TEXT_MAX];
	char bus[WEFT_DRIVER_TEXT_MAX]; /* bus address, such as 0000:3b:00.0 */
};

struct weft_netdev_queues {
	uint32_t rx;
	uint32_t tx;
};

/* Returns the link speed in Mbit/s, or 0 if unknown. */
uint32_t weft_ethtool_speed(const struct weft_netdev *dev);
struct weft_driver_info weft_ethtool_driver(const struct weft_netdev *dev);
struct weft_netdev_queues weft_ethtool_queues(const struct weft_netdev *dev);

#endif
