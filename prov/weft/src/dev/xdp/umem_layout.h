/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How an interface's queues and UMEM frames are divided among endpoints. The first endpoint on the
 * interface chooses the layout. Each endpoint occupies one numbered slot (see xsk_set.h).
 *
 * Each receive queue has an area of memory, which starts with its UMEM. First come the RX frames:
 * one spare ring's worth, and another for each slot. So an endpoint that stops reading holds no
 * more frames than its slot added. Then come the TX frames of the slots that send on this queue.
 * After the UMEM comes an in-use mark for each TX frame.
 */
#ifndef WEFT_DEV_XDP_UMEM_LAYOUT_H
#define WEFT_DEV_XDP_UMEM_LAYOUT_H

#include "base/net/iface.h"

#define WEFT_XDP_TX_FRAMES 256U
/* The two possible frame sizes, and the offset in a frame at which the kernel puts a packet. */
#define WEFT_XDP_FRAME_MIN 2048U
#define WEFT_XDP_FRAME_MAX 4096U
#define WEFT_XDP_HEADROOM 256U

struct weft_umem_layout {
	int32_t ifindex;
	uint32_t queues;
	uint32_t tx_queues; /* queues below this index can also transmit */
	uint32_t slots;
	uint32_t rx_ring_size; /* entries in each socket's RX ring */
	uint32_t frame_size; /* bytes in a UMEM frame */
	uint32_t bind_flags; /* XDP_* flags that slot 0's sockets were bound with */
	uint16_t generic; /* the program runs in generic (SKB) mode, not in the driver */
	uint16_t virtual; /* no hardware: packets may arrive with partial checksums */
};

struct weft_umem_layout weft_umem_layout_choose(const struct weft_netdev *dev);
/* Switches @layout to generic XDP, for a driver that cannot run the program natively. */
void weft_umem_layout_set_generic(struct weft_umem_layout *layout);
/* Range-checks a layout that was received from another process. */
bool weft_umem_layout_valid(const struct weft_umem_layout *layout);

static inline uint32_t weft_umem_rx_frames(const struct weft_umem_layout *layout)
{
	return (layout->slots + 1) * layout->rx_ring_size;
}

static inline uint32_t weft_umem_tx_frames(const struct weft_umem_layout *layout)
{
	return (layout->slots + layout->tx_queues - 1) / layout->tx_queues * WEFT_XDP_TX_FRAMES;
}

/* Sizes in bytes: of one queue's UMEM, of its area with the TX marks, and of all the areas. */
size_t weft_umem_size(const struct weft_umem_layout *layout);
size_t weft_umem_area_size(const struct weft_umem_layout *layout);
size_t weft_umem_total_size(const struct weft_umem_layout *layout);

#endif
