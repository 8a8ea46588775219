/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Pairs receives with messages.
 *
 * Order:   a message takes the oldest receive that fits it, and a receive the oldest message.
 * Speed:   each side is a list, which is all that shallow queues ever touch. A search that gets
 *          past the first few entries brings hash tables up to date and uses those.
 * Masks:   MPI ignores a few protocol bits in every receive, so the tables leave up to
 *          WEFT_MATCH_UNHASHED_BITS such bits out of the key. Receives with wider masks are
 *          tried in order, and try in order the messages of their source, or of all.
 * Groups:  a receive may name a group of sources in place of one. It tries in order the messages
 *          of its tag.
 * Threads: the caller serializes. Nothing here can fail.
 */
#ifndef WEFT_PROTO_CORE_MATCH_H
#define WEFT_PROTO_CORE_MATCH_H

#include "base/hash.h"

#define WEFT_MATCH_UNHASHED_BITS 6

struct weft_posted {
	struct weft_list order;
	uint64_t tag;
	uint64_t ignore;
	const void *source; /* NULL for any */
	uint64_t serial; /* 0 until it is indexed */
	struct weft_list index;
};

enum weft_arrived_index { WEFT_BY_TAG, WEFT_BY_SOURCE, WEFT_ARRIVED_INDEXES };

struct weft_arrived {
	struct weft_list order;
	uint64_t tag;
	const void *source;
	struct weft_list index[WEFT_ARRIVED_INDEXES]; /* next is NULL until it is indexed */
};

struct weft_match {
	struct weft_list posted;
	struct weft_list arrived;

	size_t index_on_post; /* receives to index as they are posted, while they are still in the
				 cache */
	uint64_t unhashed_bits; /* tag bits that the keys leave out */
	uint64_t serial;
	struct weft_hash keyed; /* receives, by source and tag */
	size_t keyed_any; /* how many of those take any source */
	struct weft_list masked; /* the other indexed receives */
	struct weft_hash arrived_by[WEFT_ARRIVED_INDEXES];
	/* The owner sets it before a receive first names a group. */
	const void *(*group_of)(const void *source);
};

void weft_match_init(struct weft_match *match);
/* Entries are the caller's to free. */
void weft_match_fini(struct weft_match *match);

/* Until the next search, the entries' keys may be changed. */
void weft_match_drop_indexes(struct weft_match *match);

/* None of these removes what it finds. */
struct weft_posted *weft_match_find_posted(struct weft_match *match, const void *source,
					   uint64_t tag);
struct weft_arrived *weft_match_find_arrived(struct weft_match *match, const void *source,
					     uint64_t tag, uint64_t ignore);
struct weft_arrived *weft_match_find_in_group(struct weft_match *match, const void *group,
					      uint64_t tag, uint64_t ignore);

/*
 * Prefetches for two messages that are expected: the receive for the @sooner, and the bucket for
 * the @later. A wrong guess does no harm.
 */
void weft_match_prefetch(const struct weft_match *match, const void *source, uint64_t sooner,
			 uint64_t later);

void weft_match_index_newest(struct weft_match *match);
void weft_match_unindex_posted(struct weft_match *match, const struct weft_posted *posted);
void weft_match_remove_arrived(struct weft_match *match, const struct weft_arrived *arrived);

WEFT_INLINE bool weft_posted_fits(const struct weft_posted *posted, const void *source,
				  uint64_t tag)
{
	return !((posted->tag ^ tag) & ~posted->ignore) &&
	       (!posted->source || posted->source == source);
}

/* Whether searches have so many receives to choose from that they miss the cache. */
WEFT_INLINE bool weft_match_is_large(const struct weft_match *match)
{
	return match->keyed.count > 1024;
}

/* weft_match_find_posted(), with no call if the oldest receive fits. */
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

/* The caller has set tag, ignore and source. */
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

/* The caller has set tag and source. */
static inline void weft_match_add_arrived(struct weft_match *match, struct weft_arrived *arrived)
{
	arrived->index[WEFT_BY_TAG].next = NULL;
	arrived->index[WEFT_BY_SOURCE].next = NULL;
	weft_list_append(&match->arrived, &arrived->order);
}

#endif
