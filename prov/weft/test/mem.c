/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of the parts of the memory layer that can be compared with a simpler model. */
#include <math.h>
#include <string.h>

#include "base/copy.h"
#include "base/heap.h"
#include "mem/minifloat.h"
#include "mem/mr/key_table.h"
#include "mem/pmem/dirty_ranges.h"
#include "unit.h"

static const struct {
	struct weft_minifloat format;
	uint16_t largest;
	double largest_value;
	double least_value;
} formats[] = {
	{ { 5, 10, false }, 0x7bff, 65504, 0x1p-24 },
	{ { 8, 7, false }, 0x7f7f, 0x1.fep127, 0x1p-133 },
	{ { 4, 3, true }, 0x7e, 448, 0x1p-9 },
	{ { 5, 2, false }, 0x7b, 57344, 0x1p-16 },
};

static void check_rounding(struct weft_minifloat format, uint16_t bits, double above)
{
	const uint16_t sign = (uint16_t)(1U << (format.exponent_bits + format.fraction_bits));
	const double value = weft_minifloat_value(format, bits);
	const double tie = (value + above) / 2;

	assert_true(value < above && weft_minifloat_value(format, bits | sign) == -value);
	assert_int_equal(weft_minifloat_bits(format, value), bits);
	assert_int_equal(weft_minifloat_bits(format, -value), bits | sign);
	assert_int_equal(weft_minifloat_bits(format, tie * (1 - 0x1p-50)), bits);
	assert_int_equal(weft_minifloat_bits(format, tie), bits + bits % 2);
	assert_int_equal(weft_minifloat_bits(format, tie * (1 + 0x1p-50)), bits + 1);
}

static void every_small_float_rounds_to_nearest_and_ties_to_even(void **state)
{
	for (size_t i = 0; i < WEFT_COUNT(formats); i++) {
		const struct weft_minifloat format = formats[i].format;
		const uint16_t largest = formats[i].largest;
		const double beyond = weft_minifloat_value(format, largest + 1);

		assert_true(weft_minifloat_value(format, 1) == formats[i].least_value);
		assert_true(weft_minifloat_value(format, largest) == formats[i].largest_value);
		assert_true(format.finite ? isnan(beyond) : isinf(beyond));
		for (uint16_t bits = 0; bits < largest; bits++)
			check_rounding(format, bits, weft_minifloat_value(format, bits + 1));
		check_rounding(format, largest,
			       2 * formats[i].largest_value -
				       weft_minifloat_value(format, largest - 1));
		assert_int_equal(weft_minifloat_bits(format, INFINITY), largest + 1);
		assert_int_equal(weft_minifloat_bits(format, 1e-300), 0);
		assert_true(isnan(weft_minifloat_value(format, weft_minifloat_bits(format, NAN))));
	}
}

static void keys_are_found_whatever_comes_and_goes(void **state)
{
	enum { KEYS = 300 };
	static struct weft_region regions[KEYS];
	bool present[KEYS] = { false };
	struct weft_key_table keys;
	uint64_t seed = 0;

	weft_key_table_init(&keys, false);
	for (int step = 0; step < 5000; step++) {
		const size_t i = pick_below(&seed, step < 1000 ? 8 : KEYS);

		assert_null(weft_key_table_find(&keys, UINT64_MAX));
		regions[i].key = i;
		if (present[i])
			weft_key_table_remove(&keys, &regions[i]);
		else
			assert_true(weft_key_table_add(&keys, &regions[i]));
		present[i] = !present[i];
		for (size_t key = 0; key < KEYS; key++)
			assert_ptr_equal(weft_key_table_find(&keys, key),
					 present[key] ? &regions[key] : NULL);
	}
	weft_key_table_fini(&keys);
}

static void a_heap_returns_its_minimum_after_any_removals(void **state)
{
	enum { NODES = 100 };
	struct weft_heap_node nodes[NODES] = { 0 };
	struct weft_heap heap = { 0 };
	uint64_t seed = 0;

	for (uint64_t step = 1; step < 20000; step++) {
		struct weft_heap_node *node = &nodes[pick_below(&seed, NODES)];
		const struct weft_heap_node *least = NULL;

		if (node->serial) {
			weft_heap_remove(&heap, node);
			node->serial = 0;
		} else {
			*node = (struct weft_heap_node){ pick_below(&seed, 30), step, 0 };
			assert_true(weft_heap_add(&heap, node));
		}
		for (size_t i = 0; i < NODES; i++) {
			if (nodes[i].serial && nodes[i].key <= 1 &&
			    (!least || weft_heap_before(&nodes[i], least)))
				least = &nodes[i];
		}
		assert_ptr_equal(weft_heap_min(&heap, 1), least);
	}
	weft_heap_fini(&heap);
}

static void an_exact_copy_is_right_at_every_length_and_alignment(void **state)
{
	_Alignas(WEFT_CACHE_LINE) uint8_t from[400], got[400], wanted[400];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(i % 255 + 1);
	for (size_t at = 0; at <= WEFT_CACHE_LINE; at++) {
		for (size_t len = 0; len < 300; len++) {
			memset(got, 0, sizeof(got));
			memset(wanted, 0, sizeof(wanted));
			memcpy(wanted + at, from + 3, len);
			weft_copy_exact(got + at, from + 3, len);
			assert_memory_equal(got, wanted, sizeof(got));
		}
	}
}

/* In the small case the ranges always fit without merging, so clean bytes must stay clean too. */
static void dirty_ranges_cover_all_that_was_written(void **state)
{
	uint64_t seed = 0;

	for (int round = 0; round < 100; round++) {
		const size_t size = round % 2 ? 2 * WEFT_DIRTY_RANGES_MAX : 1000;
		struct weft_dirty_ranges ranges = { 0 };
		bool model[1000] = { 0 };

		for (int step = 0; step < 200; step++) {
			const size_t start = seeded_random(&seed, size);
			const size_t end = weft_min(start + seeded_random(&seed, 8), size);
			const bool adds = seeded_random(&seed, 3);

			(adds ? weft_dirty_ranges_add : weft_dirty_ranges_remove)(
				&ranges, (struct weft_range){ start, end });
			memset(model + start, adds, end - start);
			assert_in_range(ranges.count, 0, WEFT_DIRTY_RANGES_MAX);
		}
		for (size_t i = 0; i < size; i++) {
			const struct weft_range place = { i, i + 1 };

			if (model[i] || round % 2)
				assert_int_equal(
					!weft_range_empty(weft_dirty_ranges_find(&ranges, place)),
					model[i]);
		}
	}
}

/* Blocks with DIF tuples need ciphertext stealing. This is vector 15 of IEEE 1619-2007. */
static void the_cipher_for_blocks_steals_ciphertext_as_published(void **state)
{
	uint8_t key[32], plain[17], wanted[17], got[17];
	struct weft_xts *xts;

	if (!WEFT_HAS_CRYPTO)
		skip();
	unhex(key, "fffefdfcfbfaf9f8f7f6f5f4f3f2f1f0bfbebdbcbbbab9b8b7b6b5b4b3b2b1b0");
	unhex(plain, "000102030405060708090a0b0c0d0e0f10");
	unhex(wanted, "6c1625db4671522d3d7599601de7ca09ed");
	xts = weft_xts_open(key, sizeof(key));
	assert_true(weft_xts_encrypt(xts, 0x123456789a, got, plain, sizeof(got)));
	assert_memory_equal(got, wanted, sizeof(got));
	assert_true(weft_xts_decrypt(xts, 0x123456789a, got, wanted, sizeof(got)));
	assert_memory_equal(got, plain, sizeof(got));
	weft_xts_close(xts);
}

int test_mem(void)
{
	const struct CMUnitTest mem[] = {
		cmocka_unit_test(every_small_float_rounds_to_nearest_and_ties_to_even),
		cmocka_unit_test(keys_are_found_whatever_comes_and_goes),
		cmocka_unit_test(a_heap_returns_its_minimum_after_any_removals),
		cmocka_unit_test(an_exact_copy_is_right_at_every_length_and_alignment),
		cmocka_unit_test(dirty_ranges_cover_all_that_was_written),
		cmocka_unit_test(the_cipher_for_blocks_steals_ciphertext_as_published),
	};

	return RUN_GROUP(mem, NULL, NULL);
}
