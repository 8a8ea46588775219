/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint whose channel to itself carries forged packets among the real ones. */
#ifndef WEFT_TEST_LOOPBACK_H
#define WEFT_TEST_LOOPBACK_H

#include "proto/core/ep.h"

#define OPS 40
#define ROOM_MAX 80000

struct loopback {
	struct weft_pd pd;
	struct weft_host host;
	struct weft_av av;
	struct weft_cq cq;
	struct weft_ep ep;
	struct weft_engine *engine;
	/* Each is as long as its operation says, so that the address sanitizer guards its end. */
	struct iovec buffers[OPS];
	unsigned int completions[OPS];
	size_t posted;
	struct iovec memory;
	struct weft_region regions[2]; /* on that memory: one with every right, and one with none */
	char path[32]; /* of its file, if it is persistent */
	bool exposed;
	size_t protocol_errors;
};

/* It is left with its engine held. */
void loopback_open(struct loopback *loopback);
void loopback_close(struct loopback *loopback);
/* Cancels the receives that are left, and checks that OPS operations have each completed once. */
void loopback_finish(struct loopback *loopback);

/* A channel with no ring, as a network's. It gives @packets as those of @real's peer. */
struct scripted_chan {
	struct weft_chan chan;
	const struct weft_pkt *next;
	size_t left;
};

void scripted_chan_init(struct scripted_chan *scripted, const struct weft_chan *real,
			const struct weft_pkt *packets, size_t count);

/* What a bad peer can do: make up packets for the ring or a network, or write to shared memory. */
typedef void loopback_fault_fn(struct weft_chan *chan, uint64_t *seed);
loopback_fault_fn loopback_forge_packet, loopback_forge_batch, loopback_corrupt_shm;

/* Checks that OPS operations each complete once. Returns how many ended in a broken protocol. */
size_t loopback_run(bool exposed, loopback_fault_fn *fault, uint64_t steps_per_fault,
		    uint64_t *seed);

#endif
