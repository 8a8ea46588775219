/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An AF_XDP socket (XSK) on one of the interface's queues, and its rings.
 *
 * The RX and TX rings are the socket's own. The fill and completion rings belong to the queue's
 * UMEM, and all endpoints on the interface use them concurrently. Access to those two rings is
 * lock-free, so a process may stop or die between any two instructions without blocking the others.
 * At worst one frame is lost.
 *
 * Threads: the caller serializes the calls on one socket.
 * Errors:  negative errnos.
 */
#ifndef WEFT_DEV_XDP_XSK_H
#define WEFT_DEV_XDP_XSK_H

#include <linux/if_xdp.h>

#include "dev/xdp/umem_layout.h"

/* Multi-buffer flags, which headers before Linux 6.6 lack. */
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
	uint32_t rx_cons; /* the RX ring's consumer index */
	uint32_t rx_prod; /* the RX ring's producer index, as last read */
	struct weft_xsk_ring rx;
	struct weft_xsk_ring fill;
	uint8_t *area;
	uint32_t frame_size;
	int fd;

	/* The remaining fields are set only on the socket that the endpoint transmits on. */
	struct weft_xsk_ring tx;
	struct weft_xsk_ring comp;
	_Atomic uint32_t *tx_marks;
	uint32_t rx_frames;
	uint32_t tx_frames;
	uint32_t first_tx_frame; /* index of this slot's first frame among the TX frames */
	uint32_t tx_prod; /* the TX ring's producer index, including unsubmitted descriptors */
	bool zero_copy;
	bool tx_pending; /* the kernel has not consumed all submitted descriptors */
};

/* xsk_setup.c */

/* Returns an AF_XDP socket that is not bound to any interface. */
int weft_xsk_socket_unbound(void);
/*
 * Uses the unbound socket @fd to test for the AF_XDP features that weft needs. Touches no
 * interface.
 */
bool weft_xsk_kernel_supported(int fd);
/*
 * Returns slot 0's bound socket for @queue, with @area registered as the UMEM. Slot 0's RX frames
 * and the spare ones are already in the fill ring. The call for queue 0 also chooses
 * layout->bind_flags.
 */
int weft_xsk_socket_with_umem(struct weft_umem_layout *layout, uint32_t queue, uint8_t *area);
/* Returns a bound socket for a later @slot, which shares the UMEM of slot 0's socket @first. */
int weft_xsk_socket_sharing_umem(const struct weft_umem_layout *layout, uint32_t slot,
				 uint32_t queue, int first);

/* Takes ownership of @fd and maps its rings. Call weft_xsk_close() even after a failure. */
int weft_xsk_open(struct weft_xsk *xsk, int fd, const struct weft_umem_layout *layout,
		  uint32_t slot, uint32_t number, uint8_t *area);
void weft_xsk_close(struct weft_xsk *xsk);

/* xsk_ring.c */

/* Puts the frame that contains @addr on the fill ring, for the kernel to receive into. */
void weft_xsk_fill(struct weft_xsk *xsk, uint64_t addr);
/* Wakes the driver's receive processing. With busy polling, that runs on the calling thread. */
void weft_xsk_wake_rx(const struct weft_xsk *xsk);

WEFT_INLINE bool weft_xsk_needs_wakeup(const struct weft_xsk_ring *ring)
{
	return atomic_load_explicit(ring->flags, memory_order_relaxed) & XDP_RING_NEED_WAKEUP;
}

WEFT_INLINE bool weft_xsk_rx_ready(struct weft_xsk *xsk)
{
	/* Pairs with the kernel's release of the producer, after a packet's last descriptor. */
	if (xsk->rx_cons == xsk->rx_prod)
		xsk->rx_prod = atomic_load_explicit(xsk->rx.producer, memory_order_acquire);
	return xsk->rx_cons != xsk->rx_prod;
}

/* Returns the next RX descriptor. weft_xsk_rx_ready() must have returned true. */
WEFT_INLINE struct xdp_desc weft_xsk_rx_peek(const struct weft_xsk *xsk)
{
	return ((const struct xdp_desc *)xsk->rx.entries)[xsk->rx_cons & (xsk->rx.size - 1)];
}

/*
 * Consumes an RX descriptor, and then refills its frame. If the process dies between the two steps,
 * the frame is lost; in the opposite order it would be used twice.
 */
WEFT_INLINE void weft_xsk_rx_release(struct weft_xsk *xsk, uint64_t addr)
{
	atomic_store_explicit(xsk->rx.consumer, ++xsk->rx_cons, memory_order_release);
	weft_xsk_fill(xsk, addr);
}

/* Returns whether the next @frames TX frames are free. */
bool weft_xsk_tx_has_room(struct weft_xsk *xsk, uint32_t frames);
/*
 * Queues a TX descriptor for @len bytes, and returns the frame to write them to. @more means that
 * the packet continues in the next frame.
 */
uint8_t *weft_xsk_tx_reserve(struct weft_xsk *xsk, uint32_t len, bool more);
/* Hands the reserved descriptors to the kernel. Call it again while tx_pending is set. */
void weft_xsk_tx_submit(struct weft_xsk *xsk);
/*
 * Frees all of the slot's TX frames, in case their completions were lost. Returns false, and frees
 * none, if the kernel has not yet consumed all TX descriptors.
 */
bool weft_xsk_tx_reclaim(struct weft_xsk *xsk);

#endif
