/* SPDX-License-Identifier: BSD-2-Clause */
/* A fixture: an endpoint whose channel to itself carries forged packets among the real ones. */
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
	/*
	 * Each buffer has exactly its operation's length, so that the address sanitizer catches an
	 * overrun.
	 */
	struct iovec buffers[OPS];
	unsigned int completions[OPS];
	size_t posted;
	struct iovec memory;
	/* Two regions on memory: the first with all access rights, the second with none. */
	struct weft_region regions[2];
	char path[32]; /* the file behind memory, if that is persistent */
	bool exposed;
	size_t protocol_errors;
};

/* Opens the endpoint, and returns with its engine locked. */
void loopback_open(struct loopback *loopback);
void loopback_close(struct loopback *loopback);
/* Cancels the remaining receives, and checks that each of the OPS operations completed once. */
void loopback_finish(struct loopback *loopback);

/* A ringless channel, like a network device's, that delivers @packets as if from @real's peer. */
struct scripted_chan {
	struct weft_chan chan;
	const struct weft_pkt *next;
	size_t left;
};

void scripted_chan_init(struct scripted_chan *scripted, const struct weft_chan *real,
			const struct weft_pkt *packets, size_t count);

/*
 * Faults that a bad peer can cause: forged packets in the ring or from a network, or corrupt shared
 * memory.
 */
typedef void loopback_fault_fn(struct weft_chan *chan, uint64_t *seed);
loopback_fault_fn loopback_forge_packet, loopback_forge_batch, loopback_corrupt_shm;

/*
 * Runs OPS operations among faults, and checks that each completes once. Returns how many failed
 * with EPROTO.
 */
size_t loopback_run(bool exposed, loopback_fault_fn *fault, uint64_t steps_per_fault,
		    uint64_t *seed);

#endif
