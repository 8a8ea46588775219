/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/match.h"

#include <string.h>

/* Walking this many list entries is faster than using an index. */
#define SHALLOW 4
/* Indexing a message costs about as much as walking past it this many times. */
#define INDEXING_STEPS 4

#define POSTED(node, member) weft_container(node, struct weft_posted, member)
#define ARRIVED(node) weft_container(node, struct weft_arrived, order)

static struct weft_arrived *indexed_arrival(const struct weft_list *node,
					    enum weft_arrived_index by)
{
	return weft_container(node - by, struct weft_arrived, index);
}

/*
 * Returns the hash of a source and tag. Consecutive tags get adjacent buckets, to save cache
 * misses.
 */
static uint64_t key(const struct weft_match *match, const void *source, uint64_t tag)
{
	tag &= ~match->unhashed_bits;
	return weft_mix((tag >> 3) + (uintptr_t)source * 0x9e3779b97f4a7c15ULL) + (tag & 7);
}

static uint64_t wide_key(const void *source, uint64_t tag, uint64_t ignore)
{
	return weft_mix(weft_mix(tag & ~ignore) + ignore + (uintptr_t)source);
}

static uint64_t arrived_key(const struct weft_match *match, const struct weft_arrived *arrived,
			    enum weft_arrived_index by)
{
	if (by == WEFT_BY_TAG)
		return key(match, NULL, arrived->tag);
	return wide_key(match->pattern.has_source ? arrived->source : NULL, arrived->tag,
			match->pattern.ignore);
}

static uint64_t hash_wide(const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_posted *posted = POSTED(node, index);

	return wide_key(posted->source, posted->tag, posted->ignore);
}

static uint64_t hash_posted(const struct weft_hash *table, const struct weft_list *node)
{
	const struct weft_posted *posted = POSTED(node, index);

	return key(weft_container(table, struct weft_match, keyed), posted->source, posted->tag);
}

static uint64_t hash_arrived(const struct weft_hash *table, const struct weft_list *node,
			     enum weft_arrived_index by)
{
	return arrived_key(weft_container(table - by, struct weft_match, arrived_by),
			   indexed_arrival(node, by), by);
}

static uint64_t hash_by_tag(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_arrived(table, node, WEFT_BY_TAG);
}

static uint64_t hash_by_pattern(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_arrived(table, node, WEFT_BY_PATTERN);
}

void weft_match_init(struct weft_match *match)
{
	*match = (struct weft_match){ 0 };
	weft_list_init(&match->posted);
	weft_list_init(&match->arrived);
	weft_list_init(&match->masked);
	weft_hash_init(&match->keyed, hash_posted);
	weft_hash_init(&match->wide, hash_wide);
	weft_hash_init(&match->arrived_by[WEFT_BY_TAG], hash_by_tag);
	weft_hash_init(&match->arrived_by[WEFT_BY_PATTERN], hash_by_pattern);
}

void weft_match_fini(struct weft_match *match)
{
	weft_hash_clear(&match->keyed);
	weft_hash_clear(&match->wide);
	for (enum weft_arrived_index by = 0; by < WEFT_ARRIVED_INDEXES; by++)
		weft_hash_clear(&match->arrived_by[by]);
}

static bool has_key(const struct weft_match *match, uint64_t ignore)
{
	return !(ignore & ~match->unhashed_bits);
}

static bool nothing_indexed(const struct weft_match *match)
{
	return !match->keyed.count && !match->wide.count && weft_list_empty(&match->masked) &&
	       !match->arrived_by[WEFT_BY_TAG].count && !match->arrived_by[WEFT_BY_PATTERN].count;
}

static void drop_arrived_index(struct weft_match *match, enum weft_arrived_index by)
{
	weft_list_each(node, &match->arrived)
		ARRIVED(node)->index[by].next = NULL;
	weft_hash_clear(&match->arrived_by[by]);
}

void weft_match_drop_indexes(struct weft_match *match)
{
	weft_list_each(node, &match->posted)
		POSTED(node, order)->serial = 0;
	for (enum weft_arrived_index by = 0; by < WEFT_ARRIVED_INDEXES; by++)
		drop_arrived_index(match, by);
	memset(match->wide_masks, 0, sizeof(match->wide_masks));
	weft_list_init(&match->masked);
	match->keyed_any = 0;
	match->index_on_post = 0;
	weft_match_fini(match);
}

static bool could_have_key(const struct weft_match *match, uint64_t ignore)
{
	return !has_key(match, ignore) &&
	       __builtin_popcountll(match->unhashed_bits | ignore) <= WEFT_MATCH_UNHASHED_BITS;
}

/*
 * Leaves the bits @ignore out of the hash keys, which invalidates the indexes. unhashed_bits only
 * grows while anything is indexed, so the indexes are rebuilt a few times at most.
 */
static void unhash_bits(struct weft_match *match, uint64_t ignore)
{
	if (!nothing_indexed(match))
		weft_match_drop_indexes(match);
	match->unhashed_bits |= ignore;
}

/* Returns the entry of wide_masks that has @ignore, or else a free one, or else NULL. */
static struct weft_wide_mask *wide_mask_for(struct weft_match *match, uint64_t ignore)
{
	struct weft_wide_mask *unused = NULL;

	for (size_t i = WEFT_MATCH_WIDE_MASKS; i--;) {
		if (!match->wide_masks[i].count)
			unused = &match->wide_masks[i];
		else if (match->wide_masks[i].ignore == ignore)
			return &match->wide_masks[i];
	}
	return unused;
}

static WEFT_NOINLINE void index_wide(struct weft_match *match, struct weft_posted *posted)
{
	struct weft_wide_mask *mask = wide_mask_for(match, posted->ignore);

	if (!mask) {
		posted->serial |= 1;
		weft_list_append(&match->masked, &posted->index);
		return;
	}
	mask->ignore = posted->ignore;
	mask->count++;
	mask->any_count += !posted->source;
	weft_hash_add(&match->wide, &posted->index, hash_wide(&match->wide, &posted->index));
}

static void index_one(struct weft_match *match, struct weft_posted *posted)
{
	posted->serial = match->serial += 2;
	if (has_key(match, posted->ignore)) {
		weft_hash_add(&match->keyed, &posted->index,
			      key(match, posted->source, posted->tag));
		match->keyed_any += !posted->source;
	} else {
		index_wide(match, posted);
	}
}

/* Indexes all unindexed receives. Receives are indexed in order, so these form the list's tail. */
static WEFT_NOINLINE void index_posted(struct weft_match *match)
{
	struct weft_list *head = &match->posted;
	struct weft_list *node = head;
	uint64_t ignore = 0;

	if (nothing_indexed(match))
		match->unhashed_bits = 0;
	for (; node->prev != head && !POSTED(node->prev, order)->serial; node = node->prev) {
		const uint64_t more = ignore | POSTED(node->prev, order)->ignore;

		if (weft_unlikely(more != ignore) && could_have_key(match, more))
			ignore = more;
	}
	if (ignore) {
		unhash_bits(match, ignore);
		node = head->next;
	}
	for (; node != head; node = node->next)
		index_one(match, POSTED(node, order));
}

/* While index_on_post is not 0, all receives but the newest are already indexed. */
void weft_match_index_newest(struct weft_match *match)
{
	struct weft_posted *posted = POSTED(match->posted.prev, order);

	match->index_on_post--;
	if (weft_likely(!could_have_key(match, posted->ignore)))
		index_one(match, posted);
	else
		index_posted(match);
}

/*
 * Returns the oldest matching receive in the bucket for @hash, if it is older than @best; otherwise
 * returns @best.
 */
static struct weft_posted *older_in(const struct weft_hash *table, uint64_t hash,
				    const void *source, uint64_t tag, struct weft_posted *best)
{
	weft_hash_each(node, table, hash) {
		struct weft_posted *posted = POSTED(node, index);

		/* If this receive matches, the caller next reads the fields that follow it. */
		__builtin_prefetch(posted + 1);
		if (best && posted->serial >= best->serial)
			break;
		if (weft_posted_fits(posted, source, tag))
			return posted;
	}
	return best;
}

/* The same, among all receives with wide masks. */
static WEFT_NOINLINE struct weft_posted *older_wide(const struct weft_match *match,
						    const void *source, uint64_t tag,
						    struct weft_posted *best)
{
	for (size_t i = 0; i < WEFT_MATCH_WIDE_MASKS; i++) {
		const struct weft_wide_mask *mask = &match->wide_masks[i];

		if (mask->count != mask->any_count)
			best = older_in(&match->wide, wide_key(source, tag, mask->ignore), source,
					tag, best);
		if (mask->any_count)
			best = older_in(&match->wide, wide_key(NULL, tag, mask->ignore), source,
					tag, best);
	}
	return best;
}

static struct weft_posted *look_up_posted(struct weft_match *match, const void *source,
					  uint64_t tag)
{
	struct weft_posted *best = NULL;

	if (!match->index_on_post)
		index_posted(match);
	/* Deep searches come in bursts, so index on post for as many posts as there are buckets. */
	match->index_on_post = weft_max(match->keyed.mask, match->wide.mask) + 1;
	if (match->keyed.count != match->keyed_any)
		best = older_in(&match->keyed, key(match, source, tag), source, tag, best);
	if (match->keyed_any)
		best = older_in(&match->keyed, key(match, NULL, tag), source, tag, best);
	if (match->wide.count)
		best = older_wide(match, source, tag, best);
	weft_list_each(node, &match->masked) {
		struct weft_posted *posted = POSTED(node, index);

		if (best && posted->serial > best->serial)
			break;
		if (weft_posted_fits(posted, source, tag))
			return posted;
	}
	return best;
}

static WEFT_NOINLINE struct weft_posted *look_up_with_group(struct weft_match *match,
							    const void *source, uint64_t tag)
{
	struct weft_posted *own = look_up_posted(match, source, tag);
	struct weft_posted *shared = look_up_posted(match, match->group_of(source), tag);

	return own && (!shared || own->serial < shared->serial) ? own : shared;
}

struct weft_posted *weft_match_find_posted(struct weft_match *match, const void *source,
					   uint64_t tag)
{
	unsigned int depth = 0;

	if (weft_unlikely(match->group_of))
		return look_up_with_group(match, source, tag);
	if (match->index_on_post && match->keyed.count + match->wide.count > SHALLOW)
		return look_up_posted(match, source, tag);
	weft_list_each(node, &match->posted) {
		if (weft_posted_fits(POSTED(node, order), source, tag))
			return POSTED(node, order);
		if (++depth == SHALLOW)
			return look_up_posted(match, source, tag);
	}
	return NULL;
}

void weft_match_prefetch(const struct weft_match *match, const void *source, uint64_t sooner,
			 uint64_t later)
{
	const void *key_source = 2 * match->keyed_any > match->keyed.count ? NULL : source;
	const struct weft_list *node = *weft_hash_bucket(&match->keyed,
							 key(match, key_source, sooner));

	__builtin_prefetch(weft_hash_bucket(&match->keyed, key(match, key_source, later)));
	if (node) {
		__builtin_prefetch(node);
		__builtin_prefetch(POSTED(node, index) + 1);
	}
}

void weft_match_unindex_posted(struct weft_match *match, const struct weft_posted *posted)
{
	if (has_key(match, posted->ignore)) {
		weft_hash_remove(&match->keyed, &posted->index,
				 key(match, posted->source, posted->tag));
		match->keyed_any -= !posted->source;
	} else if (posted->serial & 1) {
		weft_list_remove(&posted->index);
	} else {
		struct weft_wide_mask *mask = wide_mask_for(match, posted->ignore);

		assert(mask);
		weft_hash_remove(&match->wide, &posted->index,
				 hash_wide(&match->wide, &posted->index));
		mask->count--;
		mask->any_count -= !posted->source;
	}
}

/* Brings the index @by up to date, and returns the oldest entry in @wanted's bucket, or NULL. */
static const struct weft_list *first_arrival(struct weft_match *match, enum weft_arrived_index by,
					     const struct weft_posted *wanted)
{
	struct weft_hash *table = &match->arrived_by[by];
	struct weft_list *head = &match->arrived;
	struct weft_list *node = head;

	while (node->prev != head && !ARRIVED(node->prev)->index[by].next)
		node = node->prev;
	for (; node != head; node = node->next)
		weft_hash_add(table, &ARRIVED(node)->index[by],
			      arrived_key(match, ARRIVED(node), by));
	return *weft_hash_bucket(
		table,
		arrived_key(match,
			    &(struct weft_arrived){ .tag = wanted->tag, .source = wanted->source },
			    by));
}

static bool has_pattern(const struct weft_match *match, struct weft_match_pattern pattern)
{
	return match->pattern.ignore == pattern.ignore &&
	       match->pattern.has_source == pattern.has_source;
}

/*
 * Returns whether the index WEFT_BY_PATTERN serves a search. That index takes the search's @best
 * pattern only once the searches without it have cost as much as indexing again does.
 */
static bool use_pattern(struct weft_match *match, struct weft_match_pattern best, uint64_t ignore)
{
	const size_t indexed = match->arrived_by[WEFT_BY_PATTERN].count;

	if (!has_pattern(match, best) && match->wasted_steps >= INDEXING_STEPS * indexed) {
		if (indexed)
			drop_arrived_index(match, WEFT_BY_PATTERN);
		match->pattern = best;
		match->wasted_steps = 0;
	}
	return (best.has_source || !match->pattern.has_source) &&
	       !(ignore & ~match->pattern.ignore);
}

/* With @in_group, @wanted names the group of the sources that fit. */
static bool fits(const struct weft_match *match, const struct weft_arrived *arrived,
		 const struct weft_posted *wanted, bool in_group)
{
	return weft_posted_fits(wanted,
				in_group ? match->group_of(arrived->source) : arrived->source,
				arrived->tag);
}

static struct weft_arrived *walk_arrived(struct weft_match *match, const struct weft_posted *wanted,
					 bool in_group)
{
	weft_list_each(node, &match->arrived) {
		if (fits(match, ARRIVED(node), wanted, in_group))
			return ARRIVED(node);
		match->wasted_steps++;
	}
	return NULL;
}

/*
 * Returns the oldest message that matches @wanted, or NULL. The bucket of each index that serves
 * the search holds every candidate, in order. Walking both in step costs at most twice the shorter
 * walk.
 */
static struct weft_arrived *look_up_arrived(struct weft_match *match,
					    const struct weft_posted *wanted, bool in_group)
{
	const bool by_tag = has_key(match, wanted->ignore);
	/* Beside the index by tag, one by source alone serves receives with any mask. */
	const struct weft_match_pattern best = { by_tag ? UINT64_MAX : wanted->ignore,
						 wanted->source && !in_group };
	const bool serves[WEFT_ARRIVED_INDEXES] = {
		[WEFT_BY_TAG] = by_tag,
		[WEFT_BY_PATTERN] = (!by_tag || best.has_source) &&
				    use_pattern(match, best, wanted->ignore),
	};
	const bool wastes = (!by_tag || best.has_source) && !has_pattern(match, best);
	const struct weft_list *firsts[WEFT_ARRIVED_INDEXES] = { NULL };
	const struct weft_list *nodes[WEFT_ARRIVED_INDEXES];

	if (!serves[WEFT_BY_TAG] && !serves[WEFT_BY_PATTERN])
		return walk_arrived(match, wanted, in_group);
	for (enum weft_arrived_index by = 0; by < WEFT_ARRIVED_INDEXES; by++) {
		if (serves[by] && !(firsts[by] = first_arrival(match, by, wanted)))
			return NULL;
	}
	memcpy(nodes, firsts, sizeof(nodes));
	for (enum weft_arrived_index by = 0;; by = (by + 1) % WEFT_ARRIVED_INDEXES) {
		if (!nodes[by])
			continue;
		if (fits(match, indexed_arrival(nodes[by], by), wanted, in_group))
			return indexed_arrival(nodes[by], by);
		match->wasted_steps += wastes;
		nodes[by] = nodes[by]->next;
		if (nodes[by] == firsts[by])
			return NULL;
	}
}

struct weft_arrived *weft_match_find_arrived(struct weft_match *match, const void *source,
					     uint64_t tag, uint64_t ignore)
{
	const struct weft_posted wanted = { .tag = tag, .ignore = ignore, .source = source };
	size_t depth = 0;

	weft_list_each(node, &match->arrived) {
		if (fits(match, ARRIVED(node), &wanted, false))
			return ARRIVED(node);
		if (++depth != SHALLOW)
			continue;
		if (nothing_indexed(match))
			match->unhashed_bits = 0;
		if (could_have_key(match, ignore))
			unhash_bits(match, ignore);
		return look_up_arrived(match, &wanted, false);
	}
	return NULL;
}

struct weft_arrived *weft_match_find_in_group(struct weft_match *match, const void *group,
					      uint64_t tag, uint64_t ignore)
{
	const struct weft_posted wanted = { .tag = tag, .ignore = ignore, .source = group };

	return look_up_arrived(match, &wanted, true);
}

void weft_match_remove_arrived(struct weft_match *match, const struct weft_arrived *arrived)
{
	for (enum weft_arrived_index by = 0; by < WEFT_ARRIVED_INDEXES; by++) {
		if (arrived->index[by].next)
			weft_hash_remove(&match->arrived_by[by], &arrived->index[by],
					 arrived_key(match, arrived, by));
	}
	weft_list_remove(&arrived->order);
}
