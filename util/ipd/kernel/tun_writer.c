/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/kernel/tun_writer.h"

bool tun_writer_add(struct tun_writer *tun_writer, const struct interface *interface,
		    struct ep_counters *counters, const struct packet *packet)
{
	if (packet_wire_len(packet) > atomic_load_explicit(&interface->mtu, memory_order_relaxed)) {
		ADD(counters->oversized_in, 1);
		return false;
	}
	ADD(counters->received, 1);
	ADD(counters->received_bytes, packet->len);
	ADD(counters->received_offloaded, packet->offload.segment != 0);
	if (tun_writer->interface == interface && gro_add(&tun_writer->gro, packet)) {
		ADD(counters->coalesced, 1);
		return true;
	}
	tun_writer_flush(tun_writer);
	tun_writer->interface = interface;
	tun_writer->counters = counters;
	gro_start(&tun_writer->gro, packet);
	if (!tun_writer->coalescing || !tun_writer->gro.open)
		tun_writer_flush(tun_writer);
	return true;
}

void tun_writer_flush(struct tun_writer *tun_writer)
{
	struct gro *gro = &tun_writer->gro;
	const struct tun *tun;

	if (!tun_writer->interface)
		return;
	tun = &tun_writer->interface->tun;
	tun_writer->interface = NULL;
	gro_finish(gro);
	if (gro->count == 1 ? !tun_write(tun, &gro->head) :
			      !tun_write_parts(tun, &gro->head, gro->iov, gro->count))
		ADD(tun_writer->counters->refused, gro->count);
}
