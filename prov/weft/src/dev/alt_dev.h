/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An alternate-path device (verbs or xdp): carries the datagrams of a transport's reliable
 * connections without going through the kernel's network stack.
 *
 * Such a device has no handshake and no channel of its own. The network device (udp) sets up each
 * connection, and the alternate-path device may then add an alternate path to the connection
 * (dev/rel/alt_path.h). A transport has at most one alternate-path device open.
 *
 * Threads: as for the transport. No call blocks, except open() and close(). open() must not
 *          use the transport's poller.
 */
#ifndef WEFT_DEV_ALT_DEV_H
#define WEFT_DEV_ALT_DEV_H

#include "dev/adapter.h"
#include "dev/rel/rel.h"
#include "dev/transport.h"

/* An open alternate-path device. It is the first member of the device's own structure. */
struct weft_alt_dev {
	const struct weft_alt_dev_ops *ops;
	const struct weft_device *device; /* set by weft_alt_dev_open() */
	uint32_t features; /* WEFT_FEATURE_* bits for the transport's handshakes to advertise */
	const struct weft_mcast_ops *mcast_ops; /* used instead of the network device's; or NULL */
};

struct weft_alt_dev_ops {
	/*
	 * Opens the device for a transport whose address and credentials are set. Returns
	 * -FI_ENODEV if the host has no adapter for this device; any other failure has been logged.
	 */
	int (*open)(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		    struct weft_alt_dev **alt_dev);
	/* Closes the device, after all connections have been closed. */
	void (*close)(struct weft_alt_dev *alt_dev);
	/*
	 * Called when a connection is established. Returns 0, or an error that ends the connection.
	 */
	int (*add_conn)(struct weft_alt_dev *alt_dev, struct weft_chan *chan,
			struct weft_rel_conn *rel);
	/* Same contract as weft_dgram_ops.receive(). rel_ep->now is up to date. */
	bool (*receive)(struct weft_alt_dev *alt_dev, struct weft_rx_batch *batch);

	/*
	 * Moves the descriptors that signal arrivals into the given epoll set, or with -1 out of
	 * any set. Their epoll data pointer is &transport->udp_event. On failure they stay
	 * where they were.
	 */
	int (*set_epoll)(struct weft_alt_dev *alt_dev, int epoll_fd);
	/*
	 * Makes the next arrival signal the descriptors. Returns false if a datagram may be waiting
	 * already.
	 */
	bool (*arm)(struct weft_alt_dev *alt_dev);
	/*
	 * Called after any control event of the udp device. The device may add descriptors of its
	 * own to transport->alt_control_fd for that.
	 */
	void (*control)(struct weft_alt_dev *alt_dev);

	/* Lists this device's adapters for weft_adapters_enumerate(). */
	int (*enumerate)(const struct weft_addr *addr, weft_adapter_fn *each, void *context);
};

/*
 * Opens the best allowed alternate-path device that works. If none does, returns 0 with *@alt_dev
 * NULL, unless FI_WEFT_DEVICES leaves no other route to other hosts.
 */
int weft_alt_dev_open(struct weft_transport *transport, struct weft_rel_ep *rel_ep,
		      struct weft_alt_dev **alt_dev);
/* Closes @alt_dev, which may be NULL. */
void weft_alt_dev_close(struct weft_transport *transport, struct weft_alt_dev *alt_dev);

#endif
