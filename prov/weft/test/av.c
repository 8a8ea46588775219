/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av/av.h"

#include "unit.h"

#define SLOTS 300
/* Keys for each address. The keys are 1024 apart, so that those of one address share a bucket. */
#define KEYS 2

static struct weft_addr address(uint64_t number)
{
	struct weft_addr addr = weft_addr_any(4);

	addr.ip[0] = 10;
	addr.ip[3] = (uint8_t)(number % 16);
	addr.port = (uint16_t)(1 + number / 16);
	return addr;
}

static fi_addr_t lowest(const uint64_t *slots, uint64_t number)
{
	for (fi_addr_t i = 0; i < SLOTS; i++) {
		if (slots[i] == number)
			return i;
	}
	return FI_ADDR_NOTAVAIL;
}

/* The model is an array of address numbers, in which 0 is a free slot. */
static void the_table_agrees_with_a_plain_array(void **state)
{
	const struct weft_host host = { .id = 1 };
	uint64_t slots[SLOTS] = { 0 }, seed = 0;
	struct weft_av av;

	weft_av_init(&av, &host, FI_ADDR_WEFT);
	for (int step = 0; step < 50000; step++) {
		const uint64_t number = 1 + pick_below(&seed, 200);
		const struct weft_addr addr = address(number / KEYS);
		const uint32_t key = number % KEYS * 1024;
		fi_addr_t index = pick_below(&seed, SLOTS);

		assert_int_equal(weft_av_find(&av, &addr, key), lowest(slots, number));
		if (pick_below(&seed, 10) < (step / 2000 % 2 ? 3U : 8U)) {
			assert_int_equal(weft_av_remove(&av, index), slots[index] != 0);
			slots[index] = 0;
		} else if (lowest(slots, 0) != FI_ADDR_NOTAVAIL) {
			assert_int_equal(weft_av_insert(&av, &addr, key, &index), 0);
			assert_int_equal(index, lowest(slots, 0));
			slots[index] = number;
		}
	}
	weft_av_fini(&av);
}

int test_av(void)
{
	const struct CMUnitTest av[] = { cmocka_unit_test(the_table_agrees_with_a_plain_array) };

	return RUN_GROUP(av, NULL, NULL);
}
