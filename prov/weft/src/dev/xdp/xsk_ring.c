/* SPDX-License-Identifier: BSD-2-Clause */
/* Lock-free operations on the fill, TX and completion rings of an AF_XDP socket. */
#include "dev/xdp/xsk.h"

#include <sys/socket.h>

#include "base/param.h"
#include "base/syscall.h"

/*
 * The kernel ignores these low bits of an address in the fill ring, so weft stores in them how many
 * times the ring has wrapped.
 */
#define LAP_BITS (WEFT_XDP_FRAME_MIN - 1)
/*
 * A TX frame's mark is 0 while the frame is free. Otherwise it is IN_USE, with the completion
 * ring's producer index at the time of the send in the bits above.
 */
#define IN_USE 1U
#define COPY_TX_BATCH 32

/*
 * Multi-producer enqueue. A compare-and-swap on the entry claims that position. Any process that
 * finds the position claimed advances the producer index, so none waits for the one that claimed
 * it.
 */
void weft_xsk_fill(struct weft_xsk *xsk, uint64_t addr)
{
	const struct weft_xsk_ring *ring = &xsk->fill;
	const int shift = __builtin_ctz(ring->size);
	_Atomic uint64_t *entries = ring->entries;

	addr &= ~(uint64_t)(xsk->frame_size - 1);
	for (bool placed = false; !placed;) {
		uint32_t at = atomic_load(ring->producer);
		_Atomic uint64_t *entry = &entries[at & (ring->size - 1)];
		const uint32_t lap = at >> shift;
		uint64_t old = atomic_load(entry);

		if (weft_likely(((old ^ lap) & LAP_BITS) == 0))
			placed = atomic_compare_exchange_strong(entry, &old,
								addr | ((lap + 1) & LAP_BITS));
		/* Pairs with the kernel's acquire of the producer, so the kernel sees the entry. */
		atomic_compare_exchange_strong(ring->producer, &at, at + 1);
	}
}

void weft_xsk_wake_rx(const struct weft_xsk *xsk)
{
	weft_syscall(SYS_recvfrom, xsk->fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
}

/*
 * Frees the TX frames on the completion ring, whichever endpoint sent them. Several processes may
 * do so at once, and one may be working on stale entries. So a completion frees a frame only if it
 * was produced after the frame was marked.
 */
static void reap_completions(struct weft_xsk *xsk)
{
	const struct weft_xsk_ring *ring = &xsk->comp;
	const _Atomic uint64_t *entries = ring->entries;
	const int shift = __builtin_ctz(xsk->frame_size);
	uint32_t start = atomic_load(ring->consumer);
	/* Pairs with the kernel's release of the producer. */
	const uint32_t end = atomic_load_explicit(ring->producer, memory_order_acquire);

	if (end == start || end - start > ring->size)
		return;
	for (uint32_t at = start; at != end; at++) {
		const uint64_t addr = atomic_load_explicit(&entries[at & (ring->size - 1)],
							   memory_order_relaxed);
		const uint64_t frame = (addr >> shift) - xsk->rx_frames;
		uint32_t mark = frame < xsk->tx_frames ? atomic_load(&xsk->tx_marks[frame]) : 0;

		if (mark && (int32_t)((at << 1 | IN_USE) - mark) >= 0)
			atomic_compare_exchange_strong(&xsk->tx_marks[frame], &mark, 0);
	}
	atomic_compare_exchange_strong(ring->consumer, &start, end);
}

/* Returns the TX frame for ring index @at. A slot uses its frames in a cycle. */
static uint32_t frame_at(const struct weft_xsk *xsk, uint32_t at)
{
	return xsk->first_tx_frame + at % WEFT_XDP_TX_FRAMES;
}

bool weft_xsk_tx_has_room(struct weft_xsk *xsk, uint32_t frames)
{
	for (uint32_t i = 0; i < frames; i++) {
		const _Atomic uint32_t *mark = &xsk->tx_marks[frame_at(xsk, xsk->tx_prod + i)];

		if (weft_likely(!atomic_load_explicit(mark, memory_order_acquire)))
			continue;
		reap_completions(xsk);
		if (atomic_load_explicit(mark, memory_order_acquire))
			return false;
	}
	return true;
}

uint8_t *weft_xsk_tx_reserve(struct weft_xsk *xsk, uint32_t len, bool more)
{
	const uint32_t frame = frame_at(xsk, xsk->tx_prod);
	const uint64_t addr = (uint64_t)(xsk->rx_frames + frame) * xsk->frame_size;
	const uint32_t completed = atomic_load_explicit(xsk->comp.producer, memory_order_relaxed);
	struct xdp_desc *entries = xsk->tx.entries;

	atomic_store_explicit(&xsk->tx_marks[frame], completed << 1 | IN_USE, memory_order_relaxed);
	entries[xsk->tx_prod++ & (xsk->tx.size - 1)] =
		(struct xdp_desc){ addr, len, more ? XDP_PKT_CONTD : 0 };
	return xsk->area + addr;
}

static long wake_tx(const struct weft_xsk *xsk)
{
	return weft_syscall(SYS_sendto, xsk->fd, NULL, 0, MSG_DONTWAIT, NULL, 0);
}

static uint32_t tx_consumed(const struct weft_xsk *xsk)
{
	return atomic_load_explicit(xsk->tx.consumer, memory_order_acquire);
}

/*
 * In copy mode, sendto() itself transmits, but at most COPY_TX_BATCH packets, and it stops at a
 * dropped packet (EBUSY). The number of calls is computed first, because older kernels do not
 * update the consumer index after a full batch.
 */
static void wake_tx_copy_mode(struct weft_xsk *xsk)
{
	uint32_t batches = (xsk->tx_prod - tx_consumed(xsk)) / COPY_TX_BATCH + 1;
	long ret;

	do
		ret = wake_tx(xsk);
	while (ret == -EBUSY || (ret == -EAGAIN && batches--));
}

void weft_xsk_tx_submit(struct weft_xsk *xsk)
{
	/* Pairs with the kernel's acquire of the producer. */
	atomic_store_explicit(xsk->tx.producer, xsk->tx_prod, memory_order_release);
	if (!xsk->zero_copy)
		wake_tx_copy_mode(xsk);
	else if (weft_params.xdp_busy_poll || weft_xsk_needs_wakeup(&xsk->tx))
		wake_tx(xsk);
	xsk->tx_pending = tx_consumed(xsk) != xsk->tx_prod;
	reap_completions(xsk);
}

/*
 * If a reclaimed frame is still being transmitted after all, reusing it only causes a packet with a
 * bad checksum.
 */
bool weft_xsk_tx_reclaim(struct weft_xsk *xsk)
{
	if (tx_consumed(xsk) != xsk->tx_prod)
		return false;
	for (uint32_t i = 0; i < WEFT_XDP_TX_FRAMES; i++)
		atomic_store(&xsk->tx_marks[xsk->first_tx_frame + i], 0);
	return true;
}
