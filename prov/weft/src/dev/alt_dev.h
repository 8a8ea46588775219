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
struct weft_bypass {
	const struct weft_bypass_ops *ops;
	uint32_t features; /* that the port's calls are to offer */
	const struct weft_group_ops *groups; /* in place of the network's; or NULL */
};

struct weft_bypass_ops {
	/*
	 * The port has its address and its secrets. -FI_ENODEV means that the host has nothing for
	 * this device, and any other failure has been logged.
	 */
	int (*open)(struct weft_port *port, struct weft_hub *hub, struct weft_bypass **bypass);
	/* Every link has been closed. */
	void (*shut)(struct weft_bypass *bypass);
	/* The link has come up. Returns 0, or the error that ends it. */
	int (*meet)(struct weft_bypass *bypass, struct weft_chan *chan, struct weft_link *link);
	/* As that of struct weft_carrier. hub->now is fresh. */
	bool (*receive)(struct weft_bypass *bypass, struct weft_delivery *delivery);

	/*
	 * Moves the descriptors that tell of arrivals into this epoll set, or with -1 out of any.
	 * Their pointer is the address of port->net. On failure they stay where they were.
	 */
	int (*watch)(struct weft_bypass *bypass, int watcher);
	/* Has them become readable at the next arrival. False if one may be waiting already. */
	bool (*arm)(struct weft_bypass *bypass);
	/* Follows any event on port->control_fd with that pointer. It may add descriptors there. */
	void (*control)(struct weft_bypass *bypass);

	/* Its part of weft_adapters_survey(). */
	int (*survey)(const struct weft_addr *addr, weft_adapter_fn *each, void *context);
};

/* Opens the best allowed one that works, or leaves *@bypass NULL if the port may do without. */
int weft_bypass_open(struct weft_port *port, struct weft_hub *hub, struct weft_bypass **bypass);

#endif
