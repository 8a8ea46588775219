/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests the tag matcher against a model: two plain lists that are searched from the front. */
#include "proto/core/match.h"

#include <stdlib.h>
#include <string.h>

#include "unit.h"

#define DEPTH_MAX 600
#define SOURCES 4

struct entry {
	struct weft_posted posted;
	struct weft_arrived arrived;
	const void *source;
	uint64_t tag;
	uint64_t ignore;
};

struct list {
	struct entry *entries[DEPTH_MAX];
	size_t count;
};

struct world {
	struct weft_match match;
	struct list receives;
	struct list messages;
	uint64_t seed;
	uint64_t tags;
	uint64_t masks; /* how many entries of masks[] are in use */
	bool grouped;
	size_t deep_hits;
};

static const uint64_t masks[] = { 0, 0, UINT64_C(3) << 60, 1, 6, 0x30, 0xff0, UINT64_MAX,
				  /* More wide masks than are hashed at once. */
				  0x7f, 0xfe, 0x1fc, 0x3f8, 0x7f0, 0xfe0, 0x1fc0, 0x3f80, 0x7f00,
				  UINT32_MAX };
static const char sources[SOURCES];
static const char groups[2];

static const void *group_of(const void *source)
{
	return &groups[((const char *)source - sources) % 2];
}

static bool is_group(const void *source)
{
	return source == &groups[0] || source == &groups[1];
}

static bool pair(const struct entry *receive, const struct entry *message)
{
	return (receive->tag | receive->ignore) == (message->tag | receive->ignore) &&
	       (!receive->source || receive->source == message->source ||
		receive->source == group_of(message->source));
}

static struct entry *take_at(struct list *list, size_t i)
{
	struct entry *entry = list->entries[i];

	memmove(&list->entries[i], &list->entries[i + 1],
		(--list->count - i) * sizeof(struct entry *));
	return entry;
}

static struct entry *draw(struct world *world, bool receive)
{
	struct entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		abort();
	entry->tag = pick_below(&world->seed, world->tags) | pick_below(&world->seed, 2) << 60;
	if (!receive || pick_below(&world->seed, 2))
		entry->source = &sources[pick_below(&world->seed, SOURCES)];
	if (receive && world->grouped && !pick_below(&world->seed, 3)) {
		entry->source = &groups[pick_below(&world->seed, 2)];
		world->match.group_of = group_of;
	}
	if (receive && !pick_below(&world->seed, 4))
		entry->ignore = masks[pick_below(&world->seed, world->masks)];
	return entry;
}

static void post(struct world *world, bool only_peek)
{
	struct entry *receive = draw(world, true);
	struct list *messages = &world->messages;
	struct weft_arrived *found = (is_group(receive->source) ? weft_match_find_in_group :
								  weft_match_find_arrived)(
		&world->match, receive->source, receive->tag, receive->ignore);
	size_t i = 0;

	while (i < messages->count && !pair(receive, messages->entries[i]))
		i++;
	assert_ptr_equal(found, i < messages->count ? &messages->entries[i]->arrived : NULL);
	world->deep_hits += found && i > 10;
	if (found && !only_peek) {
		weft_match_remove_arrived(&world->match, found);
		free(take_at(messages, i));
	}
	if (found || only_peek || world->receives.count == DEPTH_MAX) {
		free(receive);
		return;
	}
	receive->posted = (struct weft_posted){ .tag = receive->tag,
						.ignore = receive->ignore,
						.source = receive->source };
	weft_match_add_posted(&world->match, &receive->posted);
	world->receives.entries[world->receives.count++] = receive;
}

static void cancel(struct world *world, size_t i)
{
	struct entry *receive = take_at(&world->receives, i);

	weft_match_remove_posted(&world->match, &receive->posted);
	free(receive);
}

static void arrive(struct world *world)
{
	struct entry *message = draw(world, false);
	const struct list *receives = &world->receives;
	const struct weft_posted *found = weft_match_first_posted(&world->match, message->source,
								  message->tag);
	size_t i = 0;

	while (i < receives->count && !pair(receives->entries[i], message))
		i++;
	assert_ptr_equal(found, i < receives->count ? &receives->entries[i]->posted : NULL);
	world->deep_hits += found && i > 10;
	if (found)
		cancel(world, i);
	if (found || world->messages.count == DEPTH_MAX) {
		free(message);
		return;
	}
	message->arrived = (struct weft_arrived){ .tag = message->tag, .source = message->source };
	weft_match_add_arrived(&world->match, &message->arrived);
	world->messages.entries[world->messages.count++] = message;
}

static void empty(struct world *world)
{
	while (world->receives.count)
		cancel(world, pick_below(&world->seed, world->receives.count));
	while (world->messages.count) {
		struct entry *message = take_at(&world->messages,
						pick_below(&world->seed, world->messages.count));

		weft_match_remove_arrived(&world->match, &message->arrived);
		free(message);
	}
}

/* Each phase favours receives or messages, so that both queues grow deep and drain again. */
static void matching_agrees_with_a_plain_list(void **state)
{
	static struct world world;

	weft_match_init(&world.match);
	for (int phase = 0; phase < 600; phase++) {
		const uint64_t lean = 1 + pick_below(&world.seed, 9);

		world.grouped = phase >= 400;
		world.tags = UINT64_C(1) << pick_below(&world.seed, 11);
		world.masks = 1 + pick_below(&world.seed, WEFT_COUNT(masks));
		for (uint64_t steps = pick_below(&world.seed, 1500); steps; steps--) {
			if (!pick_below(&world.seed, 30) && world.receives.count)
				cancel(&world, pick_below(&world.seed, world.receives.count));
			else if (pick_below(&world.seed, 10) < lean)
				post(&world, !pick_below(&world.seed, 10));
			else
				arrive(&world);
		}
		if (!pick_below(&world.seed, 3))
			empty(&world);
	}
	empty(&world);
	assert_true(world.deep_hits > 10000);
	assert_int_equal(world.match.keyed.count + world.match.keyed_any + world.match.wide.count,
			 0);
	weft_match_fini(&world.match);
}

static void receives_with_mpis_protocol_mask_are_hashed(void **state)
{
	static struct weft_posted posted[1000];
	struct weft_match match;

	weft_match_init(&match);
	for (size_t i = 0; i < WEFT_COUNT(posted); i++) {
		posted[i] = (struct weft_posted){ .tag = i, .ignore = UINT64_C(0xf) << 52 };
		weft_match_add_posted(&match, &posted[i]);
	}
	assert_ptr_equal(weft_match_find_posted(&match, sources, 900 | UINT64_C(1) << 53),
			 &posted[900]);
	assert_int_equal(match.keyed.count, WEFT_COUNT(posted));
	weft_match_fini(&match);
}

#define ANY_TAG UINT64_C(0xffffffff)
#define ANY_RANK (UINT64_C(0xffff) << 48)

/* Returns the most nodes in one bucket. */
static size_t longest_chain(const struct weft_hash *table)
{
	size_t longest = 0;

	for (size_t i = 0; i <= table->mask; i++) {
		size_t len = 0;

		weft_hash_each(node, table, i)
			longest = weft_max(longest, ++len);
	}
	return longest;
}

static void receives_with_wide_masks_are_hashed(void **state)
{
	static struct weft_posted posted[10000];
	struct weft_match match;

	weft_match_init(&match);
	for (size_t i = 0; i < WEFT_COUNT(posted); i++) {
		posted[i] = (struct weft_posted){ .tag = (uint64_t)i << 32,
						  .ignore = i % 2 ? ANY_TAG : ANY_TAG | ANY_RANK,
						  .source = i % 3 ? sources : NULL };
		weft_match_add_posted(&match, &posted[i]);
	}
	for (size_t i = WEFT_COUNT(posted); i-- > 10;)
		assert_ptr_equal(weft_match_find_posted(&match, sources, (uint64_t)i << 32 | i),
				 &posted[i]);
	assert_int_equal(match.wide.count, WEFT_COUNT(posted));
	assert_in_range(longest_chain(&match.wide), 1, 12);
	weft_match_fini(&match);
}

static void messages_are_hashed_for_the_wide_mask_that_searches_use(void **state)
{
	static struct weft_arrived arrived[10000];
	const uint64_t ignores[] = { ANY_TAG, ANY_TAG >> 1 | ANY_RANK };
	struct weft_match match;

	weft_match_init(&match);
	for (size_t i = 0; i < WEFT_COUNT(arrived); i++) {
		arrived[i] = (struct weft_arrived){ .tag = (uint64_t)i << 32 | i,
						    .source = sources };
		weft_match_add_arrived(&match, &arrived[i]);
	}
	for (size_t round = 0; round < 2 * WEFT_COUNT(ignores); round++) {
		const uint64_t ignore = ignores[round % WEFT_COUNT(ignores)];

		for (size_t i = WEFT_COUNT(arrived) - 10; i < WEFT_COUNT(arrived); i++)
			assert_ptr_equal(weft_match_find_arrived(&match, round < 2 ? NULL : sources,
								 (uint64_t)i << 32, ignore),
					 &arrived[i]);
		assert_int_equal(match.pattern.ignore & ignore, ignore);
		assert_in_range(longest_chain(&match.arrived_by[WEFT_BY_PATTERN]), 1, 12);
	}
	weft_match_fini(&match);
}

int test_match(void)
{
	const struct CMUnitTest match[] = {
		cmocka_unit_test(matching_agrees_with_a_plain_list),
		cmocka_unit_test(receives_with_mpis_protocol_mask_are_hashed),
		cmocka_unit_test(receives_with_wide_masks_are_hashed),
		cmocka_unit_test(messages_are_hashed_for_the_wide_mask_that_searches_use),
	};

	return RUN_GROUP(match, NULL, NULL);
}
