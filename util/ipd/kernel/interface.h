/* SPDX-License-Identifier: BSD-2-Clause */
/* The side of a partition that faces the kernel. A call that fails has said why. */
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

/* If the kernel lacks something that --legacy can do without, this only sets @lack. */
bool interface_open(struct interface *interface, const struct config *config, size_t queues,
		    bool offloads, const char **missing_feature);
void interface_close(struct interface *interface);

#endif
