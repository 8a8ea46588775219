/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/match.h"

#include <string.h>

/* Walking this many list entries is faster than using an index. */
#define SHALLOW 4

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

static uint64_t arrived_key(const struct weft_match *match, const struct weft_arrived *arrived,
			    enum weft_arrived_index by)
{
	return by == WEFT_BY_SOURCE ? key(match, arrived->source, 0) :
				      key(match, NULL, arrived->tag);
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

static uint64_t hash_by_source(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_arrived(table, node, WEFT_BY_SOURCE);
}

void weft_match_init(struct weft_match *match)
{
	*match = (struct weft_match){ 0 };
	weft_list_init(&match->posted);
	weft_list_init(&match->arrived);
	weft_list_init(&match->masked);
	weft_hash_init(&match->keyed, hash_posted);
	weft_hash_init(&match->arrived_by[WEFT_BY_TAG], hash_by_tag);
	weft_hash_init(&match->arrived_by[WEFT_BY_SOURCE], hash_by_source);
}

void weft_match_fini(struct weft_match *match)
{
	weft_hash_clear(&match->keyed);
	weft_hash_clear(&match->arrived_by[WEFT_BY_TAG]);
	weft_hash_clear(&match->arrived_by[WEFT_BY_SOURCE]);
}

static bool has_key(const struct weft_match *match, uint64_t ignore)
{
	return !(ignore & ~match->unhashed_bits);
}

static bool nothing_indexed(const struct weft_match *match)
{
	return !match->keyed.count && weft_list_empty(&match->masked) &&
	       !match->arrived_by[WEFT_BY_TAG].count && !match->arrived_by[WEFT_BY_SOURCE].count;
}

void weft_match_drop_indexes(struct weft_match *match)
{
	weft_list_each(node, &match->posted)
		POSTED(node, order)->serial = 0;
	weft_list_each(node, &match->arrived) {
		ARRIVED(node)->index[WEFT_BY_TAG].next = NULL;
		ARRIVED(node)->index[WEFT_BY_SOURCE].next = NULL;
	}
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

static void index_one(struct weft_match *match, struct weft_posted *posted)
{
	posted->serial = ++match->serial;
	if (has_key(match, posted->ignore)) {
		weft_hash_add(&match->keyed, &posted->index,
			      key(match, posted->source, posted->tag));
		match->keyed_any += !posted->source;
	} else {
		weft_list_append(&match->masked, &posted->index);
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
 * Returns the oldest matching receive in the bucket for @key_source and @tag, if it is older than
 * @best; otherwise returns @best.
 */
static struct weft_posted *older_keyed(const struct weft_match *match, const void *key_source,
				       const void *source, uint64_t tag, struct weft_posted *best)
{
	weft_hash_each(node, &match->keyed, key(match, key_source, tag)) {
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

static struct weft_posted *look_up_posted(struct weft_match *match, const void *source,
					  uint64_t tag)
{
	struct weft_posted *best = NULL;

	if (!match->index_on_post)
		index_posted(match);
	/* Deep searches come in bursts, so index on post for as many posts as there are buckets. */
	match->index_on_post = match->keyed.mask + 1;
	if (match->keyed.count != match->keyed_any)
		best = older_keyed(match, source, source, tag, best);
	if (match->keyed_any)
		best = older_keyed(match, NULL, source, tag, best);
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
	if (match->index_on_post && match->keyed.count > SHALLOW)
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
	} else {
		weft_list_remove(&posted->index);
	}
}

static bool arrived_fits(const struct weft_arrived *arrived, const struct weft_posted *wanted)
{
	return weft_posted_fits(wanted, arrived->source, arrived->tag);
}

/*
 * Brings the index @by up to date, and returns the oldest entry in the bucket for @hash, or NULL.
 */
static const struct weft_list *first_arrival(struct weft_match *match, enum weft_arrived_index by,
					     uint64_t hash)
{
	struct weft_hash *table = &match->arrived_by[by];
	struct weft_list *head = &match->arrived;
	struct weft_list *node = head;

	while (node->prev != head && !ARRIVED(node->prev)->index[by].next)
		node = node->prev;
	for (; node != head; node = node->next)
		weft_hash_add(table, &ARRIVED(node)->index[by],
			      arrived_key(match, ARRIVED(node), by));
	return *weft_hash_bucket(table, hash);
}

/*
 * Returns the oldest message that matches @wanted, or NULL. The tag's bucket and the source's
 * bucket each hold every candidate, in order. Walking both in step costs at most twice the shorter
 * walk.
 */
static struct weft_arrived *look_up_arrived(struct weft_match *match,
					    const struct weft_posted *wanted)
{
	const struct weft_list *firsts[WEFT_ARRIVED_INDEXES] = { NULL };
	const struct weft_list *nodes[WEFT_ARRIVED_INDEXES];

	if (has_key(match, wanted->ignore) &&
	    !(firsts[WEFT_BY_TAG] = first_arrival(match, WEFT_BY_TAG,
						  key(match, NULL, wanted->tag))))
		return NULL;
	if (wanted->source && !(firsts[WEFT_BY_SOURCE] = first_arrival(
					match, WEFT_BY_SOURCE, key(match, wanted->source, 0))))
		return NULL;
	memcpy(nodes, firsts, sizeof(nodes));
	for (enum weft_arrived_index by = 0;; by = (by + 1) % WEFT_ARRIVED_INDEXES) {
		if (!nodes[by])
			continue;
		if (arrived_fits(indexed_arrival(nodes[by], by), wanted))
			return indexed_arrival(nodes[by], by);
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
		if (arrived_fits(ARRIVED(node), &wanted))
			return ARRIVED(node);
		if (++depth != SHALLOW)
			continue;
		if (nothing_indexed(match))
			match->unhashed_bits = 0;
		if (could_have_key(match, ignore))
			unhash_bits(match, ignore);
		if (source || has_key(match, ignore))
			return look_up_arrived(match, &wanted);
	}
	return NULL;
}

static bool group_fits(const struct weft_match *match, const struct weft_arrived *arrived,
		       const struct weft_posted *wanted)
{
	return weft_posted_fits(wanted, match->group_of(arrived->source), arrived->tag);
}

struct weft_arrived *weft_match_find_in_group(struct weft_match *match, const void *group,
					      uint64_t tag, uint64_t ignore)
{
	const struct weft_posted wanted = { .tag = tag, .ignore = ignore, .source = group };
	const struct weft_list *first, *node;

	if (!has_key(match, ignore)) {
		weft_list_each(each, &match->arrived) {
			if (group_fits(match, ARRIVED(each), &wanted))
				return ARRIVED(each);
		}
		return NULL;
	}
	first = first_arrival(match, WEFT_BY_TAG, key(match, NULL, tag));
	for (node = first; node; node = node->next == first ? NULL : node->next) {
		if (group_fits(match, indexed_arrival(node, WEFT_BY_TAG), &wanted))
			return indexed_arrival(node, WEFT_BY_TAG);
	}
	return NULL;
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
