/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's place at a site: a socket on each queue, and frames to send from.
 *
 * A seat is built when it is first needed, and outlives its holder. So the frames that a dead one
 * had not read are not lost, but go to the next.
 *
 * Trust: other members can write the frames, so a datagram is copied out before it is checked. That
 *        also keeps what is decrypted in place out of their sight.
 */
#ifndef WEFT_DEV_XDP_XSK_SET_H
#define WEFT_DEV_XDP_XSK_SET_H

#include "dev/rel/rel.h"
#include "dev/xdp/headers.h"
#include "dev/xdp/shared_umem.h"
#include "dev/xdp/xsk.h"

struct weft_seat {
	const struct weft_plan *plan;
	struct weft_xdp_queue *queues;
	struct weft_xdp_queue *sender; /* one of them */
	uint32_t count;
	uint32_t next; /* to be looked at */
	uint32_t polled; /* last, by busy polling */
	uint32_t number;
	int pulse;
	bool spoilt; /* a damaged packet has followed the last delivery */
	uint64_t stalled; /* since when there has been no room to send, or 0 */
	struct weft_addr addr;
	uint8_t space[WEFT_BURST_BYTES];
};

/* seat.c */

/*
 * From now on datagrams to @addr come here. -EDQUOT means that all seats are taken. Whatever it
 * returns, weft_seat_leave() follows.
 */
int weft_seat_take(struct weft_seat *seat, struct weft_site *site, const struct weft_addr *addr);
void weft_seat_leave(struct weft_seat *seat);

/* carry.c */

/* As in struct weft_shortcut_ops. */
int weft_seat_send(struct weft_seat *seat, const struct weft_stencil *stencil, const uint8_t *bytes,
		   size_t len, size_t stride, uint64_t now);
/* As in struct weft_carrier. A damaged packet is a delivery of no bytes. */
bool weft_seat_receive(struct weft_seat *seat, struct weft_delivery *delivery);
bool weft_seat_waiting(struct weft_seat *seat);

#endif
