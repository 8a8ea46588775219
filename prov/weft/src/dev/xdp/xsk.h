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

struct weft_xdp_ring {
	_Atomic uint32_t *producer;
	_Atomic uint32_t *consumer;
	const _Atomic uint32_t *flags;
	void *entries;
	uint32_t size;
	void *mapping;
	size_t mapped;
};

struct weft_xdp_queue {
	uint32_t head; /* the receive ring's consumer */
	uint32_t tail; /* and its producer, as last read */
	struct weft_xdp_ring rx;
	struct weft_xdp_ring fill;
	uint8_t *area;
	uint32_t frame;
	int fd;

	/* Only on the queue that the seat sends on. */
	struct weft_xdp_ring tx;
	struct weft_xdp_ring done;
	_Atomic uint32_t *marks;
	uint32_t rx_frames;
	uint32_t tx_frames;
	uint32_t first; /* of those, the seat's first */
	uint32_t written; /* the transmit ring's producer, with what is not published yet */
	bool zero_copy;
	bool behind; /* the kernel has not taken all that was published */
};

/* socket.c */

/* Returns one that is bound to nothing. */
int weft_xdp_socket_idle(void);
/* Whether the kernel has all that is needed here. It touches no interface. */
bool weft_xdp_socket_modern(int fd);
/*
 * Returns seat 0's socket for a queue, with @area as its UMEM. Its frames and the spare ones are in
 * the fill ring. That of queue 0 settles the mode.
 */
int weft_xdp_socket_first(struct weft_plan *plan, uint32_t queue, uint8_t *area);
/* Returns another seat's. */
int weft_xdp_socket_beside(const struct weft_plan *plan, uint32_t seat, uint32_t queue, int first);

/* Takes @fd over. Whatever it returns, weft_xdp_queue_close() follows. */
int weft_xdp_queue_open(struct weft_xdp_queue *queue, int fd, const struct weft_plan *plan,
			uint32_t seat, uint32_t number, uint8_t *area);
void weft_xdp_queue_close(struct weft_xdp_queue *queue);

/* queue.c */

/* Gives the kernel the frame that holds @addr, to receive into. */
void weft_xdp_fill(struct weft_xdp_queue *queue, uint64_t addr);
/* Has the driver run, which it does on this thread with busy polling. */
void weft_xdp_prod(const struct weft_xdp_queue *queue);

WEFT_INLINE bool weft_xdp_wants_prod(const struct weft_xdp_ring *ring)
{
	return atomic_load_explicit(ring->flags, memory_order_relaxed) & XDP_RING_NEED_WAKEUP;
}

WEFT_INLINE bool weft_xdp_waiting(struct weft_xdp_queue *queue)
{
	/* Pairs with the kernel's release of the producer, which follows a packet's last part. */
	if (queue->head == queue->tail)
		queue->tail = atomic_load_explicit(queue->rx.producer, memory_order_acquire);
	return queue->head != queue->tail;
}

/* The next part of a packet, once one is waiting. */
WEFT_INLINE struct xdp_desc weft_xdp_peek(const struct weft_xdp_queue *queue)
{
	return ((const struct xdp_desc *)queue->rx.entries)[queue->head & (queue->rx.size - 1)];
}

/* In this order, a death in between loses the frame. In the other, it would be used twice. */
WEFT_INLINE void weft_xdp_consume(struct weft_xdp_queue *queue, uint64_t addr)
{
	atomic_store_explicit(queue->rx.consumer, ++queue->head, memory_order_release);
	weft_xdp_fill(queue, addr);
}

/* Whether so many frames can be written. */
bool weft_xdp_has_room(struct weft_xdp_queue *queue, uint32_t frames);
/* Returns the next, for @len bytes of a packet that may have @more. */
uint8_t *weft_xdp_write(struct weft_xdp_queue *queue, uint32_t len, bool more);
/* Sends what has been written. It is called again while the queue is behind. */
void weft_xdp_publish(struct weft_xdp_queue *queue);
/* Takes back frames whose completions have been lost. False if the kernel has not sent them yet. */
bool weft_xdp_reclaim(struct weft_xdp_queue *queue);

#endif
