/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ranges that a peer has written and that the target has yet to make durable.
 *
 * A pending flush is one range of a persistent region that needs a sync. An operation that commits
 * has its own list of pending flushes (weft_flushes_*), and waits for them. The peer's other writes
 * are recorded in its dirty list, as one pending flush per region, in case a flush-all asks for
 * them.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_PERSIST_DIRTY_LIST_H
#define WEFT_PROTO_PERSIST_DIRTY_LIST_H

#include "mem/mr/region.h"

struct weft_dirty_list;

/* Adds a pending flush for @span, in a persistent region. Returns false if memory is short. */
bool weft_flushes_add(struct weft_list *flushes, const struct weft_span *span);
/*
 * Records a write to @span, in a persistent region, and creates *@dirty if it is NULL. Returns
 * false if memory is short.
 */
bool weft_dirty_list_add(struct weft_dirty_list **dirty, const struct weft_span *span);
/*
 * Moves the pending flushes of closed regions to @flushes, because the key of a closed region may
 * be registered again for the same file. @dirty may be NULL.
 */
void weft_dirty_list_take_closed(struct weft_dirty_list *dirty, struct weft_list *flushes);
/* Drops the pending flushes of regions whose syncs fail for good. @dirty may be NULL. */
void weft_dirty_list_drop_failed(struct weft_dirty_list *dirty);
/* Moves all pending flushes to @flushes, frees *@dirty and clears it. *@dirty may be NULL. */
void weft_dirty_list_close(struct weft_dirty_list **dirty, struct weft_list *flushes);

/* Requests the sync of each pending flush. The eventfd @event_fd is set whenever one ends. */
void weft_flushes_start(const struct weft_list *flushes, int event_fd);
/*
 * Frees the leading flushes whose syncs have ended, and returns whether none is left. The first
 * failure is stored in *@nak, unless that is set already.
 */
bool weft_flushes_collect(struct weft_list *flushes, enum weft_nak *nak);
/* Frees all pending flushes on the list, without waiting for their syncs. */
void weft_flushes_drop(struct weft_list *flushes);

#endif
