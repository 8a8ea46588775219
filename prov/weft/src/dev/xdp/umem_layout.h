/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How an interface's queues and memory are divided. The first endpoint there decides.
 *
 * Each receive queue has an area of frames, which is its UMEM. First come the frames that receive:
 * a ring's worth that is spare, and another for each seat. So whoever stops reading keeps no more
 * than it brought. Then come the frames of the seats that send on this queue, and a mark for each.
 */
#ifndef WEFT_DEV_XDP_UMEM_LAYOUT_H
#define WEFT_DEV_XDP_UMEM_LAYOUT_H

#include "base/net/iface.h"

#define WEFT_XDP_TX_FRAMES 256U
/* The two sizes of a frame. The kernel puts a packet so far into one. */
#define WEFT_XDP_FRAME_MIN 2048U
#define WEFT_XDP_FRAME_MAX 4096U
#define WEFT_XDP_HEADROOM 256U

struct weft_plan {
	int32_t index; /* of the interface */
	uint32_t queues;
	uint32_t tx_queues; /* the first so many can send too */
	uint32_t seats;
	uint32_t ring; /* entries in a seat's receive ring */
	uint32_t frame; /* bytes */
	uint32_t mode; /* the flags that the first sockets were bound with */
	uint16_t generic; /* the program runs after the driver, and not in it */
	uint16_t virtual; /* checksums may arrive unfinished */
};

struct weft_plan weft_plan_make(const struct weft_netdev *dev);
/* Revises it for a driver that has refused the program. */
void weft_plan_go_generic(struct weft_plan *plan);
/* For one that another process has made. */
bool weft_plan_valid(const struct weft_plan *plan);

static inline uint32_t weft_plan_rx_frames(const struct weft_plan *plan)
{
	return (plan->seats + 1) * plan->ring;
}

static inline uint32_t weft_plan_tx_frames(const struct weft_plan *plan)
{
	return (plan->seats + plan->tx_queues - 1) / plan->tx_queues * WEFT_XDP_TX_FRAMES;
}

/* Bytes: of a queue's frames, of its area, and of all the areas. */
size_t weft_plan_umem(const struct weft_plan *plan);
size_t weft_plan_area(const struct weft_plan *plan);
size_t weft_plan_memory(const struct weft_plan *plan);

#endif
