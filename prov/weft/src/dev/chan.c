/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/transport.h"

/*
 * The dummy ring of ringless channels; never written. No packet has kind 0, so
 * weft_chan_peek_kind() never finds a packet in it.
 */
static struct weft_ring no_ring;
static const _Atomic uint32_t always = 1;

void weft_chan_init_ringless(struct weft_chan *chan)
{
	chan->ringless = true;
	/*
	 * No room and a permanent false-mark count divert every reserve and commit to the device.
	 */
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
