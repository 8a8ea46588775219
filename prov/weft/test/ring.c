/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/ring.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "unit.h"

static struct weft_ring ring;
static struct weft_ring_tx tx;
static struct weft_ring_rx rx;

static int fresh_ring(void **state)
{
	memset(&ring, 0, sizeof(ring));
	weft_ring_tx_init(&tx, &ring);
	weft_ring_rx_init(&rx, &ring);
	tx.write_prefetch = true;
	rx.dirty_consumed = true;
	return 0;
}

static size_t length_of(uint64_t number)
{
	const uint64_t bound = pick_below(&number, 3) ? WEFT_RING_LINE_MAX : WEFT_RING_RECORD_MAX;

	return pick_below(&number, bound + 1);
}

/* Writes the worst-case payload: each line starts with the mark that is valid on the next lap. */
static void compose(uint8_t *bytes, size_t len, uint32_t position, uint64_t number)
{
	memset(bytes, (uint8_t)number, len);
	for (size_t at = WEFT_RING_LINE_MAX; at < len; at += WEFT_CACHE_LINE) {
		const uint16_t mark = (uint16_t)(++position + WEFT_RING_LINES);

		memcpy(bytes + at, &mark, weft_min(sizeof(mark), len - at));
	}
}

static bool write_record(uint64_t number)
{
	const size_t len = length_of(number);

	if (!weft_ring_refresh(&tx) || !weft_ring_has_room(&tx, weft_ring_lines(len)))
		return false;
	compose(weft_ring_space(&tx), len, tx.head, number);
	if (len <= WEFT_RING_LINE_MAX && weft_ring_line_ready(&tx))
		weft_ring_commit_line(&tx, (uint16_t)number, len);
	else
		weft_ring_commit(&tx, (uint16_t)number, len, 0);
	if (number % 2)
		weft_ring_prefetch_write_for(&tx, len);
	return true;
}

static bool read_record(uint64_t number)
{
	uint8_t wanted[WEFT_RING_RECORD_MAX];
	struct weft_record record;

	if (!weft_ring_peek(&rx, &record))
		return false;
	assert_int_equal(record.kind, (uint16_t)number);
	assert_int_equal(record.len, length_of(number));
	compose(wanted, record.len, rx.tail, number);
	assert_memory_equal(record.bytes, wanted, record.len);
	weft_ring_consume(&rx, record.len);
	weft_ring_release(&rx);
	return true;
}

static void old_payload_is_never_taken_for_a_record(void **state)
{
	uint64_t seed = 0, written = 0, read = 0;

	/* Start where the 32-bit positions will wrap during the test. */
	tx.head = rx.tail = rx.released = 0U - 100 * WEFT_RING_LINES;
	ring.consumed = tx.head;
	ring.written = tx.head;
	for (size_t line = 0; line < WEFT_RING_LINES; line++)
		ring.lines[line].header = ~(tx.head + line);
	while (read < 100000) {
		for (uint64_t n = pick_below(&seed, 60); n && write_record(written); n--)
			written++;
		for (uint64_t n = pick_below(&seed, 80); n; n--) {
			assert_true(weft_ring_intact(&rx));
			assert_int_equal(read_record(read), read < written);
			read += read < written;
		}
	}
}

#define THREADED_RECORDS 100000

static void *write_all(void *unused)
{
	for (uint64_t number = 0; number < THREADED_RECORDS; number++) {
		while (!write_record(number))
			sched_yield();
	}
	return NULL;
}

static void records_pass_whole_between_threads(void **state)
{
	pthread_t writer;

	assert_int_equal(pthread_create(&writer, NULL, write_all, NULL), 0);
	for (uint64_t number = 0; number < THREADED_RECORDS; number++) {
		while (!read_record(number))
			sched_yield();
		assert_true(weft_ring_intact(&rx));
	}
	pthread_join(writer, NULL);
}

static void a_destroyed_record_or_a_false_counter_is_noticed(void **state)
{
	assert_true(write_record(0));
	ring.consumed = tx.head + 1;
	assert_false(weft_ring_refresh(&tx));
	assert_true(weft_ring_intact(&rx));
	assert_true(weft_ring_refresh(&tx));
	weft_ring_line(&ring, rx.tail)->header = 0;
	assert_false(weft_ring_intact(&rx));
}

int test_ring(void)
{
	const struct CMUnitTest rings[] = {
		cmocka_unit_test_setup(old_payload_is_never_taken_for_a_record, fresh_ring),
		cmocka_unit_test_setup(records_pass_whole_between_threads, fresh_ring),
		cmocka_unit_test_setup(a_destroyed_record_or_a_false_counter_is_noticed,
				       fresh_ring),
	};

	return RUN_GROUP(rings, NULL, NULL);
}
