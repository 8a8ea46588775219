/* SPDX-License-Identifier: BSD-2-Clause */
/* One thread's way into the interfaces, on which the segments of a flow are joined. */
#ifndef IPD_KERNEL_TUN_WRITER_H
#define IPD_KERNEL_TUN_WRITER_H

#include "ipd/counters.h"
#include "ipd/kernel/interface.h"
#include "ipd/packet/gro.h"

/* It starts as zeros, but for @coalescing. */
struct tun_writer {
	bool coalescing;
	const struct interface *interface; /* of the train, or NULL if there is none */
	struct ep_counters *counters;
	struct gro gro;
};

/* False if it is too long for the MTU. Otherwise its bytes must last until inlet_flush(). */
bool tun_writer_add(struct tun_writer *tun_writer, const struct interface *interface,
		    struct ep_counters *counters, const struct packet *packet);
void tun_writer_flush(struct tun_writer *tun_writer);

#endif
