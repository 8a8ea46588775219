/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One endpoint's AF_XDP sockets: one on each queue of the interface. Together with a range of TX
 * frames they form a numbered slot of the shared UMEM.
 *
 * A slot's sockets are created when the slot is first claimed, and outlive its owner. So the frames
 * that a dead endpoint left unread are not lost: the next owner recycles them.
 *
 * Trust: other endpoints can write the frames, so a datagram is copied out before it is checked.
 *        The copy also keeps data that is decrypted in place out of the shared memory.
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
	struct weft_xsk *tx_xsk; /* the element of xsks that transmits */
	uint32_t xsk_count;
	uint32_t next_rx; /* index of the socket to check first for packets */
	uint32_t last_busy_polled; /* index of the socket that was last busy-polled */
	uint32_t slot;
	int sentinel;
	bool corrupt_pending; /* a corrupt packet ended the last batch, and is not yet reported */
	uint64_t tx_full_since; /* when sends began to find no free TX frame, or 0 */
	struct weft_addr addr;
	uint8_t rx_buf[WEFT_BURST_BYTES];
};

/* xsk_set.c */

/*
 * Claims a slot, and steers datagrams for @addr to its sockets. Returns 0, -EDQUOT if all slots are
 * taken, or another negative errno. Call weft_xsk_set_close() even after a failure.
 */
int weft_xsk_set_open(struct weft_xsk_set *set, struct weft_shared_umem *shared,
		      const struct weft_addr *addr);
void weft_xsk_set_close(struct weft_xsk_set *set);

/* txrx.c */

/* Implements send() of struct weft_alt_path_ops, with the headers in @tmpl. */
int weft_xsk_set_send(struct weft_xsk_set *set, const struct weft_hdr_template *tmpl,
		      const uint8_t *bytes, size_t len, size_t stride, uint64_t now);
/* Implements receive() of struct weft_dgram_ops. A corrupt packet is returned as an empty batch. */
bool weft_xsk_set_receive(struct weft_xsk_set *set, struct weft_rx_batch *batch);
bool weft_xsk_set_rx_ready(struct weft_xsk_set *set);

#endif
