/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A device that takes the datagrams of a port's links past the kernel.
 *
 * It has no handshake and no channel of its own. The network device makes each link, and the bypass
 * may then give it a shortcut (dev/rel/alt_path.h). A port has at most one.
 *
 * Threads: as for the port. None of the calls waits, except open and shut, which hold no lock.
 */
#ifndef WEFT_DEV_ALT_DEV_H
#define WEFT_DEV_ALT_DEV_H

#include "dev/adapter.h"
#include "dev/rel/rel.h"
#include "dev/transport.h"

/* It starts a larger structure of its device's. */
struct weft_alt_dev {
	const struct weft_alt_dev_ops *ops;
	uint32_t features; /* that the port's calls are to offer */
	const struct weft_mcast_ops *mcast_ops; /* in place of the network's; or NULL */
};

struct weft_alt_dev_ops {
	/*
	 * The port has its address and its secrets. -FI_ENODEV means that the host has nothing for
	 * this device, and any other failure has been logged.
	 */
	int (*open)(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		    struct weft_alt_dev **alt_dev);
	/* Every link has been closed. */
	void (*close)(struct weft_alt_dev *alt_dev);
	/* The link has come up. Returns 0, or the error that ends it. */
	int (*add_conn)(struct weft_alt_dev *alt_dev, struct weft_chan *chan,
			struct weft_rel_conn *rel);
	/* As that of struct weft_dgram_ops. hub->now is fresh. */
	bool (*receive)(struct weft_alt_dev *alt_dev, struct weft_rx_batch *batch);

	/*
	 * Moves the descriptors that tell of arrivals into this epoll set, or with -1 out of any.
	 * Their pointer is the address of port->net. On failure they stay where they were.
	 */
	int (*set_epoll)(struct weft_alt_dev *alt_dev, int watcher);
	/* Has them become readable at the next arrival. False if one may be waiting already. */
	bool (*arm)(struct weft_alt_dev *alt_dev);
	/* Follows any event on port->control_fd with that pointer. It may add descriptors there. */
	void (*control)(struct weft_alt_dev *alt_dev);

	/* Its part of weft_adapters_enumerate(). */
	int (*enumerate)(const struct weft_addr *addr, weft_adapter_fn *each, void *context);
};

/* Opens the best allowed one that works, or leaves *@bypass NULL if the port may do without. */
int weft_alt_dev_open(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		      struct weft_alt_dev **alt_dev);

#endif
