/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The simulated network: dev/rel endpoints whose datagrams are lost, duplicated, delayed and
 * reordered, as a seed decides, on a virtual clock. Times are in nanoseconds.
 *
 * Each end of a connection writes a stream of numbered records, and checks every byte of its
 * peer's.
 */
#ifndef WEFT_TEST_SIM_H
#define WEFT_TEST_SIM_H

#include "dev/rel/rel.h"

struct sim_conditions {
	uint32_t loss; /* datagrams lost, per thousand */
	uint32_t duplicates; /* datagrams duplicated, per thousand */
	uint64_t delay;
	uint64_t jitter;
	uint32_t mtu; /* MTU of the first hop */
	uint32_t black_hole_mtu; /* longer IP packets are silently dropped; 0 for no limit */
	/* The bottleneck into each host: its rate (0 for no limit) and its queue. */
	uint64_t ns_per_kib;
	uint64_t queue; /* bytes */
	const char *key; /* authorization key of every host, or NULL */
};

struct sim_end {
	struct weft_rel_conn rel;
	struct sim_host *host;
	struct weft_list peers;
	uint32_t peer;
	bool up;
	bool unawaited; /* nothing awaits the peer, so the connection need not be watched */
	int error;
	size_t wanted; /* bytes still to write */
	size_t record_max;
	uint64_t written;
	uint64_t read;
	uint16_t records_written;
	uint16_t records_read;
};

struct sim_host {
	struct weft_rel_ep rel_ep;
	struct weft_creds creds;
	struct sim *sim;
	uint32_t index;
	bool congested;
	bool paused; /* the host does not run, like a stopped process */
	struct weft_heap_node wake;
	struct weft_list ends;
	struct weft_list waiting; /* datagrams in the host's receive buffer */
	size_t waiting_bytes;
	struct sim_dgram *taken;
	uint64_t busy_until; /* when the host's bottleneck becomes free */
};

struct sim_dgram {
	struct weft_heap_node flight;
	struct weft_list entry;
	uint32_t from;
	uint32_t to;
	int error;
	size_t len;
	uint8_t bytes[];
};

struct sim {
	uint64_t seed;
	uint64_t now;
	struct sim_conditions conditions;
	uint64_t id; /* if not 0, random() counts down from here, which fixes the ids */
	bool forged; /* datagrams may be forged, so stream contents are not checked */
	/* Called for each datagram that is sent. Returns false to drop the datagram. */
	bool (*tap)(struct sim *sim, const struct sim_dgram *dgram);
	void *context;

	struct sim_host *hosts;
	uint32_t count;
	struct weft_heap flights;
	struct weft_heap wakes;
	uint64_t dgrams;
	uint64_t bytes;
	uint64_t dropped;
};

#define SIM_TIMEOUT (30 * WEFT_SECOND)
#define SIM_JOB 7
#define SIM_HOLD (200 * WEFT_US)
/* Bytes of receive buffer: the default limit of Linux. */
#define SIM_BUFFER 212992

#define GIGABIT 8192 /* nanoseconds per KiB at about 1 Gbit/s */

struct sim_conditions sim_random_conditions(uint64_t *seed);
void sim_open(struct sim *sim, uint32_t hosts, uint64_t seed, struct sim_conditions conditions);
void sim_close(struct sim *sim);
/* Gives a host an authorization key. The host must have no connection yet. */
void sim_give_key(struct sim_host *host, const char *key);

struct weft_addr sim_addr(uint32_t index);
/*
 * Puts the proof of two instance ids into a HELLO or WELCOME, as for a COOKIE that names no source.
 */
void sim_add_proof(uint8_t *bytes, uint64_t sender, uint64_t receiver);
struct sim_end *sim_start_connect(struct sim *sim, uint32_t from, uint32_t to);
/* As sim_start_connect(), but with @instance as the peer's id, which may be 0 or another host's. */
struct sim_end *sim_start_connect_as(struct sim *sim, uint32_t from, uint32_t to,
				     uint64_t instance);
/* Returns host @from's newest connection to host @to, or NULL. */
struct sim_end *sim_end(const struct sim *sim, uint32_t from, uint32_t to);
/* Connects, and runs until both ends are established. */
struct sim_end *sim_connect(struct sim *sim, uint32_t from, uint32_t to);
/* Makes @end write @len more bytes as soon as it can, in records of up to @record_max bytes. */
void sim_write(struct sim_end *end, size_t len, size_t record_max);
/* Starts to await the peer of an established connection, as a directed receive does. */
void sim_await(struct sim_end *end);
/* Puts a datagram straight into a host's receive buffer. */
void sim_inject(struct sim *sim, const struct sim_dgram *head, const void *bytes);
void sim_set_paused(struct sim_host *host, bool paused);

void sim_run(struct sim *sim, uint64_t duration);
/* Runs until the peer has read all that @end has to write. Returns how long that took. */
uint64_t sim_deliver(struct sim *sim, const struct sim_end *end);

#endif
