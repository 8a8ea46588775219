/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/umem_layout.h"

#include <linux/if_ether.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/net/ethtool.h"
#include "base/os/kernel.h"
#include "base/param.h"
#include "dev/xdp/program.h"

#define RING_MIN 128U
#define RING_MAX 1024U
/* RX rings are shortened, down to RING_MIN, to keep the total memory within this size. */
#define MEMORY_TARGET (256 * WEFT_MIB)
#define PAGE_MAX (64 * WEFT_KIB)
/* Bytes at the end of a frame that are reserved for what drivers put after a packet. */
#define TAILROOM 128U

size_t weft_umem_size(const struct weft_umem_layout *layout)
{
	return (size_t)(weft_umem_rx_frames(layout) + weft_umem_tx_frames(layout)) *
	       layout->frame_size;
}

size_t weft_umem_area_size(const struct weft_umem_layout *layout)
{
	return weft_round_up(
		weft_umem_size(layout) + weft_umem_tx_frames(layout) * sizeof(uint32_t), PAGE_MAX);
}

size_t weft_umem_total_size(const struct weft_umem_layout *layout)
{
	return layout->queues * weft_umem_area_size(layout);
}

/*
 * Returns how many slots to provide. The sockets of every slot stay in flight in the socket store.
 * A user may have only RLIMIT_NOFILE descriptors in flight, and the shm device needs some too.
 */
static uint32_t max_slots(uint32_t queues)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	return (uint32_t)weft_max(weft_min(weft_params.xdp_endpoints, files.rlim_cur / 2 / queues),
				  1);
}

static bool has_no_hardware(const struct weft_driver_info *driver)
{
	return !*driver->bus || !strcmp(driver->bus, "N/A") || !strcmp(driver->name, "tun") ||
	       !strcmp(driver->name, "virtio_net") || !strcmp(driver->name, "hv_netvsc");
}

struct weft_umem_layout weft_umem_layout_choose(const struct weft_netdev *dev)
{
	const struct weft_driver_info driver = weft_ethtool_driver(dev);
	const struct weft_netdev_queues queues = weft_ethtool_queues(dev);
	const bool small = WEFT_XDP_HEADROOM + ETH_HLEN + dev->mtu + TAILROOM <= WEFT_XDP_FRAME_MIN;
	struct weft_umem_layout layout = {
		.ifindex = dev->index,
		.queues = (uint32_t)weft_min(weft_max(queues.rx, 1), WEFT_XDP_QUEUES_MAX),
		.rx_ring_size = RING_MAX,
		.frame_size = small ? WEFT_XDP_FRAME_MIN : WEFT_XDP_FRAME_MAX,
		.virtual = has_no_hardware(&driver),
	};

	layout.tx_queues = (uint32_t)weft_min(weft_max(queues.tx, 1), layout.queues);
	layout.slots = max_slots(layout.queues);
	/*
	 * These drivers pass a native XDP program down to their lower interfaces, whose packets our
	 * sockets would refuse.
	 */
	if (!strcmp(driver.name, "bonding") || !strcmp(driver.name, "hv_netvsc"))
		weft_umem_layout_set_generic(&layout);
	while (layout.rx_ring_size > RING_MIN && weft_umem_total_size(&layout) > MEMORY_TARGET)
		layout.rx_ring_size /= 2;
	return layout;
}

/*
 * Before Linux 6.15, two sockets on one queue could receive into the same frame in generic mode, so
 * only one slot is allowed there.
 */
void weft_umem_layout_set_generic(struct weft_umem_layout *layout)
{
	layout->generic = true;
	if (weft_kernel_before("6.15"))
		layout->slots = 1;
}

bool weft_umem_layout_valid(const struct weft_umem_layout *layout)
{
	return layout->tx_queues && layout->tx_queues <= layout->queues &&
	       layout->queues <= WEFT_XDP_QUEUES_MAX && layout->slots &&
	       layout->slots <= WEFT_XDP_SLOTS_MAX && layout->rx_ring_size >= RING_MIN &&
	       layout->rx_ring_size <= RING_MAX &&
	       !(layout->rx_ring_size & (layout->rx_ring_size - 1)) &&
	       (layout->frame_size == WEFT_XDP_FRAME_MIN ||
		layout->frame_size == WEFT_XDP_FRAME_MAX);
}
