/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/dirty_list.h"

#include <stdlib.h>

#include "base/hash.h"

#define FLUSH(node) weft_container(node, struct pending_flush, entry)
#define HASHED(node) weft_container(node, struct pending_flush, by_syncer)
#define FIRST_PRUNE 16

struct pending_flush {
	struct weft_list entry; /* in a dirty list's or an operation's flushes */
	struct weft_list by_syncer; /* in weft_dirty_list.by_syncer, while on a dirty list */
	struct weft_sync sync;
};

struct weft_dirty_list {
	struct weft_list flushes;
	struct weft_hash by_syncer;
	size_t prune_at; /* the number of entries at which clean ones are next dropped */
	uint64_t closed_seen; /* weft_syncers_retired() at the last search for closed regions */
};

static struct pending_flush *create(struct weft_list *flushes, const struct weft_span *span)
{
	struct pending_flush *flush = malloc(sizeof(*flush));

	if (flush) {
		weft_sync_init(&flush->sync, weft_span_backend(span)->syncer,
			       weft_span_stored_range(span));
		weft_list_append(flushes, &flush->entry);
	}
	return flush;
}

static void destroy(struct pending_flush *flush)
{
	weft_list_remove(&flush->entry);
	weft_sync_fini(&flush->sync);
	free(flush);
}

bool weft_flushes_add(struct weft_list *flushes, const struct weft_span *span)
{
	return create(flushes, span);
}

static uint64_t hash_syncer(const struct weft_syncer *syncer)
{
	return weft_mix((uintptr_t)syncer);
}

static uint64_t hash_flush(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_syncer(HASHED(node)->sync.syncer);
}

static struct weft_dirty_list *create_list(void)
{
	struct weft_dirty_list *dirty = malloc(sizeof(*dirty));

	if (dirty) {
		weft_list_init(&dirty->flushes);
		weft_hash_init(&dirty->by_syncer, hash_flush);
		dirty->prune_at = FIRST_PRUNE;
		dirty->closed_seen = 0;
	}
	return dirty;
}

static void take(struct weft_dirty_list *dirty, bool (*wanted)(const struct weft_sync *),
		 struct weft_list *flushes)
{
	weft_list_each(node, &dirty->flushes) {
		const struct pending_flush *flush = FLUSH(node);

		if (!wanted(&flush->sync))
			continue;
		weft_hash_remove(&dirty->by_syncer, &flush->by_syncer,
				 hash_syncer(flush->sync.syncer));
		weft_list_move(flushes, node);
	}
}

static void drop(struct weft_dirty_list *dirty, bool (*unwanted)(const struct weft_sync *))
{
	struct weft_list flushes;

	weft_list_init(&flushes);
	take(dirty, unwanted, &flushes);
	weft_flushes_drop(&flushes);
}

/*
 * Drops the entries that are clean already. Other flushes, and the closing of a region, sync ranges
 * without updating the dirty list.
 */
static void prune(struct weft_dirty_list *dirty)
{
	drop(dirty, weft_sync_is_clean);
	dirty->prune_at = 2 * dirty->by_syncer.count + FIRST_PRUNE;
}

void weft_dirty_list_take_closed(struct weft_dirty_list *dirty, struct weft_list *flushes)
{
	const uint64_t retired = weft_syncers_retired();

	if (!dirty || dirty->closed_seen == retired)
		return;
	dirty->closed_seen = retired;
	take(dirty, weft_sync_is_retired, flushes);
}

void weft_dirty_list_drop_failed(struct weft_dirty_list *dirty)
{
	if (dirty)
		drop(dirty, weft_sync_has_failed);
}

static bool add_range(struct weft_dirty_list *dirty, const struct weft_span *span)
{
	const struct weft_syncer *syncer = weft_span_backend(span)->syncer;
	struct pending_flush *flush;

	weft_hash_each(node, &dirty->by_syncer, hash_syncer(syncer)) {
		struct weft_sync *sync = &HASHED(node)->sync;

		if (sync->syncer == syncer) {
			sync->range = weft_range_hull(sync->range, weft_span_stored_range(span));
			return true;
		}
	}
	if (dirty->by_syncer.count >= dirty->prune_at)
		prune(dirty);
	flush = create(&dirty->flushes, span);
	if (flush)
		weft_hash_add(&dirty->by_syncer, &flush->by_syncer, hash_syncer(syncer));
	return flush;
}

bool weft_dirty_list_add(struct weft_dirty_list **dirty, const struct weft_span *span)
{
	if (!*dirty)
		*dirty = create_list();
	return *dirty && add_range(*dirty, span);
}

void weft_dirty_list_close(struct weft_dirty_list **dirty, struct weft_list *flushes)
{
	if (!*dirty)
		return;
	weft_list_splice(flushes, &(*dirty)->flushes);
	weft_hash_clear(&(*dirty)->by_syncer);
	free(*dirty);
	*dirty = NULL;
}

void weft_flushes_start(const struct weft_list *flushes, int event_fd)
{
	weft_list_each(node, flushes)
		weft_sync_request(&FLUSH(node)->sync, event_fd);
}

bool weft_flushes_collect(struct weft_list *flushes, enum weft_nak *nak)
{
	weft_list_each(node, flushes) {
		struct pending_flush *flush = FLUSH(node);

		if (weft_sync_is_pending(&flush->sync))
			return false;
		if (!*nak)
			*nak = flush->sync.outcome;
		destroy(flush);
	}
	return true;
}

void weft_flushes_drop(struct weft_list *flushes)
{
	weft_list_each(node, flushes)
		destroy(FLUSH(node));
}
