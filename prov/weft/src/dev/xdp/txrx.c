/* SPDX-License-Identifier: BSD-2-Clause */
/* The xdp data path: copying datagrams into TX frames, and out of RX frames. */
#include <errno.h>

#include "base/param.h"
#include "dev/xdp/xsk_set.h"

#define TX_STALL_TIMEOUT (100 * WEFT_MS)

WEFT_INLINE bool write_packet(struct weft_xsk *xsk, const struct weft_hdr_template *tmpl,
			      const uint8_t *bytes, uint32_t len)
{
	uint32_t part = (uint32_t)weft_min(len, xsk->frame_size - tmpl->len);
	uint8_t *frame;

	if (!weft_xsk_tx_has_room(xsk,
				  part == len ? 1 : (tmpl->len + len - 1) / xsk->frame_size + 1))
		return false;
	frame = weft_xsk_tx_reserve(xsk, tmpl->len + part, part < len);
	weft_hdr_template_apply(tmpl, frame, bytes, len);
	memcpy(frame + tmpl->len, bytes, part);
	for (uint32_t done = part; done < len; done += part) {
		part = (uint32_t)weft_min(len - done, xsk->frame_size);
		memcpy(weft_xsk_tx_reserve(xsk, part, done + part < len), bytes + done, part);
	}
	return true;
}

/*
 * Handles a send that found no free TX frame. Returns -EAGAIN, or -ENOTCONN once the queue has been
 * stuck for TX_STALL_TIMEOUT, so that the connections fall back to the kernel's socket.
 */
static WEFT_COLD int handle_tx_full(struct weft_xsk_set *set, uint64_t now)
{
	if (!set->tx_full_since)
		set->tx_full_since = now;
	return now - set->tx_full_since < TX_STALL_TIMEOUT || weft_xsk_tx_reclaim(set->tx_xsk) ?
		       -EAGAIN :
		       -ENOTCONN;
}

int weft_xsk_set_send(struct weft_xsk_set *set, const struct weft_hdr_template *tmpl,
		      const uint8_t *bytes, size_t len, size_t stride, uint64_t now)
{
	int count = 0;

	for (size_t at = 0; at < len; at += stride, count++) {
		if (!write_packet(set->tx_xsk, tmpl, bytes + at,
				  (uint32_t)weft_min(stride, len - at)))
			break;
	}
	weft_xsk_tx_submit(set->tx_xsk);
	if (weft_unlikely(!count))
		return handle_tx_full(set, now);
	set->tx_full_since = 0;
	return count;
}

/* Returns the data of an RX descriptor, or NULL if it points outside the RX frames. */
WEFT_INLINE const uint8_t *bytes_of(const struct weft_xsk_set *set, const struct weft_xsk *xsk,
				    struct xdp_desc part)
{
	const uint64_t end = (uint64_t)weft_umem_rx_frames(set->layout) * xsk->frame_size;

	return part.addr < end && part.len <= end - part.addr ? xsk->area + part.addr : NULL;
}

/*
 * Consumes all descriptors of one packet, and copies @len bytes from offset @start to @out. Returns
 * false if the packet was shorter than that.
 */
WEFT_INLINE bool copy_packet(const struct weft_xsk_set *set, struct weft_xsk *xsk, uint8_t *out,
			     size_t start, size_t len)
{
	struct xdp_desc part;

	do {
		const uint8_t *bytes;

		part = weft_xsk_rx_peek(xsk);
		bytes = bytes_of(set, xsk, part);
		if (bytes && part.len > start) {
			const size_t count = weft_min(part.len - start, len);

			memcpy(out, bytes + start, count);
			out += count;
			len -= count;
		}
		start = 0;
		weft_xsk_rx_release(xsk, part.addr);
	} while ((part.options & XDP_PKT_CONTD) && weft_xsk_rx_ready(xsk));
	return !len;
}

WEFT_INLINE bool parse_next(const struct weft_xsk_set *set, const struct weft_xsk *xsk,
			    struct weft_parsed_hdr *parsed)
{
	const struct xdp_desc part = weft_xsk_rx_peek(xsk);
	const uint8_t *bytes = bytes_of(set, xsk, part);

	return bytes && weft_hdr_parse(parsed, bytes, part.len, &set->addr, set->layout->ifindex) &&
	       parsed->len <= WEFT_REL_DGRAM_MAX;
}

WEFT_INLINE bool copy_and_verify(const struct weft_xsk_set *set, struct weft_xsk *xsk,
				 const struct weft_parsed_hdr *parsed, uint8_t *out)
{
	return copy_packet(set, xsk, out, parsed->payload_offset, parsed->len) &&
	       ((set->layout->virtual && weft_hdr_csum_partial(parsed)) ||
		weft_hdr_csum_ok(parsed, out));
}

/* Collects consecutive datagrams from one source into a batch, as GRO would. */
static void receive_batch(struct weft_xsk_set *set, struct weft_xsk *xsk,
			  struct weft_rx_batch *batch)
{
	struct weft_parsed_hdr parsed;

	*batch = (struct weft_rx_batch){ .bytes = set->rx_buf };
	if (weft_unlikely(!parse_next(set, xsk, &parsed))) {
		copy_packet(set, xsk, set->rx_buf, 0, 0);
		return;
	}
	batch->from = parsed.from;
	do {
		if (weft_unlikely(!copy_and_verify(set, xsk, &parsed, set->rx_buf + batch->len))) {
			set->corrupt_pending = batch->len;
			return;
		}
		batch->len += parsed.len;
	} while (xsk->rx_cons != xsk->rx_prod && parse_next(set, xsk, &parsed) &&
		 weft_sockaddr_same(&parsed.from, &batch->from) &&
		 parsed.len <= sizeof(set->rx_buf) - batch->len);
}

static uint32_t next_index(const struct weft_xsk_set *set, uint32_t queue)
{
	return queue + 1 < set->xsk_count ? queue + 1 : 0;
}

/* Returns a socket with a packet waiting, or NULL. Round-robin, so that no queue starves. */
WEFT_INLINE struct weft_xsk *find_rx_ready(struct weft_xsk_set *set)
{
	for (uint32_t left = set->xsk_count; left; left--) {
		struct weft_xsk *xsk = &set->xsks[set->next_rx];

		set->next_rx = next_index(set, set->next_rx);
		if (weft_xsk_rx_ready(xsk))
			return xsk;
	}
	return NULL;
}

bool weft_xsk_set_rx_ready(struct weft_xsk_set *set)
{
	if (set->tx_xsk->tx_pending)
		weft_xsk_tx_submit(set->tx_xsk);
	return find_rx_ready(set);
}

bool weft_xsk_set_receive(struct weft_xsk_set *set, struct weft_rx_batch *batch)
{
	struct weft_xsk *xsk;

	if (weft_unlikely(set->corrupt_pending)) {
		set->corrupt_pending = false;
		*batch = (struct weft_rx_batch){ .bytes = set->rx_buf };
		return true;
	}
	if (weft_unlikely(set->tx_xsk->tx_pending))
		weft_xsk_tx_submit(set->tx_xsk);
	xsk = find_rx_ready(set);
	if (!xsk && weft_params.xdp_busy_poll) {
		set->last_busy_polled = next_index(set, set->last_busy_polled);
		weft_xsk_wake_rx(&set->xsks[set->last_busy_polled]);
		xsk = find_rx_ready(set);
	}
	if (!xsk)
		return false;
	receive_batch(set, xsk, batch);
	if (weft_unlikely(weft_xsk_needs_wakeup(&xsk->fill)))
		weft_xsk_wake_rx(xsk);
	return true;
}
