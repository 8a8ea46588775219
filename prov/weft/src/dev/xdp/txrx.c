/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagrams into a seat's frames, and out of them. */
#include <errno.h>

#include "base/param.h"
#include "dev/xdp/xsk_set.h"

#define STALL (100 * WEFT_MS)

WEFT_INLINE bool put(struct weft_xdp_queue *queue, const struct weft_stencil *stencil,
		     const uint8_t *bytes, uint32_t len)
{
	uint32_t part = (uint32_t)weft_min(len, queue->frame - stencil->len);
	uint8_t *frame;

	if (!weft_xdp_has_room(queue,
			       part == len ? 1 : (stencil->len + len - 1) / queue->frame + 1))
		return false;
	frame = weft_xdp_write(queue, stencil->len + part, part < len);
	weft_stencil_apply(stencil, frame, bytes, len);
	memcpy(frame + stencil->len, bytes, part);
	for (uint32_t done = part; done < len; done += part) {
		part = (uint32_t)weft_min(len - done, queue->frame);
		memcpy(weft_xdp_write(queue, part, done + part < len), bytes + done, part);
	}
	return true;
}

/* A queue that has stopped for good must not stop the links. */
static WEFT_COLD int stall(struct weft_seat *seat, uint64_t now)
{
	if (!seat->stalled)
		seat->stalled = now;
	return now - seat->stalled < STALL || weft_xdp_reclaim(seat->sender) ? -EAGAIN : -ENOTCONN;
}

int weft_seat_send(struct weft_seat *seat, const struct weft_stencil *stencil, const uint8_t *bytes,
		   size_t len, size_t stride, uint64_t now)
{
	int count = 0;

	for (size_t at = 0; at < len; at += stride, count++) {
		if (!put(seat->sender, stencil, bytes + at, (uint32_t)weft_min(stride, len - at)))
			break;
	}
	weft_xdp_publish(seat->sender);
	if (weft_unlikely(!count))
		return stall(seat, now);
	seat->stalled = 0;
	return count;
}

/* NULL if it does not lie in a frame that receives. */
WEFT_INLINE const uint8_t *bytes_of(const struct weft_seat *seat,
				    const struct weft_xdp_queue *queue, struct xdp_desc part)
{
	const uint64_t end = (uint64_t)weft_plan_rx_frames(seat->plan) * queue->frame;

	return part.addr < end && part.len <= end - part.addr ? queue->area + part.addr : NULL;
}

/* Consumes a packet, and copies up to @len of its bytes from @start on. False if it had fewer. */
WEFT_INLINE bool take(const struct weft_seat *seat, struct weft_xdp_queue *queue, uint8_t *out,
		      size_t start, size_t len)
{
	struct xdp_desc part;

	do {
		const uint8_t *bytes;

		part = weft_xdp_peek(queue);
		bytes = bytes_of(seat, queue, part);
		if (bytes && part.len > start) {
			const size_t count = weft_min(part.len - start, len);

			memcpy(out, bytes + start, count);
			out += count;
			len -= count;
		}
		start = 0;
		weft_xdp_consume(queue, part.addr);
	} while ((part.options & XDP_PKT_CONTD) && weft_xdp_waiting(queue));
	return !len;
}

WEFT_INLINE bool read_label(const struct weft_seat *seat, const struct weft_xdp_queue *queue,
			    struct weft_label *label)
{
	const struct xdp_desc part = weft_xdp_peek(queue);
	const uint8_t *bytes = bytes_of(seat, queue, part);

	return bytes && weft_label_read(label, bytes, part.len, &seat->addr, seat->plan->index) &&
	       label->len <= WEFT_GRAM_MAX;
}

WEFT_INLINE bool take_intact(const struct weft_seat *seat, struct weft_xdp_queue *queue,
			     const struct weft_label *label, uint8_t *out)
{
	return take(seat, queue, out, label->start, label->len) &&
	       ((seat->plan->virtual && weft_label_unfinished(label)) ||
		weft_label_fits(label, out));
}

/* Joins the datagrams that follow each other from one source, as GRO would. */
static void gather(struct weft_seat *seat, struct weft_xdp_queue *queue,
		   struct weft_delivery *delivery)
{
	struct weft_label label;

	*delivery = (struct weft_delivery){ .bytes = seat->space };
	if (weft_unlikely(!read_label(seat, queue, &label))) {
		take(seat, queue, seat->space, 0, 0);
		return;
	}
	delivery->from = label.from;
	do {
		if (weft_unlikely(!take_intact(seat, queue, &label, seat->space + delivery->len))) {
			seat->spoilt = delivery->len;
			return;
		}
		delivery->len += label.len;
	} while (queue->head != queue->tail && read_label(seat, queue, &label) &&
		 weft_sockaddr_same(&label.from, &delivery->from) &&
		 label.len <= sizeof(seat->space) - delivery->len);
}

static uint32_t after(const struct weft_seat *seat, uint32_t queue)
{
	return queue + 1 < seat->count ? queue + 1 : 0;
}

/* The queues take turns, so that a busy one does not keep the others waiting. */
WEFT_INLINE struct weft_xdp_queue *find_waiting(struct weft_seat *seat)
{
	for (uint32_t left = seat->count; left; left--) {
		struct weft_xdp_queue *queue = &seat->queues[seat->next];

		seat->next = after(seat, seat->next);
		if (weft_xdp_waiting(queue))
			return queue;
	}
	return NULL;
}

bool weft_seat_waiting(struct weft_seat *seat)
{
	if (seat->sender->behind)
		weft_xdp_publish(seat->sender);
	return find_waiting(seat);
}

bool weft_seat_receive(struct weft_seat *seat, struct weft_delivery *delivery)
{
	struct weft_xdp_queue *queue;

	if (weft_unlikely(seat->spoilt)) {
		seat->spoilt = false;
		*delivery = (struct weft_delivery){ .bytes = seat->space };
		return true;
	}
	if (weft_unlikely(seat->sender->behind))
		weft_xdp_publish(seat->sender);
	queue = find_waiting(seat);
	if (!queue && weft_params.xdp_busy_poll) {
		seat->polled = after(seat, seat->polled);
		weft_xdp_prod(&seat->queues[seat->polled]);
		queue = find_waiting(seat);
	}
	if (!queue)
		return false;
	gather(seat, queue, delivery);
	if (weft_unlikely(weft_xdp_wants_prod(&queue->fill)))
		weft_xdp_prod(queue);
	return true;
}
