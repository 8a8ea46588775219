/* SPDX-License-Identifier: BSD-2-Clause */
/* Moving frames through the rings. */
#include "dev/xdp/xsk.h"

#include <sys/socket.h>

#include "base/param.h"
#include "base/syscall.h"

/* The kernel ignores these bits of an address in the fill ring, so they can tell its lap. */
#define LAP_BITS (WEFT_XDP_FRAME_MIN - 1)
/* A mark is 0 while its frame is free. Otherwise this, above it the completion ring's producer. */
#define IN_USE 1U
#define KICK_BATCH 32

/*
 * Whoever swaps the entry has that place. Anybody who then finds it taken moves the producer on,
 * and so nobody waits for the one who took it.
 */
void weft_xdp_fill(struct weft_xdp_queue *queue, uint64_t addr)
{
	const struct weft_xdp_ring *ring = &queue->fill;
	const int shift = __builtin_ctz(ring->size);
	_Atomic uint64_t *entries = ring->entries;

	addr &= ~(uint64_t)(queue->frame - 1);
	for (bool placed = false; !placed;) {
		uint32_t at = atomic_load(ring->producer);
		_Atomic uint64_t *entry = &entries[at & (ring->size - 1)];
		const uint32_t lap = at >> shift;
		uint64_t old = atomic_load(entry);

		if (weft_likely(((old ^ lap) & LAP_BITS) == 0))
			placed = atomic_compare_exchange_strong(entry, &old,
								addr | ((lap + 1) & LAP_BITS));
		/* Pairs with the kernel's acquire of the producer: it sees the entry. */
		atomic_compare_exchange_strong(ring->producer, &at, at + 1);
	}
}

void weft_xdp_prod(const struct weft_xdp_queue *queue)
{
	weft_syscall(SYS_recvfrom, queue->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
}

/*
 * Frees the frames that have been sent, whoever's they are. Several may do so at once, and one may
 * be far behind. So a completion frees a frame only if it came after the frame was marked.
 */
static void reap(struct weft_xdp_queue *queue)
{
	const struct weft_xdp_ring *ring = &queue->done;
	const _Atomic uint64_t *entries = ring->entries;
	const int shift = __builtin_ctz(queue->frame);
	uint32_t start = atomic_load(ring->consumer);
	/* Pairs with the kernel's release of the producer. */
	const uint32_t end = atomic_load_explicit(ring->producer, memory_order_acquire);

	if (end == start || end - start > ring->size)
		return;
	for (uint32_t at = start; at != end; at++) {
		const uint64_t addr = atomic_load_explicit(&entries[at & (ring->size - 1)],
							   memory_order_relaxed);
		const uint64_t frame = (addr >> shift) - queue->rx_frames;
		uint32_t mark = frame < queue->tx_frames ? atomic_load(&queue->marks[frame]) : 0;

		if (mark && (int32_t)((at << 1 | IN_USE) - mark) >= 0)
			atomic_compare_exchange_strong(&queue->marks[frame], &mark, 0);
	}
	atomic_compare_exchange_strong(ring->consumer, &start, end);
}

/* A seat sends from its frames in turn. */
static uint32_t frame_at(const struct weft_xdp_queue *queue, uint32_t at)
{
	return queue->first + at % WEFT_XDP_TX_FRAMES;
}

bool weft_xdp_has_room(struct weft_xdp_queue *queue, uint32_t frames)
{
	for (uint32_t i = 0; i < frames; i++) {
		const _Atomic uint32_t *mark = &queue->marks[frame_at(queue, queue->written + i)];

		if (weft_likely(!atomic_load_explicit(mark, memory_order_acquire)))
			continue;
		reap(queue);
		if (atomic_load_explicit(mark, memory_order_acquire))
			return false;
	}
	return true;
}

uint8_t *weft_xdp_write(struct weft_xdp_queue *queue, uint32_t len, bool more)
{
	const uint32_t frame = frame_at(queue, queue->written);
	const uint64_t addr = (uint64_t)(queue->rx_frames + frame) * queue->frame;
	const uint32_t completed = atomic_load_explicit(queue->done.producer, memory_order_relaxed);
	struct xdp_desc *entries = queue->tx.entries;

	atomic_store_explicit(&queue->marks[frame], completed << 1 | IN_USE, memory_order_relaxed);
	entries[queue->written++ & (queue->tx.size - 1)] =
		(struct xdp_desc){ addr, len, more ? XDP_PKT_CONTD : 0 };
	return queue->area + addr;
}

static long kick(const struct weft_xdp_queue *queue)
{
	return weft_syscall(SYS_sendto, queue->fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
}

static uint32_t taken(const struct weft_xdp_queue *queue)
{
	return atomic_load_explicit(queue->tx.consumer, memory_order_acquire);
}

/*
 * In copy mode the call itself sends, but only a batch, and it stops at a packet that is dropped.
 * Older kernels do not show what a full batch has taken.
 */
static void kick_all(struct weft_xdp_queue *queue)
{
	uint32_t batches = (queue->written - taken(queue)) / KICK_BATCH + 1;
	long ret;

	do
		ret = kick(queue);
	while (ret == -EBUSY || (ret == -EAGAIN && batches--));
}

void weft_xdp_publish(struct weft_xdp_queue *queue)
{
	/* Pairs with the kernel's acquire of the producer. */
	atomic_store_explicit(queue->tx.producer, queue->written, memory_order_release);
	if (!queue->zero_copy)
		kick_all(queue);
	else if (weft_params.xdp_busy_poll || weft_xdp_wants_prod(&queue->tx))
		kick(queue);
	queue->behind = taken(queue) != queue->written;
	reap(queue);
}

/* Should one still be on its way after all, its checksum will be wrong. */
bool weft_xdp_reclaim(struct weft_xdp_queue *queue)
{
	if (taken(queue) != queue->written)
		return false;
	for (uint32_t i = 0; i < WEFT_XDP_TX_FRAMES; i++)
		atomic_store(&queue->marks[queue->first + i], 0);
	return true;
}
