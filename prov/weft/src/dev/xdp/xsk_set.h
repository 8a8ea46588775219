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

struct weft_xsk_set {
	const struct weft_umem_layout *layout;
	struct weft_xsk *xsks;
	struct weft_xsk *tx_xsk; /* one of them */
	uint32_t xsk_count;
	uint32_t next_rx; /* to be looked at */
	uint32_t last_busy_polled; /* last, by busy polling */
	uint32_t slot;
	int sentinel;
	bool corrupt_pending; /* a damaged packet has followed the last delivery */
	uint64_t tx_full_since; /* since when there has been no room to send, or 0 */
	struct weft_addr addr;
	uint8_t rx_buf[WEFT_BURST_BYTES];
};

/* seat.c */

/*
 * From now on datagrams to @addr come here. -EDQUOT means that all seats are taken. Whatever it
 * returns, weft_xsk_set_close() follows.
 */
int weft_xsk_set_open(struct weft_xsk_set *set, struct weft_shared_umem *shared,
		      const struct weft_addr *addr);
void weft_xsk_set_close(struct weft_xsk_set *set);

/* carry.c */

/* As in struct weft_alt_path_ops. */
int weft_xsk_set_send(struct weft_xsk_set *set, const struct weft_hdr_template *tmpl,
		      const uint8_t *bytes, size_t len, size_t stride, uint64_t now);
/* As in struct weft_dgram_ops. A damaged packet is a delivery of no bytes. */
bool weft_xsk_set_receive(struct weft_xsk_set *set, struct weft_rx_batch *batch);
bool weft_xsk_set_rx_ready(struct weft_xsk_set *set);

#endif
