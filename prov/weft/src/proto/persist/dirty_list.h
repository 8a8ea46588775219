/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the target has yet to make persist for a peer.
 *
 * A job that commits has debts of its own, and waits for them. Those of a peer's other writes are
 * kept in its ledger, one for each region, in case a barrier comes to ask for them.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_PERSIST_DIRTY_LIST_H
#define WEFT_PROTO_PERSIST_DIRTY_LIST_H

#include "mem/mr/region.h"

struct weft_dirty_list;

/* The span's region is persistent. These two return false if memory is short. */
bool weft_flushes_add(struct weft_list *flushes, const struct weft_span *span);
/* It makes the ledger if need be. */
bool weft_dirty_list_add(struct weft_dirty_list **dirty, const struct weft_span *span);
/*
 * These take NULL. The first moves to @debts those of regions that have been closed, since their
 * keys may name the same file again. The second drops those that can never be paid.
 */
void weft_dirty_list_take_closed(struct weft_dirty_list *dirty, struct weft_list *flushes);
void weft_dirty_list_drop_failed(struct weft_dirty_list *dirty);
/* Moves its debts to @debts, and frees it. */
void weft_dirty_list_close(struct weft_dirty_list **dirty, struct weft_list *flushes);

/* @event is set when any is paid. */
void weft_flushes_start(const struct weft_list *flushes, int event);
/* Drops those that have been paid. Returns whether all have. A failure goes to *@refusal. */
bool weft_flushes_collect(struct weft_list *flushes, enum weft_nak *nak);
void weft_flushes_drop(struct weft_list *flushes);

#endif
