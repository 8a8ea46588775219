/* SPDX-License-Identifier: BSD-2-Clause */
/* A partition's network interface: the TUN device and its netlink state. */
#ifndef IPD_KERNEL_INTERFACE_H
#define IPD_KERNEL_INTERFACE_H

#include <stdatomic.h>

#include "ipd/kernel/netif.h"
#include "ipd/kernel/tun.h"
#include "ipd/options.h"

struct interface {
	struct tun tun;
	struct netif netif;
	atomic_size_t mtu;
};

/*
 * Creates and configures the interface. On failure it returns false and prints the error, unless
 * the kernel lacks a feature that --legacy does not need: then it only sets @missing_feature.
 */
bool interface_open(struct interface *interface, const struct config *config, size_t queues,
		    bool offloads, const char **missing_feature);
void interface_close(struct interface *interface);

#endif
