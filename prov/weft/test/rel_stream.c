/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of reliable streams (dev/rel) on the simulated network: loss, congestion, PMTU, timeouts.
 */
#include <errno.h>

#include "sim.h"
#include "unit.h"

#define LAN (20 * WEFT_US)

static void every_byte_arrives_once_and_in_order_under_any_conditions(void **state)
{
	uint64_t retransmits = 0, duplicates = 0;

	for (uint64_t round = 0, seed = 0; round < 200; round++) {
		struct sim_end *ends[2];
		struct sim sim;

		sim_open(&sim, 2, round, sim_random_conditions(&seed));
		/* Choose an id with which stream offsets and sequence numbers both wrap early. */
		sim.id = ~(pick_below(&seed, 100) << 32 | pick_below(&seed, 100000));
		ends[0] = sim_connect(&sim, 0, 1);
		ends[1] = sim_end(&sim, 1, 0);
		ends[0]->unawaited = round & 1;
		ends[1]->unawaited = round & 2;
		for (int step = 0; step < 20; step++) {
			sim_write(ends[pick_below(&seed, 2)],
				  1 + pick_below(&seed, 8 << pick_below(&seed, 16)),
				  4 << pick_below(&seed, 15));
			sim_run(&sim, WEFT_US << pick_below(&seed, 20));
			if (!pick_below(&seed, 10))
				sim.conditions = sim_random_conditions(&seed);
		}
		for (size_t i = 0; i < 2; i++) {
			sim_deliver(&sim, ends[i]);
			retransmits += ends[i]->rel.retransmits;
			duplicates += ends[i]->rel.duplicates;
		}
		sim_run(&sim, 5 * WEFT_SECOND);
		for (size_t i = 0; i < 2; i++) {
			assert_int_equal(ends[i]->rel.sndbuf.acked, ends[i]->rel.sndbuf.written);
			assert_int_equal(ends[i]->rel.in_flight + ends[i]->rel.lost_count +
						 sim.hosts[i].rel_ep.reorder_bytes,
					 0);
		}
		sim_close(&sim);
	}
	assert_true(retransmits > 1000 && duplicates > 1000);
}

static void a_thousand_peers_send_to_one(void **state)
{
	enum { PEERS = 1000, EACH = 40000 };

	for (uint32_t loss = 0; loss <= 200; loss += 200) {
		struct sim sim;

		sim_open(&sim, PEERS + 1, loss,
			 (struct sim_conditions){ .loss = loss,
						  .duplicates = loss / 4,
						  .delay = LAN,
						  .jitter = loss * WEFT_US / 4,
						  .ns_per_kib = GIGABIT / 10,
						  .queue = 256 * WEFT_KIB });
		for (uint32_t peer = 1; peer <= PEERS; peer++)
			sim_write(sim_start_connect(&sim, peer, 0), EACH, 20000);
		for (uint32_t peer = 1; peer <= PEERS; peer++)
			sim_deliver(&sim, sim_end(&sim, peer, 0));
		assert_true(sim.dropped > 0);
		/* No congestion collapse: the same bytes are not sent over and over. */
		assert_in_range(sim.bytes, (uint64_t)PEERS * EACH, (uint64_t)PEERS * EACH * 3);
		sim_close(&sim);
	}
}

static void a_lossless_path_is_filled_without_retransmissions(void **state)
{
	const size_t len = 32 * WEFT_MIB;
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0,
		 (struct sim_conditions){
			 .delay = LAN, .ns_per_kib = GIGABIT / 10, .queue = WEFT_MIB });
	end = sim_connect(&sim, 0, 1);
	sim_write(end, len, SIZE_MAX);
	assert_true(sim_deliver(&sim, end) < len / WEFT_KIB * GIGABIT / 10 * 112 / 100);
	assert_int_equal(end->rel.retransmits + sim.dropped, 0);
	assert_in_range(end->rel.tail_probes, 0, 2);
	sim_close(&sim);
}

static void credit_keeps_a_paused_reader_from_overflowing(void **state)
{
	struct sim sim;

	sim_open(&sim, 5, 0,
		 (struct sim_conditions){
			 .delay = LAN, .ns_per_kib = GIGABIT / 10, .queue = 8 * WEFT_MIB });
	for (uint32_t peer = 1; peer < sim.count; peer++)
		sim_write(sim_start_connect(&sim, peer, 0), 8 * WEFT_MIB, SIZE_MAX);
	for (int round = 0; round < 5; round++) {
		sim_run(&sim, 2 * WEFT_MS);
		sim_set_paused(sim.hosts, true);
		sim_run(&sim, 50 * WEFT_MS);
		assert_true(sim.hosts->waiting_bytes > SIM_BUFFER / 2);
		sim_set_paused(sim.hosts, false);
	}
	for (uint32_t peer = 1; peer < sim.count; peer++)
		sim_deliver(&sim, sim_end(&sim, peer, 0));
	assert_int_equal(sim.dropped, 0);
	sim_close(&sim);
}

static void a_new_flow_gets_a_fair_share_of_a_bottleneck(void **state)
{
	for (uint64_t seed = 0; seed < 3; seed++) {
		uint64_t read[2];
		struct sim sim;

		sim_open(&sim, 3, seed,
			 (struct sim_conditions){ .delay = 50 * WEFT_US << seed,
						  .jitter = 30 * WEFT_US,
						  .ns_per_kib = (uint64_t)5 * GIGABIT,
						  .queue = 64 * WEFT_KIB });
		for (uint32_t i = 0; i < 2; i++) {
			sim_write(sim_connect(&sim, i + 1, 0), SIZE_MAX, SIZE_MAX);
			sim_run(&sim, 500 * WEFT_MS);
		}
		for (uint32_t i = 0; i < 2; i++)
			read[i] = sim_end(&sim, 0, i + 1)->read;
		sim_run(&sim, 2 * WEFT_SECOND);
		for (uint32_t i = 0; i < 2; i++)
			read[i] = sim_end(&sim, 0, i + 1)->read - read[i];
		assert_in_range(100 * read[1] / (read[0] + read[1]), 38, 62);
		assert_true(read[0] + read[1] > 45000000);
		assert_in_range(sim.dropped, 1, sim.dgrams / 25);
		sim_close(&sim);
	}
}

static bool drop_next_data(struct sim *sim, const struct sim_dgram *dgram)
{
	if ((dgram->bytes[1] & WEFT_DGRAM_TYPE_MASK) == WEFT_DGRAM_DATA)
		sim->tap = NULL;
	return sim->tap;
}

static void a_lost_last_datagram_costs_a_few_round_trips(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(&sim, 0, 1);
	sim.tap = drop_next_data;
	sim_write(end, 1, 1);
	assert_in_range(sim_deliver(&sim, end), 3 * LAN, 8 * LAN + WEFT_ACK_DELAY + 20 * WEFT_US);
	assert_int_equal(end->rel.tail_probes, 1);
	sim_close(&sim);
}

static void an_isolated_record_is_sent_at_once_and_a_backlog_is_coalesced(void **state)
{
	struct sim_end *end;
	struct sim sim;
	uint64_t dgrams;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = WEFT_MS });
	end = sim_connect(&sim, 0, 1);
	sim_run(&sim, 10 * WEFT_MS);
	dgrams = sim.dgrams;
	sim_write(end, 1, 1);
	assert_int_equal(sim.dgrams, dgrams + 1);
	sim_write(end, 200, 1);
	assert_int_equal(sim.dgrams, dgrams + 1);
	sim_run(&sim, SIM_HOLD);
	assert_int_equal(sim.dgrams, dgrams + 2);
	assert_int_equal(end->rel.sndbuf.sent, end->rel.sndbuf.written);
	sim_close(&sim);
}

/*
 * Writes @count records back to back, and then polls. Returns how many datagrams left before the
 * poll.
 */
static uint64_t count_sent_at_once(struct sim *sim, struct sim_end *end, size_t count)
{
	const uint64_t before = sim->dgrams;
	uint64_t at_once;

	for (size_t i = 0; i < count; i++)
		sim_write(end, 1, 1);
	at_once = sim->dgrams - before;
	weft_rel_ep_poll(end->rel.rel_ep, false);
	weft_rel_ep_flush(end->rel.rel_ep);
	assert_int_equal(end->rel.sndbuf.sent, end->rel.sndbuf.written);
	return at_once;
}

static void repeated_backlogs_delay_the_first_record_until_a_delay_is_wasted(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(&sim, 0, 1);
	sim_run(&sim, 10 * WEFT_MS);
	assert_int_equal(count_sent_at_once(&sim, end, 20), 1);
	assert_int_equal(count_sent_at_once(&sim, end, 20), 1);
	assert_int_equal(count_sent_at_once(&sim, end, 20), 0);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(count_sent_at_once(&sim, end, 20), 1);
	assert_int_equal(count_sent_at_once(&sim, end, 1), 0);
	assert_int_equal(count_sent_at_once(&sim, end, 1), 1);

	count_sent_at_once(&sim, end, 20);
	count_sent_at_once(&sim, end, 20);
	sim_write(end, 1, 1);
	assert_int_not_equal(end->rel.sndbuf.sent, end->rel.sndbuf.written);
	weft_rel_ep_poll(end->rel.rel_ep, true);
	weft_rel_ep_flush(end->rel.rel_ep);
	assert_int_equal(end->rel.sndbuf.sent, end->rel.sndbuf.written);
	sim_run(&sim, WEFT_MS);
	for (int i = 0; i < 5; i++)
		assert_int_not_equal(count_sent_at_once(&sim, end, 20), 0);
	sim_close(&sim);
}

static void short_datagrams_cannot_overflow_a_paused_reader(void **state)
{
	struct sim_end *end;
	struct sim sim;
	uint64_t dgrams;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(&sim, 0, 1);
	sim_write(end, WEFT_MIB, SIZE_MAX);
	sim_deliver(&sim, end);
	sim_set_paused(&sim.hosts[1], true);
	dgrams = sim.dgrams;
	for (int i = 0; i < 2000; i++) {
		sim_write(end, 1, 1);
		sim_run(&sim, 30 * WEFT_US);
	}
	assert_in_range(sim.dgrams - dgrams, 100, SIM_BUFFER / 512 + 20);
	sim_set_paused(&sim.hosts[1], false);
	sim_deliver(&sim, end);
	sim_close(&sim);
}

static void cwnd_does_not_jump_after_an_application_limited_period(void **state)
{
	struct weft_cubic cubic;
	uint64_t now = WEFT_SECOND;
	uint32_t before;

	weft_cubic_init(&cubic, 1000);
	weft_cubic_on_ack(&cubic, 990000, 1000, WEFT_MS, now);
	weft_cubic_on_loss(&cubic, 1000, false);
	assert_in_range(cubic.cwnd, 699999, 700000);
	weft_cubic_on_ack(&cubic, 1000, 1000, WEFT_MS, now);
	before = cubic.cwnd;
	now += 20 * WEFT_SECOND;
	weft_cubic_on_ack(&cubic, before, 1000, WEFT_MS, now);
	assert_in_range(cubic.cwnd, before, before + before / 100);
}

static void silent_peers_are_probed_less_while_the_device_is_congested(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN, .loss = 1000 });
	sim.hosts->congested = true;
	end = sim_start_connect(&sim, 0, 1);
	sim_run(&sim, 10 * WEFT_SECOND);
	assert_in_range(sim.dgrams, 5, 10);
	sim.conditions.loss = 0;
	assert_true(sim_deliver(&sim, end) < 2 * WEFT_SECOND);
	sim_close(&sim);
}

static void stream_for_a_while(struct sim *sim, struct sim_end *end, uint32_t size)
{
	for (int i = 0; i < 30; i++) {
		sim_write(end, 200 * WEFT_KIB, SIZE_MAX);
		assert_true(sim_deliver(sim, end) < 3 * WEFT_SECOND);
		sim_run(sim, 400 * WEFT_MS);
	}
	assert_int_equal(end->rel.pmtu.size, size);
}

static void the_pmtu_falls_at_a_black_hole_and_rises_again(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN, .mtu = 9000 });
	end = sim_connect(&sim, 0, 1);
	stream_for_a_while(&sim, end, 8972);
	sim.conditions.black_hole_mtu = 1500;
	stream_for_a_while(&sim, end, 1472);
	sim.conditions.black_hole_mtu = 1000;
	stream_for_a_while(&sim, end, 972);
	sim.conditions.black_hole_mtu = 0;
	stream_for_a_while(&sim, end, 8972);
	sim.conditions.mtu = 4000;
	stream_for_a_while(&sim, end, 3972);
	sim_close(&sim);
}

static void only_silence_for_the_whole_timeout_ends_a_connection(void **state)
{
	for (size_t len = 0; len <= 1; len++) {
		struct sim_end *end;
		struct sim sim;

		sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN, .loss = 200 });
		end = sim_connect(&sim, 0, 1);
		sim_run(&sim, 10 * SIM_TIMEOUT);
		sim.conditions.loss = 1000;
		sim_write(end, len, 1);
		sim_run(&sim, SIM_TIMEOUT - 2 * WEFT_SECOND);
		sim.conditions.loss = 0;
		assert_true(sim_deliver(&sim, end) < WEFT_SECOND / 2);
		sim_run(&sim, WEFT_SECOND);

		sim.conditions.loss = 1000;
		sim_write(end, len, 1);
		sim_run(&sim, SIM_TIMEOUT - WEFT_SECOND);
		assert_int_equal(end->error, 0);
		sim_run(&sim, WEFT_SECOND);
		assert_int_equal(end->error, -ETIMEDOUT);
		sim_close(&sim);
	}
}

/* Returns host 0's end of a connection that has carried data, and that neither host awaits. */
static struct sim_end *connect_and_idle(struct sim *sim)
{
	struct sim_end *end;

	sim_open(sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(sim, 0, 1);
	end->unawaited = sim_end(sim, 1, 0)->unawaited = true;
	sim_write(end, 100 * WEFT_KIB, SIZE_MAX);
	sim_deliver(sim, end);
	sim_run(sim, 100 * WEFT_MS);
	return end;
}

static void a_connection_that_nothing_awaits_has_no_probe_timer_or_buffer(void **state)
{
	struct sim sim;
	struct sim_end *end = connect_and_idle(&sim);
	const uint64_t dgrams = sim.dgrams;

	sim_run(&sim, WEFT_SECOND / 2);
	for (uint32_t i = 0; i < sim.count; i++) {
		assert_int_equal(weft_rel_ep_next_timer(&sim.hosts[i].rel_ep), WEFT_NEVER);
		assert_int_equal(sim.hosts[i].rel_ep.pool.bytes_in_use, 0);
	}
	sim_run(&sim, 10 * SIM_TIMEOUT);
	assert_int_equal(sim.dgrams, dgrams);

	/* The long silence does not count against a lost datagram. */
	sim.tap = drop_next_data;
	sim_write(end, 1, 1);
	sim_deliver(&sim, end);
	assert_int_equal(end->rel.tail_probes, 1);
	sim_close(&sim);
}

static void only_the_side_that_awaits_its_peer_probes(void **state)
{
	struct sim sim;
	struct sim_end *end = connect_and_idle(&sim);
	const uint64_t dgrams = sim.dgrams;

	sim_run(&sim, 10 * SIM_TIMEOUT);
	sim_await(end);
	sim_run(&sim, 10 * WEFT_SECOND + 200 * WEFT_MS);
	/* A probe and its answer every 0.4 s. */
	assert_int_equal(sim.dgrams - dgrams, 2 * 25);
	assert_int_equal(weft_rel_ep_next_timer(&sim.hosts[1].rel_ep), WEFT_NEVER);
	end->unawaited = true;
	sim_run(&sim, WEFT_SECOND);
	assert_int_equal(weft_rel_ep_next_timer(&sim.hosts[0].rel_ep), WEFT_NEVER);
	sim_close(&sim);
}

static void the_timeout_of_an_idle_connection_starts_when_its_peer_is_awaited(void **state)
{
	enum { BY_DATA, BY_WATCH, BY_BRIEF_WATCH, WAYS };

	for (int way = 0; way < WAYS; way++) {
		struct sim sim;
		struct sim_end *end = connect_and_idle(&sim);

		sim.conditions.loss = 1000;
		sim_run(&sim, 10 * SIM_TIMEOUT);
		if (way == BY_DATA)
			sim_write(end, 1, 1);
		else
			sim_await(end);
		end->unawaited = way != BY_WATCH;
		sim_run(&sim, SIM_TIMEOUT - WEFT_SECOND);
		assert_int_equal(end->error, 0);
		sim_run(&sim, 2 * WEFT_SECOND);
		assert_int_equal(end->error, -ETIMEDOUT);
		sim_close(&sim);
	}
}

static void a_job_that_is_suspended_as_a_whole_goes_on(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(&sim, 0, 1);
	sim_write(end, WEFT_MIB, SIZE_MAX);
	for (int step = 0; step < 4; step++) {
		sim_set_paused(&sim.hosts[step % 2], step < 2);
		sim_run(&sim, step == 1 ? 10 * SIM_TIMEOUT : WEFT_SECOND);
	}
	sim_deliver(&sim, end);
	sim_close(&sim);
}

static bool drop_all_data(struct sim *sim, const struct sim_dgram *dgram)
{
	return (dgram->bytes[1] & WEFT_DGRAM_TYPE_MASK) != WEFT_DGRAM_DATA;
}

static void a_path_that_drops_only_data_times_out(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = LAN });
	end = sim_connect(&sim, 0, 1);
	sim.tap = drop_all_data;
	sim_write(end, 1, 1);
	sim_run(&sim, SIM_TIMEOUT + WEFT_SECOND);
	assert_int_equal(end->error, -ETIMEDOUT);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ECONNRESET);
	/* The sender backed off while it waited for the timeout. */
	assert_in_range(sim.dgrams, 100, 10000);
	sim_close(&sim);
}

int test_rel_stream(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_byte_arrives_once_and_in_order_under_any_conditions),
		cmocka_unit_test(a_thousand_peers_send_to_one),
		cmocka_unit_test(a_lossless_path_is_filled_without_retransmissions),
		cmocka_unit_test(credit_keeps_a_paused_reader_from_overflowing),
		cmocka_unit_test(a_new_flow_gets_a_fair_share_of_a_bottleneck),
		cmocka_unit_test(a_lost_last_datagram_costs_a_few_round_trips),
		cmocka_unit_test(an_isolated_record_is_sent_at_once_and_a_backlog_is_coalesced),
		cmocka_unit_test(repeated_backlogs_delay_the_first_record_until_a_delay_is_wasted),
		cmocka_unit_test(short_datagrams_cannot_overflow_a_paused_reader),
		cmocka_unit_test(cwnd_does_not_jump_after_an_application_limited_period),
		cmocka_unit_test(silent_peers_are_probed_less_while_the_device_is_congested),
		cmocka_unit_test(the_pmtu_falls_at_a_black_hole_and_rises_again),
		cmocka_unit_test(only_silence_for_the_whole_timeout_ends_a_connection),
		cmocka_unit_test(a_connection_that_nothing_awaits_has_no_probe_timer_or_buffer),
		cmocka_unit_test(only_the_side_that_awaits_its_peer_probes),
		cmocka_unit_test(the_timeout_of_an_idle_connection_starts_when_its_peer_is_awaited),
		cmocka_unit_test(a_job_that_is_suspended_as_a_whole_goes_on),
		cmocka_unit_test(a_path_that_drops_only_data_times_out),
	};

	return RUN_GROUP(tests, NULL, NULL);
}
