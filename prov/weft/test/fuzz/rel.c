/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fuzzes the handshake and datagrams of dev/rel. Two simulated hosts connect and stream, and the
 * input changes, duplicates and drops their datagrams, and adds datagrams of its own.
 */
#include <errno.h>

#include "../sim.h"
#include "input.h"

/*
 * Mutating a real datagram gets past the connection ids and cookies, which a fuzzer cannot guess.
 */
static bool mutate(struct sim *sim, const struct sim_dgram *dgram)
{
	static const int errors[] = { 0, 0, 0, 0, 0, -ECONNREFUSED, -EMSGSIZE, -EHOSTUNREACH };
	const uint64_t action = pick_below(NULL, 8);
	uint8_t bytes[2 * WEFT_REL_DGRAM_MAX];
	struct sim_dgram head = *dgram;

	if (action < 6 || dgram->to >= sim->count)
		return action != 5;
	memcpy(bytes, dgram->bytes, dgram->len);
	head.error = errors[pick_below(NULL, WEFT_COUNT(errors))];
	if (pick_below(NULL, 2)) {
		const size_t more = pick_below(NULL, 300);
		uint16_t len;

		head.len = pick_below(NULL, 2) ? head.len : pick_below(NULL, head.len);
		input_take(bytes + head.len, more);
		head.len += more;
		len = htole16((uint16_t)head.len);
		if (pick_below(NULL, 2))
			memcpy(bytes + offsetof(struct weft_dgram_prefix, len), &len, sizeof(len));
	}
	for (uint64_t changes = pick_below(NULL, 4); changes && head.len; changes--)
		bytes[pick_below(NULL, weft_min(head.len, 256))] += (uint8_t)pick_below(NULL, 256);
	/* A peer that knows the instance id can put a valid proof on any handshake datagram. */
	if ((bytes[1] == WEFT_DGRAM_HELLO || bytes[1] == WEFT_DGRAM_WELCOME) &&
	    head.len >= sizeof(struct weft_handshake_msg) && !pick_below(NULL, 2))
		sim_add_proof(bytes, sim_addr(dgram->from).instance, sim_addr(dgram->to).instance);
	head.from = pick_below(NULL, 16) == 15 ? 2 : head.from;
	sim_inject(sim, &head, bytes);
	return action == 6;
}

static void step(struct sim *sim)
{
	const uint32_t from = (uint32_t)pick_below(NULL, 2);
	struct sim_end *end = sim_end(sim, from, !from);

	if (!end || end->error)
		end = sim_start_connect_as(sim, from, !from,
					   pick_below(NULL, 8) == 7 ? 0 : sim_addr(!from).instance);
	end->unawaited = from;
	sim_write(end, pick_below(NULL, 256) << pick_below(NULL, 10), 64 << pick_below(NULL, 10));
	sim_run(sim, 20 * WEFT_US << pick_below(NULL, 16));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	struct sim sim;

	input_start(bytes, len);
	sim_open(&sim, 2, 0,
		 (struct sim_conditions){ .delay = 10 * WEFT_US,
					  .mtu = pick_below(NULL, 2) ? 9000 : 1500,
					  .key = pick_below(NULL, 4) == 3 ? "key" : NULL });
	sim.hosts[1].creds.requires_addr_proof = pick_below(NULL, 2);
	sim.forged = true;
	sim.tap = mutate;
	for (int steps = 0; steps < 16 && input_left(); steps++)
		step(&sim);
	for (uint32_t i = 0; i < sim.count; i++)
		assert_true(sim.hosts[i].rel_ep.reorder_bytes <= WEFT_RCVBUF_TOTAL_MAX);
	sim_close(&sim);
	return 0;
}
