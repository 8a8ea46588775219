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
/* Rings are shortened to stay within this. */
#define MEMORY_WANTED (256 * WEFT_MIB)
#define PAGE_MAX (64 * WEFT_KIB)
/* Of a frame, for what drivers put after a packet. */
#define TAILROOM 128U

size_t weft_plan_umem(const struct weft_plan *plan)
{
	return (size_t)(weft_plan_rx_frames(plan) + weft_plan_tx_frames(plan)) * plan->frame;
}

size_t weft_plan_area(const struct weft_plan *plan)
{
	return weft_round_up(weft_plan_umem(plan) + weft_plan_tx_frames(plan) * sizeof(uint32_t),
			     PAGE_MAX);
}

size_t weft_plan_memory(const struct weft_plan *plan)
{
	return plan->queues * weft_plan_area(plan);
}

/*
 * Every seat's sockets are in flight on a Unix socket. A user may have as many in flight as a
 * process may have open, and the shm device needs some too.
 */
static uint32_t seats_for(uint32_t queues)
{
	struct rlimit files = { 0 };

	getrlimit(RLIMIT_NOFILE, &files);
	return (uint32_t)weft_max(weft_min(weft_params.xdp_endpoints, files.rlim_cur / 2 / queues),
				  1);
}

static bool has_no_hardware(const struct weft_driver *driver)
{
	return !*driver->bus || !strcmp(driver->bus, "N/A") || !strcmp(driver->name, "tun") ||
	       !strcmp(driver->name, "virtio_net") || !strcmp(driver->name, "hv_netvsc");
}

struct weft_plan weft_plan_make(const struct weft_netdev *dev)
{
	const struct weft_driver driver = weft_ethtool_driver(dev);
	const struct weft_queues queues = weft_ethtool_queues(dev);
	const bool small = WEFT_XDP_HEADROOM + ETH_HLEN + dev->mtu + TAILROOM <= WEFT_XDP_FRAME_MIN;
	struct weft_plan plan = {
		.index = dev->index,
		.queues = (uint32_t)weft_min(weft_max(queues.rx, 1), WEFT_XDP_QUEUES_MAX),
		.ring = RING_MAX,
		.frame = small ? WEFT_XDP_FRAME_MIN : WEFT_XDP_FRAME_MAX,
		.virtual = has_no_hardware(&driver),
	};

	plan.tx_queues = (uint32_t)weft_min(weft_max(queues.tx, 1), plan.queues);
	plan.seats = seats_for(plan.queues);
	/* These hand a program down to other interfaces, whose packets our sockets would refuse. */
	if (!strcmp(driver.name, "bonding") || !strcmp(driver.name, "hv_netvsc"))
		weft_plan_go_generic(&plan);
	while (plan.ring > RING_MIN && weft_plan_memory(&plan) > MEMORY_WANTED)
		plan.ring /= 2;
	return plan;
}

/* Before Linux 6.15, two sockets of one queue could take the same frame in generic mode. */
void weft_plan_go_generic(struct weft_plan *plan)
{
	plan->generic = true;
	if (weft_kernel_before("6.15"))
		plan->seats = 1;
}

bool weft_plan_valid(const struct weft_plan *plan)
{
	return plan->tx_queues && plan->tx_queues <= plan->queues &&
	       plan->queues <= WEFT_XDP_QUEUES_MAX && plan->seats &&
	       plan->seats <= WEFT_XDP_SEATS_MAX && plan->ring >= RING_MIN &&
	       plan->ring <= RING_MAX && !(plan->ring & (plan->ring - 1)) &&
	       (plan->frame == WEFT_XDP_FRAME_MIN || plan->frame == WEFT_XDP_FRAME_MAX);
}
