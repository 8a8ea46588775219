/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/transport.h"

/* Never written. No packet has kind 0, so none of the inlined calls takes one from it. */
static struct weft_ring no_ring;
static const _Atomic uint32_t always = 1;

void weft_chan_init_ringless(struct weft_chan *chan)
{
	chan->ringless = true;
	/* It has no room, and is wary for ever. */
	chan->tx = (struct weft_ring_tx){ .ring = &no_ring, .false_mark_lines = 1 };
	chan->rx = (struct weft_ring_rx){ .ring = &no_ring };
	chan->needs_notify = &always;
	weft_chan_set_pending(chan, false);
}

uint32_t weft_chan_tx_progress(const struct weft_chan *chan)
{
	struct weft_chan_stat stat;

	if (!chan->ringless)
		return atomic_load_explicit(&chan->tx.ring->consumed, memory_order_relaxed);
	weft_chan_stat(chan, &stat);
	return (uint32_t)(stat.bytes_sent - stat.in_flight);
}

void weft_chan_stat(const struct weft_chan *chan, struct weft_chan_stat *stat)
{
	*stat = (struct weft_chan_stat){ 0 };
	if (chan->device->stat)
		chan->device->stat(chan, stat);
	if (!stat->device)
		stat->device = chan->device->name;
}
