/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of the path cache, with simulated ticks. */
#include "ipd/fabric/path_cache.h"

#include "ipd/test/unit.h"

static struct paths paths;
static struct calls_seen {
	size_t asked_all, asked_one, sent, failed, dropped;
} seen;

static const struct peer_addr here = { .control.port = 1, .queues = 1 };
static const struct peer_addr there = { .control.port = 2, .queues = 1 };

static void query(struct paths *unused, const struct ipaddr *ip, const struct peer_addr *peer_addr)
{
	++*(peer_addr ? &seen.asked_one : &seen.asked_all);
}

/* Checks that held packets are released in order: the first byte of each is its number. */
static void release(struct paths *unused, const struct packet *packet,
		    const struct peer_addr *peer_addr)
{
	if (peer_addr)
		assert_int_equal(packet->bytes[0], seen.sent++);
	else
		seen.failed++;
}

static void drop(struct paths *unused)
{
	seen.dropped++;
}

static int start(void **state)
{
	static const struct path_callbacks calls = { query, release, drop };

	seen = (struct calls_seen){ 0 };
	paths_init(&paths, &calls);
	return 0;
}

static int finish(void **state)
{
	paths_clear(&paths);
	return paths.resolved.count || paths.unresolved.count;
}

static const struct ipaddr *host(uint32_t number)
{
	static struct ipaddr ip = { { 0xfd } };

	put32(ip.bytes + IP_V4_OFFSET, number);
	return &ip;
}

/* Looks up host @number for a packet. Returns the peer's control port, or 0 if unresolved. */
static int send_to(uint32_t number, uint8_t first, size_t len)
{
	static uint8_t bytes[PACKET_MAX];
	const struct peer_addr *peer_addr;

	bytes[0] = first;
	peer_addr = paths_find(&paths, host(number),
			       &(struct packet){ .bytes = bytes, .len = len });
	return peer_addr ? peer_addr->control.port : 0;
}

static void tick(int count)
{
	while (count--)
		paths_tick(&paths);
}

static void a_few_packets_wait_in_order_for_one_query(void **state)
{
	for (uint8_t i = 0; i <= PATH_HELD_MAX; i++)
		assert_int_equal(send_to(1, i, 100), 0);
	for (int i = 0; i < 3; i++)
		send_to(2, 0, 60000);
	assert_int_equal(seen.asked_all, 2);
	assert_int_equal(seen.dropped, 2);
	assert_false(paths_learn(&paths, host(1), &here, false));
	assert_int_equal(seen.sent, PATH_HELD_MAX);
	assert_int_equal(send_to(1, 0, 100), 1);

	tick(PATH_QUERIES);
	assert_int_equal(seen.failed, 0);
	tick(1);
	assert_int_equal(seen.failed, 2);
	assert_int_equal(seen.asked_all, 1 + PATH_QUERIES);
}

static void a_path_in_use_is_confirmed_and_follows_a_silent_move(void **state)
{
	paths_learn(&paths, host(1), &here, true);
	for (int i = 0; i <= PATH_FRESH; i++, tick(1)) {
		assert_int_equal(seen.asked_one + seen.asked_all, 0);
		assert_int_equal(send_to(1, 0, 100), 1);
	}
	assert_true(seen.asked_one == 1 && seen.asked_all == 1);
	assert_int_equal(send_to(1, 0, 100), 1);
	assert_true(paths_learn(&paths, host(1), &there, false));
	assert_false(paths_forget(&paths, host(1), &here));
	assert_int_equal(send_to(1, 0, 100), 2);

	paths_mark_stale(&paths);
	assert_int_equal(send_to(1, 0, 100), 2);
	assert_int_equal(seen.asked_one, 2);
	tick(PATH_QUERIES + 1);
	assert_int_equal(send_to(1, 0, 100), 0);
}

static void an_idle_path_ages_out_in_silence(void **state)
{
	paths_learn(&paths, host(1), &here, true);
	paths_learn(&paths, host(2), &here, false);
	tick(PATH_IDLE);
	assert_int_equal(paths.resolved.count, 1);
	tick(1);
	assert_int_equal(paths.resolved.count + seen.asked_one + seen.asked_all, 0);
}

static void tables_are_bounded_and_a_scan_pushes_no_neighbour_out(void **state)
{
	for (uint32_t i = 0; i < 2 * PATHS_RESOLVED_MAX; i++) {
		paths_learn(&paths, host(i), &here, true);
		assert_int_equal(send_to(0, 0, 100), 1);
		send_to(UINT32_MAX - i, 0, 100);
	}
	assert_int_equal(paths.resolved.count, PATHS_RESOLVED_MAX);
	assert_int_equal(paths.unresolved.count, PATHS_UNRESOLVED_MAX);
	assert_int_equal(seen.dropped, 2 * PATHS_RESOLVED_MAX - PATHS_UNRESOLVED_MAX);
	assert_int_equal(send_to(PATHS_RESOLVED_MAX + 1, 0, 100), 1);
	assert_int_equal(send_to(PATHS_RESOLVED_MAX, 0, 100), 0);
}

int test_paths(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_few_packets_wait_in_order_for_one_query, start,
						finish),
		cmocka_unit_test_setup_teardown(
			a_path_in_use_is_confirmed_and_follows_a_silent_move, start, finish),
		cmocka_unit_test_setup_teardown(an_idle_path_ages_out_in_silence, start, finish),
		cmocka_unit_test_setup_teardown(
			tables_are_bounded_and_a_scan_pushes_no_neighbour_out, start, finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
