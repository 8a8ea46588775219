/* SPDX-License-Identifier: BSD-2-Clause */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/buf_cache.h"
#include "base/clock.h"
#include "base/copy.h"
#include "base/net/addr.h"
#include "base/os/fd.h"
#include "base/os/oversubscribed.h"
#include "base/os/unix.h"
#include "base/param.h"
#include "base/pool.h"
#include "unit.h"

static void sizes_parse_exactly_or_not_at_all(void **state)
{
	static const char *const bad[] = { "",
					   "k",
					   "-1",
					   "+1",
					   "1.5",
					   "1.000",
					   "1,5K",
					   "1.K",
					   "0x",
					   "0x1K",
					   "0x10000000000000000",
					   "1kbit",
					   "1iB",
					   "1s",
					   "1 2",
					   "18446744073709551616",
					   "17179869184G" };
	static const char *const good[] = { "512K",   "512KB",	 "512 kib",
					    "0.5MiB", "524288B", "0x80000" };
	size_t value;

	assert_true(weft_parse_size("010", &value));
	assert_int_equal(value, 10);
	assert_true(weft_parse_size(" 3m\r\n", &value));
	assert_int_equal(value, 3 * WEFT_MIB);
	assert_true(weft_parse_size("18446744073709551615", &value));
	assert_int_equal(value, SIZE_MAX);
	for (size_t i = 0; i < WEFT_COUNT(bad); i++)
		assert_false(weft_parse_size(bad[i], &value));
	for (size_t i = 0; i < WEFT_COUNT(good); i++) {
		assert_true(weft_parse_size(good[i], &value));
		assert_int_equal(value, 512 * WEFT_KIB);
	}
}

static void times_parse_in_the_unit_of_their_variable(void **state)
{
	static const char *const good[] = { "90000", "90000ms", "90 S", "1.5min", "89999001us" };
	size_t value;

	for (size_t i = 0; i < WEFT_COUNT(good); i++) {
		assert_true(weft_parse_time(good[i], 1000, &value));
		assert_int_equal(value, 90000);
	}
	assert_true(weft_parse_time("2K", 1, &value));
	assert_int_equal(value, 2048);
	assert_false(weft_parse_time("5m", 1000, &value));
	assert_false(weft_parse_time("1.5", 1000, &value));
}

static void an_address_survives_every_format(void **state)
{
	static const uint32_t formats[] = { FI_ADDR_WEFT, FI_SOCKADDR, FI_ADDR_STR };
	uint64_t seed = 0;

	for (size_t i = 0; i < 3000; i++) {
		struct weft_addr addr = weft_addr_any(pick_below(&seed, 2) ? 4 : 6), back;
		char bytes[WEFT_ADDR_MAX];
		size_t len;

		addr.port = (uint16_t)pick_below(&seed, 1 << 16);
		for (size_t b = 0; b < (addr.family == 4 ? 4 : sizeof(addr.ip)); b++)
			addr.ip[b] = (uint8_t)(pick_below(&seed, 2) * pick_below(&seed, 256));
		len = weft_addr_encode(&addr, formats[i % 3], bytes, sizeof(bytes));
		assert_int_equal(weft_addr_decode(&back, formats[i % 3], bytes, len), len);
		assert_memory_equal(&addr, &back, sizeof(addr));
	}
}

static void malformed_text_is_no_address(void **state)
{
	static const char *const bad[] = {
		"",
		"10.0.0.1:5",
		"://10.0.0.1:5",
		"fi_sockaddr_in://10.0.0.1:",
		"fi_sockaddr_in://10.0.0.1:5k",
		"fi_sockaddr_in://10.0.0.256:5",
		"fi_sockaddr_in://[::1]:5",
		"fi_sockaddr_in6://10.0.0.1:5",
		"fi_sockaddr_in6://[::1:5",
		"fi_sockaddr_in6://[::1]5",
	};
	struct weft_addr addr;

	for (size_t i = 0; i < WEFT_COUNT(bad); i++)
		assert_true(weft_addr_decode(&addr, FI_ADDR_STR, bad[i], SIZE_MAX) < 0);
}

static void copies_move_their_bytes_and_no_others(void **state)
{
	_Alignas(WEFT_CACHE_LINE) static uint8_t from[3000], to[3000], wanted[3000];
	uint64_t seed = 0;

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(1 + pick_below(&seed, 255));
	for (size_t i = 0; i < 5600; i++) {
		const size_t len = i / 2, source = pick_below(&seed, 64);
		const size_t target = i % 2 ? WEFT_CACHE_LINE : pick_below(&seed, 128);

		memset(to, 0, sizeof(to));
		memset(wanted, 0, sizeof(wanted));
		memcpy(wanted + target, from + source, len);
		if (i % 2)
			weft_copy_streaming(to + target, from + source, len);
		else
			weft_copy(to + target, from + source, len);
		assert_memory_equal(to, wanted, sizeof(to));
	}
}

static void a_pool_finds_each_object_by_its_index(void **state)
{
	enum { OBJECTS = 5000 };
	struct weft_pool pool;

	weft_pool_init(&pool, 96);
	for (uint32_t i = 0; i < OBJECTS; i++) {
		const void *object = weft_pool_get(&pool);

		assert_int_equal(weft_pool_index(&pool, object), i);
		assert_ptr_equal(weft_pool_find(&pool, i), object);
	}
	assert_null(weft_pool_find(&pool, OBJECTS));
	assert_null(weft_pool_find(&pool, UINT64_C(1) << 32));
	weft_pool_put(&pool, weft_pool_find(&pool, 77));
	assert_ptr_equal(weft_pool_get(&pool), weft_pool_find(&pool, 77));
	weft_pool_fini(&pool);
}

static void a_buffer_cache_keeps_the_largest_freed_and_serves_only_what_fits(void **state)
{
	struct weft_buf_cache spare = { 0 };
	void *small = weft_buf_cache_get(&spare, 2000), *large = weft_buf_cache_get(&spare, 3000);
	const uintptr_t kept = (uintptr_t)large;

	weft_buf_cache_put(&spare, &large);
	weft_buf_cache_put(&spare, &small);
	assert_null(small);
	weft_buf_cache_put(&spare, &small);
	large = weft_buf_cache_get(&spare, 3001);
	assert_int_not_equal((uintptr_t)large, kept);
	small = weft_buf_cache_get(&spare, 3000);
	assert_int_equal((uintptr_t)small, kept);
	assert_null(spare.cached);
	weft_buf_cache_put(&spare, &small);
	weft_buf_cache_put(&spare, &large);
	assert_true(spare.cached && spare.cached->size == 3001);
	weft_buf_cache_fini(&spare);
}

/* Other releases connect to these socket names, and a trailing zero would make a different name. */
static void an_abstract_name_is_a_zero_and_its_text(void **state)
{
	const struct weft_unix_name name = weft_unix_name("weft:%u", 7471);

	assert_int_equal(name.addr.sun_family, AF_UNIX);
	assert_int_equal(name.len, sizeof(sa_family_t) + sizeof("\0weft:7471") - 1);
	assert_memory_equal(name.addr.sun_path, "\0weft:7471", name.len - sizeof(sa_family_t));
}

static void a_pair_that_cannot_be_made_leaves_no_descriptor(void **state)
{
	int fds[2] = { 0, 1 };

	assert_int_equal(WEFT_FD_PAIR(fds, pipe2(fds, -1)), -EINVAL);
	assert_true(fds[0] == -1 && fds[1] == -1);
}

static void *keep_yielding(void *ended)
{
	while (!*(atomic_bool *)ended)
		sched_yield();
	return NULL;
}

/*
 * Yields (if @oversubscribed) or sleeps until weft_oversubscribed() returns that value. Returns
 * false if that takes more than a minute.
 */
static bool becomes(bool oversubscribed)
{
	const uint64_t end = weft_now() + 60 * WEFT_SECOND;

	do {
		if (oversubscribed)
			sched_yield();
		else
			weft_sleep_ns(10 * WEFT_MS);
	} while (weft_oversubscribed() != oversubscribed && weft_now() < end);
	return weft_oversubscribed() == oversubscribed;
}

static void oversubscription_is_detected_as_it_comes_and_goes(void **state)
{
	const size_t usual = weft_params.crowded_hz;
	atomic_bool ended = false;
	pthread_t neighbour;
	cpu_set_t all, one;
	bool noticed;

	/* Use a low threshold: other work on the machine may make context switches rare. */
	weft_params.crowded_hz = 10;
	assert_true(becomes(false));
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(pthread_create(&neighbour, NULL, keep_yielding, &ended), 0);
	noticed = becomes(true);
	ended = true;
	assert_int_equal(pthread_join(neighbour, NULL), 0);
	assert_int_equal(sched_setaffinity(0, sizeof(all), &all), 0);
	assert_true(noticed && becomes(false));
	weft_params.crowded_hz = usual;
}

int test_base(void)
{
	const struct CMUnitTest base[] = {
		cmocka_unit_test(sizes_parse_exactly_or_not_at_all),
		cmocka_unit_test(times_parse_in_the_unit_of_their_variable),
		cmocka_unit_test(an_address_survives_every_format),
		cmocka_unit_test(malformed_text_is_no_address),
		cmocka_unit_test(copies_move_their_bytes_and_no_others),
		cmocka_unit_test(a_pool_finds_each_object_by_its_index),
		cmocka_unit_test(a_buffer_cache_keeps_the_largest_freed_and_serves_only_what_fits),
		cmocka_unit_test(an_abstract_name_is_a_zero_and_its_text),
		cmocka_unit_test(a_pair_that_cannot_be_made_leaves_no_descriptor),
		cmocka_unit_test(oversubscription_is_detected_as_it_comes_and_goes),
	};

	return RUN_GROUP(base, NULL, NULL);
}
