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

struct weft_ledger;

/* The span's region is persistent. These two return false if memory is short. */
bool weft_debts_add(struct weft_list *debts, const struct weft_span *span);
/* It makes the ledger if need be. */
bool weft_ledger_add(struct weft_ledger **ledger, const struct weft_span *span);
/*
 * These take NULL. The first moves to @debts those of regions that have been closed, since their
 * keys may name the same file again. The second drops those that can never be paid.
 */
void weft_ledger_take_retired(struct weft_ledger *ledger, struct weft_list *debts);
void weft_ledger_forgive(struct weft_ledger *ledger);
/* Moves its debts to @debts, and frees it. */
void weft_ledger_close(struct weft_ledger **ledger, struct weft_list *debts);

/* @event is set when any is paid. */
void weft_debts_ask(const struct weft_list *debts, int event);
/* Drops those that have been paid. Returns whether all have. A failure goes to *@refusal. */
bool weft_debts_collect(struct weft_list *debts, enum weft_refusal *refusal);
void weft_debts_drop(struct weft_list *debts);

#endif
