/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fuzzes the handshake and the datagrams of a link. Two simulated hosts connect and stream, and
 * the input changes, repeats and drops what they send each other, and adds datagrams of its own.
 */
#include <errno.h>

#include "../sim.h"
#include "input.h"

/* Changing bytes of a real datagram reaches past the ids and cookies, which cannot be guessed. */
static bool meddle(struct sim *sim, const struct sim_gram *gram)
{
	static const int errors[] = { 0, 0, 0, 0, 0, -ECONNREFUSED, -EMSGSIZE, -EHOSTUNREACH };
	const uint64_t deed = roll(NULL, 8);
	uint8_t bytes[2 * WEFT_GRAM_MAX];
	struct sim_gram head = *gram;

	if (deed < 6 || gram->to >= sim->count)
		return deed != 5;
	memcpy(bytes, gram->bytes, gram->len);
	head.error = errors[roll(NULL, WEFT_COUNT(errors))];
	if (roll(NULL, 2)) {
		const size_t more = roll(NULL, 300);
		uint16_t len;

		head.len = roll(NULL, 2) ? head.len : roll(NULL, head.len);
		input_take(bytes + head.len, more);
		head.len += more;
		len = htole16((uint16_t)head.len);
		if (roll(NULL, 2))
			memcpy(bytes + offsetof(struct weft_prefix, len), &len, sizeof(len));
	}
	for (uint64_t changes = roll(NULL, 4); changes && head.len; changes--)
		bytes[roll(NULL, weft_min(head.len, 256))] += (uint8_t)roll(NULL, 256);
	/* A peer that has the address can say anything in a call, and prove that. */
	if ((bytes[1] == WEFT_GRAM_HELLO || bytes[1] == WEFT_GRAM_WELCOME) &&
	    head.len >= sizeof(struct weft_call) && !roll(NULL, 2))
		sim_prove_call(bytes, sim_addr(gram->from).incarnation,
			       sim_addr(gram->to).incarnation);
	head.from = roll(NULL, 16) == 15 ? 2 : head.from;
	sim_inject(sim, &head, bytes);
	return deed == 6;
}

static void step(struct sim *sim)
{
	const uint32_t from = (uint32_t)roll(NULL, 2);
	struct sim_end *end = sim_end(sim, from, !from);

	if (!end || end->error)
		end = sim_dial_as(sim, from, !from,
				  roll(NULL, 8) == 7 ? 0 : sim_addr(!from).incarnation);
	sim_write(end, roll(NULL, 256) << roll(NULL, 10), 64 << roll(NULL, 10));
	sim_run(sim, 20 * WEFT_US << roll(NULL, 16));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	struct sim sim;

	input_start(bytes, len);
	sim_open(&sim, 2, 0,
		 (struct sim_weather){ .delay = 10 * WEFT_US,
				       .mtu = roll(NULL, 2) ? 9000 : 1500,
				       .key = roll(NULL, 4) == 3 ? "key" : NULL });
	sim.hosts[1].pass.demands_address = roll(NULL, 2);
	sim.forged = true;
	sim.tap = meddle;
	for (int steps = 0; steps < 16 && input_left(); steps++)
		step(&sim);
	for (uint32_t i = 0; i < sim.count; i++)
		assert_true(sim.hosts[i].hub.kept <= WEFT_INBOXES_MAX);
	sim_close(&sim);
	return 0;
}
