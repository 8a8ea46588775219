/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of a channel that all devices share and that are too long to inline. */
#include <errno.h>

#include "dev/dev.h"
#include "dev/port.h"

bool weft_chan_find_room(struct weft_chan *chan, uint32_t lines)
{
	if (weft_unlikely(!weft_ring_refresh(&chan->tx)))
		weft_chan_break(chan, -EPROTO);
	return weft_ring_has_room(&chan->tx, lines);
}

bool weft_chan_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	struct weft_record record;

	if (!weft_ring_peek(&chan->rx, &record))
		return false;
	*pkt = (struct weft_pkt){
		.kind = record.kind,
		.bytes = record.bytes,
		.len = record.len,
		.record_len = record.len,
	};
	if (record.len <= WEFT_RING_RECORD_MAX &&
	    (!record.note || chan->device->find_body(chan, pkt)))
		return true;
	weft_chan_break(chan, -EPROTO);
	return false;
}

void weft_chan_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	if (pkt->apart)
		chan->device->drop_body(chan, pkt);
	weft_ring_consume(&chan->rx, pkt->record_len);
}
