/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an interface's driver says of it. Unlike /sys/class/net, it answers for the caller's own
 * network namespace, whoever mounted what. What a driver does not say is left 0 or empty.
 */
#ifndef WEFT_BASE_NET_ETHTOOL_H
#define WEFT_BASE_NET_ETHTOOL_H

#include "base/net/iface.h"

#define WEFT_DRIVER_TEXT_MAX 32

struct weft_driver_info {
	char name[WEFT_DRIVER_TEXT_MAX];
	char firmware[WEFT_DRIVER_TEXT_MAX];
	char bus[WEFT_DRIVER_TEXT_MAX]; /* such as 0000:3b:00.0 */
};

struct weft_netdev_queues {
	uint32_t rx;
	uint32_t tx;
};

/* In Mbit/s. */
uint32_t weft_ethtool_speed(const struct weft_netdev *dev);
struct weft_driver_info weft_ethtool_driver(const struct weft_netdev *dev);
struct weft_netdev_queues weft_ethtool_queues(const struct weft_netdev *dev);

#endif
