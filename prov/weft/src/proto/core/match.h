/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tag matching: pairs posted receives with arrived messages.
 *
 * Each of the two queues is a list, which is all that a shallow search touches. A search that gets
 * past the first few entries brings hash indexes up to date, and uses the indexes.
 *
 * MPI ignores a few protocol bits in every receive, so the indexes leave up to
 * WEFT_MATCH_UNHASHED_BITS ignored tag bits out of the key. A receive with a wider mask, as for
 * MPI_ANY_TAG, is hashed without the bits of its own mask, and a message is looked up once for each
 * such mask. Messages are hashed by tag, and by one pattern, which follows what the searches use.
 *
 * A receive may name a group of sources instead of one source. Posting it searches the messages
 * that have its tag.
 *
 * Order:   a message matches the oldest receive that fits, and a receive the oldest message.
 * Errors:  nothing here can fail.
 * Threads: the caller serializes all calls.
 */
#ifndef WEFT_PROTO_CORE_MATCH_H
#define WEFT_PROTO_CORE_MATCH_H

#include "base/hash.h"

#define WEFT_MATCH_UNHASHED_BITS 6
/* The most wide masks that are hashed at once. Receives with others are searched linearly. */
#define WEFT_MATCH_WIDE_MASKS 8

/* The matching state of a posted receive. */
struct weft_posted {
	struct weft_list order; /* in match->posted */
	uint64_t tag;
	uint64_t ignore;
	const void *source; /* a source, a group of sources, or NULL for any source */
	uint64_t serial; /* orders indexed receives by age; 0 until indexed; odd in match->masked */
	struct weft_list index; /* in match->keyed, wide or masked, once indexed */
};

enum weft_arrived_index { WEFT_BY_TAG, WEFT_BY_PATTERN, WEFT_ARRIVED_INDEXES };

/* The matching state of an unexpected message. */
struct weft_arrived {
	struct weft_list order; /* in match->arrived */
	uint64_t tag;
	const void *source;
	struct weft_list index[WEFT_ARRIVED_INDEXES]; /* next is NULL until indexed */
};

/* An ignore mask of the receives in match->wide. The entry is free while count is 0. */
struct weft_wide_mask {
	uint64_t ignore;
	uint32_t count;
	uint32_t any_count; /* receives that accept any source */
};

/* What of a message is hashed: its tag but for the bits ignore, and perhaps its source. */
struct weft_match_pattern {
	uint64_t ignore;
	bool has_source;
};

struct weft_match {
	struct weft_list posted; /* all posted receives, oldest first */
	struct weft_list arrived; /* all unexpected messages, oldest first */

	/* How many more receives to index when posted, while they are in cache. */
	size_t index_on_post;
	uint64_t unhashed_bits; /* tag bits that the hash keys leave out */
	uint64_t serial; /* even; the serial of the newest indexed receive, or one less */
	struct weft_hash keyed; /* indexed receives, by source and tag */
	size_t keyed_any; /* receives in keyed that accept any source */
	struct weft_hash wide; /* indexed receives whose ignore mask is too wide for keyed */
	struct weft_list masked; /* those of them for whose mask wide_masks had no room */
	struct weft_hash arrived_by[WEFT_ARRIVED_INDEXES];
	struct weft_match_pattern pattern; /* of the index WEFT_BY_PATTERN */
	size_t wasted_steps; /* of searches that wanted another pattern, since that one was chosen
			      */
	/*
	 * Returns the group of a source. Must be set before the first receive that names a group.
	 */
	const void *(*group_of)(const void *source);
	struct weft_wide_mask wide_masks[WEFT_MATCH_WIDE_MASKS];
};

void weft_match_init(struct weft_match *match);
/* Frees the indexes. The caller frees the receives and messages. */
void weft_match_fini(struct weft_match *match);

/*
 * Empties the indexes, so that the entries' sources and tags may be changed until the next search.
 */
void weft_match_drop_indexes(struct weft_match *match);

/* Returns the oldest receive that matches a message, without removing it; or NULL. */
struct weft_posted *weft_match_find_posted(struct weft_match *match, const void *source,
					   uint64_t tag);
/* Returns the oldest message that matches a receive, without removing it; or NULL. */
struct weft_arrived *weft_match_find_arrived(struct weft_match *match, const void *source,
					     uint64_t tag, uint64_t ignore);
/* Like weft_match_find_arrived(), for a receive from any source in @group. */
struct weft_arrived *weft_match_find_in_group(struct weft_match *match, const void *group,
					      uint64_t tag, uint64_t ignore);

/*
 * Prefetches for two expected messages: the receive for the tag @sooner, and the hash bucket for
 * the tag @later. A wrong guess is harmless.
 */
void weft_match_prefetch(const struct weft_match *match, const void *source, uint64_t sooner,
			 uint64_t later);

/* The slow path of weft_match_add_posted(): indexes the receive that was just added. */
void weft_match_index_newest(struct weft_match *match);
/* The slow path of weft_match_remove_posted(): takes an indexed receive out of its index. */
void weft_match_unindex_posted(struct weft_match *match, const struct weft_posted *posted);
void weft_match_remove_arrived(struct weft_match *match, const struct weft_arrived *arrived);

WEFT_INLINE bool weft_posted_fits(const struct weft_posted *posted, const void *source,
				  uint64_t tag)
{
	return !((posted->tag ^ tag) & ~posted->ignore) &&
	       (!posted->source || posted->source == source);
}

/* Whether so many receives are indexed that a search is likely to miss the CPU cache. */
WEFT_INLINE bool weft_match_is_large(const struct weft_match *match)
{
	return match->keyed.count > 1024;
}

/* Like weft_match_find_posted(), with an inline fast path for the oldest receive. */
WEFT_INLINE struct weft_posted *weft_match_first_posted(struct weft_match *match,
							const void *source, uint64_t tag)
{
	struct weft_posted *oldest = weft_list_first(&match->posted, struct weft_posted, order);

	if (weft_unlikely(weft_list_empty(&match->posted)))
		return NULL;
	if (weft_likely(weft_posted_fits(oldest, source, tag)))
		return oldest;
	return weft_match_find_posted(match, source, tag);
}

/* Appends a receive. The caller has set its tag, ignore and source. */
WEFT_INLINE void weft_match_add_posted(struct weft_match *match, struct weft_posted *posted)
{
	posted->serial = 0;
	weft_list_append(&match->posted, &posted->order);
	if (weft_unlikely(match->index_on_post))
		weft_match_index_newest(match);
}

WEFT_INLINE void weft_match_remove_posted(struct weft_match *match,
					  const struct weft_posted *posted)
{
	if (weft_unlikely(posted->serial))
		weft_match_unindex_posted(match, posted);
	weft_list_remove(&posted->order);
}

/* Appends an unexpected message. The caller has set its tag and source. */
static inline void weft_match_add_arrived(struct weft_match *match, struct weft_arrived *arrived)
{
	for (enum weft_arrived_index by = 0; by < WEFT_ARRIVED_INDEXES; by++)
		arrived->index[by].next = NULL;
	weft_list_append(&match->arrived, &arrived->order);
}

#endif
