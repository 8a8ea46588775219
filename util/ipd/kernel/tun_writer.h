/* SPDX-License-Identifier: BSD-2-Clause */
/* One thread's writer of received packets to the TUN devices. It coalesces TCP segments (GRO). */
#ifndef IPD_KERNEL_TUN_WRITER_H
#define IPD_KERNEL_TUN_WRITER_H

#include "ipd/counters.h"
#include "ipd/kernel/interface.h"
#include "ipd/packet/gro.h"

/* Initialize to zeros, and set @coalescing. */
struct tun_writer {
	bool coalescing;
	/* Where the packets in @gro go, or NULL if there are none. */
	const struct interface *interface;
	struct ep_counters *counters;
	struct gro gro;
};

/*
 * Writes @packet to @interface, or holds it for coalescing, so its bytes must stay valid until
 * tun_writer_flush(). Returns false, and drops the packet, if it exceeds the MTU.
 */
bool tun_writer_add(struct tun_writer *tun_writer, const struct interface *interface,
		    struct ep_counters *counters, const struct packet *packet);
void tun_writer_flush(struct tun_writer *tun_writer);

#endif
