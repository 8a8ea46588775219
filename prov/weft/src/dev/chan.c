/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/transport.h"

void weft_chan_init_ringless(struct weft_chan *chan)
{
	static const _Atomic uint32_t always = 1;

	chan->needs_notify = &always;
}

uint32_t weft_chan_tx_progress(const struct weft_chan *chan)
{
	struct weft_chan_stat stat;

	if (weft_chan_has_rings(chan))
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
