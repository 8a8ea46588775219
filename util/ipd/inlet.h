/* SPDX-License-Identifier: BSD-2-Clause */
/* One thread's way into the interfaces, on which the segments of a flow are joined. */
#ifndef IPD_INLET_H
#define IPD_INLET_H

#include "counters.h"
#include "interface.h"
#include "train.h"

/* It starts as zeros, but for @coalescing. */
struct inlet {
	bool coalescing;
	const struct interface *interface; /* of the train, or NULL if there is none */
	struct lane_counters *counters;
	struct train train;
};

/* False if it is too long for the MTU. Otherwise its bytes must last until inlet_flush(). */
bool inlet_take(struct inlet *inlet, const struct interface *interface,
		struct lane_counters *counters, const struct packet *packet);
void inlet_flush(struct inlet *inlet);

#endif
