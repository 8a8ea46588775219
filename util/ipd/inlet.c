/* SPDX-License-Identifier: BSD-2-Clause */
#include "inlet.h"

bool inlet_take(struct inlet *inlet, const struct interface *interface,
		struct lane_counters *counters, const struct packet *packet)
{
	if (packet_span(packet) > atomic_load_explicit(&interface->mtu, memory_order_relaxed)) {
		ADD(counters->oversized_in, 1);
		return false;
	}
	ADD(counters->received, 1);
	ADD(counters->received_bytes, packet->len);
	ADD(counters->received_offloaded, packet->offload.segment != 0);
	if (inlet->interface == interface && train_add(&inlet->train, packet)) {
		ADD(counters->coalesced, 1);
		return true;
	}
	inlet_flush(inlet);
	inlet->interface = interface;
	inlet->counters = counters;
	train_start(&inlet->train, packet);
	if (!inlet->coalescing || !inlet->train.open)
		inlet_flush(inlet);
	return true;
}

void inlet_flush(struct inlet *inlet)
{
	struct train *train = &inlet->train;
	const struct tun *tun;

	if (!inlet->interface)
		return;
	tun = &inlet->interface->tun;
	inlet->interface = NULL;
	train_finish(train);
	if (train->count == 1 ? !tun_write(tun, &train->head) :
				!tun_write_parts(tun, &train->head, train->cars, train->count))
		ADD(inlet->counters->refused, train->count);
}
