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

struct weft_umem_layout {
	int32_t ifindex; /* of the interface */
	uint32_t queues;
	uint32_t tx_queues; /* the first so many can send too */
	uint32_t slots;
	uint32_t rx_ring_size; /* entries in a seat's receive ring */
	uint32_t frame_size; /* bytes */
	uint32_t bind_flags; /* the flags that the first sockets were bound with */
	uint16_t generic; /* the program runs after the driver, and not in it */
	uint16_t virtual; /* checksums may arrive unfinished */
};

struct weft_umem_layout weft_umem_layout_choose(const struct weft_netdev *dev);
/* Revises it for a driver that has refused the program. */
void weft_umem_layout_set_generic(struct weft_umem_layout *layout);
/* For one that another process has made. */
bool weft_umem_layout_valid(const struct weft_umem_layout *layout);

static inline uint32_t weft_umem_rx_frames(const struct weft_umem_layout *layout)
{
	return (layout->slots + 1) * layout->rx_ring_size;
}

static inline uint32_t weft_umem_tx_frames(const struct weft_umem_layout *layout)
{
	return (layout->slots + layout->tx_queues - 1) / layout->tx_queues * WEFT_XDP_TX_FRAMES;
}

/* Bytes: of a queue's frames, of its area, and of all the areas. */
size_t weft_umem_size(const struct weft_umem_layout *layout);
size_t weft_umem_area_size(const struct weft_umem_layout *layout);
size_t weft_umem_total_size(const struct weft_umem_layout *layout);

#endif
