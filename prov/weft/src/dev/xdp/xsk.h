/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An AF_XDP socket on one of the interface's queues, and its rings.
 *
 * The receive and transmit rings are the socket's own. The fill and completion rings are the
 * queue's, and all members use them at once. No lock guards those, so a member may stop or die
 * between any two instructions and hold nobody up. At worst it takes one frame with it.
 *
 * Threads: the caller serializes the calls on one socket.
 * Errors:  negative errnos.
 */
#ifndef WEFT_DEV_XDP_XSK_H
#define WEFT_DEV_XDP_XSK_H

#include <linux/if_xdp.h>

#include "dev/xdp/umem_layout.h"

/* From Linux 6.6. */
#ifndef XDP_USE_SG
#define XDP_USE_SG (1 << 4)
#define XDP_PKT_CONTD (1 << 0)
#endif

struct weft_xsk_ring {
	_Atomic uint32_t *producer;
	_Atomic uint32_t *consumer;
	const _Atomic uint32_t *flags;
	void *entries;
	uint32_t size;
	void *mapping;
	size_t mapping_len;
};

struct weft_xsk {
	uint32_t rx_cons; /* the receive ring's consumer */
	uint32_t rx_prod; /* and its producer, as last read */
	struct weft_xsk_ring rx;
	struct weft_xsk_ring fill;
	uint8_t *area;
	uint32_t frame_size;
	int fd;

	/* Only on the queue that the seat sends on. */
	struct weft_xsk_ring tx;
	struct weft_xsk_ring comp;
	_Atomic uint32_t *tx_marks;
	uint32_t rx_frames;
	uint32_t tx_frames;
	uint32_t first_tx_frame; /* of those, the seat's first */
	uint32_t tx_prod; /* the transmit ring's producer, with what is not published yet */
	bool zero_copy;
	bool tx_pending; /* the kernel has not taken all that was published */
};

/* socket.c */

/* Returns one that is bound to nothing. */
int weft_xsk_socket_unbound(void);
/* Whether the kernel has all that is needed here. It touches no interface. */
bool weft_xsk_kernel_supported(int fd);
/*
 * Returns seat 0's socket for a queue, with @area as its UMEM. Its frames and the spare ones are in
 * the fill ring. That of queue 0 settles the mode.
 */
int weft_xsk_socket_with_umem(struct weft_umem_layout *layout, uint32_t queue, uint8_t *area);
/* Returns another seat's. */
int weft_xsk_socket_sharing_umem(const struct weft_umem_layout *layout, uint32_t slot,
				 uint32_t queue, int first);

/* Takes @fd over. Whatever it returns, weft_xsk_close() follows. */
int weft_xsk_open(struct weft_xsk *xsk, int fd, const struct weft_umem_layout *layout,
		  uint32_t slot, uint32_t number, uint8_t *area);
void weft_xsk_close(struct weft_xsk *xsk);

/* queue.c */

/* Gives the kernel the frame that holds @addr, to receive into. */
void weft_xsk_fill(struct weft_xsk *xsk, uint64_t addr);
/* Has the driver run, which it does on this thread with busy polling. */
void weft_xsk_wake_rx(const struct weft_xsk *xsk);

WEFT_INLINE bool weft_xsk_needs_wakeup(const struct weft_xsk_ring *ring)
{
	return atomic_load_explicit(ring->flags, memory_order_relaxed) & XDP_RING_NEED_WAKEUP;
}

WEFT_INLINE bool weft_xsk_rx_ready(struct weft_xsk *xsk)
{
	/* Pairs with the kernel's release of the producer, which follows a packet's last part. */
	if (xsk->rx_cons == xsk->rx_prod)
		xsk->rx_prod = atomic_load_explicit(xsk->rx.producer, memory_order_acquire);
	return xsk->rx_cons != xsk->rx_prod;
}

/* The next part of a packet, once one is waiting. */
WEFT_INLINE struct xdp_desc weft_xsk_rx_peek(const struct weft_xsk *xsk)
{
	return ((const struct xdp_desc *)xsk->rx.entries)[xsk->rx_cons & (xsk->rx.size - 1)];
}

/* In this order, a death in between loses the frame. In the other, it would be used twice. */
WEFT_INLINE void weft_xsk_rx_release(struct weft_xsk *xsk, uint64_t addr)
{
	atomic_store_explicit(xsk->rx.consumer, ++xsk->rx_cons, memory_order_release);
	weft_xsk_fill(xsk, addr);
}

/* Whether so many frames can be written. */
bool weft_xsk_tx_has_room(struct weft_xsk *xsk, uint32_t frames);
/* Returns the next, for @len bytes of a packet that may have @more. */
uint8_t *weft_xsk_tx_reserve(struct weft_xsk *xsk, uint32_t len, bool more);
/* Sends what has been written. It is called again while the queue is behind. */
void weft_xsk_tx_submit(struct weft_xsk *xsk);
/* Takes back frames whose completions have been lost. False if the kernel has not sent them yet. */
bool weft_xsk_tx_reclaim(struct weft_xsk *xsk);

#endif
