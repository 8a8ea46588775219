/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/dirty_list.h"

#include <stdlib.h>

#include "base/hash.h"

#define DEBT(node) weft_container(node, struct debt, link)
#define FILED(node) weft_container(node, struct debt, by_store)
#define FIRST_REVIEW 16

struct debt {
	struct weft_list link;
	struct weft_list by_store; /* while it is in a ledger */
	struct weft_sync sync;
};

struct weft_ledger {
	struct weft_list debts;
	struct weft_hash by_store;
	size_t review_at; /* debts */
	uint64_t retired; /* stores, when it last looked */
};

static struct debt *create(struct weft_list *debts, const struct weft_span *span)
{
	struct debt *debt = malloc(sizeof(*debt));

	if (debt) {
		weft_sync_init(&debt->sync, weft_span_medium(span)->store, weft_span_stored(span));
		weft_list_append(debts, &debt->link);
	}
	return debt;
}

static void destroy(struct debt *debt)
{
	weft_list_remove(&debt->link);
	weft_sync_fini(&debt->sync);
	free(debt);
}

bool weft_debts_add(struct weft_list *debts, const struct weft_span *span)
{
	return create(debts, span);
}

static uint64_t hash_store(const struct weft_store *store)
{
	return weft_mix((uintptr_t)store);
}

static uint64_t hash_debt(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_store(FILED(node)->sync.store);
}

static struct weft_ledger *open_ledger(void)
{
	struct weft_ledger *ledger = malloc(sizeof(*ledger));

	if (ledger) {
		weft_list_init(&ledger->debts);
		weft_hash_init(&ledger->by_store, hash_debt);
		ledger->review_at = FIRST_REVIEW;
		ledger->retired = 0;
	}
	return ledger;
}

static void take(struct weft_ledger *ledger, bool (*wanted)(const struct weft_sync *),
		 struct weft_list *debts)
{
	weft_list_each(node, &ledger->debts) {
		const struct debt *debt = DEBT(node);

		if (!wanted(&debt->sync))
			continue;
		weft_hash_remove(&ledger->by_store, &debt->by_store, hash_store(debt->sync.store));
		weft_list_move(debts, node);
	}
}

static void drop(struct weft_ledger *ledger, bool (*unwanted)(const struct weft_sync *))
{
	struct weft_list debts;

	weft_list_init(&debts);
	take(ledger, unwanted, &debts);
	weft_debts_drop(&debts);
}

/* Flushes, and the closing of regions, pay debts without the ledger's knowledge. */
static void review(struct weft_ledger *ledger)
{
	drop(ledger, weft_sync_is_needless);
	ledger->review_at = 2 * ledger->by_store.count + FIRST_REVIEW;
}

void weft_ledger_take_retired(struct weft_ledger *ledger, struct weft_list *debts)
{
	const uint64_t retired = weft_stores_retired();

	if (!ledger || ledger->retired == retired)
		return;
	ledger->retired = retired;
	take(ledger, weft_sync_is_retired, debts);
}

void weft_ledger_forgive(struct weft_ledger *ledger)
{
	if (ledger)
		drop(ledger, weft_sync_is_hopeless);
}

static bool enter(struct weft_ledger *ledger, const struct weft_span *span)
{
	const struct weft_store *store = weft_span_medium(span)->store;
	struct debt *debt;

	weft_hash_each(node, &ledger->by_store, hash_store(store)) {
		struct weft_sync *sync = &FILED(node)->sync;

		if (sync->store == store) {
			sync->range = weft_range_hull(sync->range, weft_span_stored(span));
			return true;
		}
	}
	if (ledger->by_store.count >= ledger->review_at)
		review(ledger);
	debt = create(&ledger->debts, span);
	if (debt)
		weft_hash_add(&ledger->by_store, &debt->by_store, hash_store(store));
	return debt;
}

bool weft_ledger_add(struct weft_ledger **ledger, const struct weft_span *span)
{
	if (!*ledger)
		*ledger = open_ledger();
	return *ledger && enter(*ledger, span);
}

void weft_ledger_close(struct weft_ledger **ledger, struct weft_list *debts)
{
	if (!*ledger)
		return;
	weft_list_splice(debts, &(*ledger)->debts);
	weft_hash_clear(&(*ledger)->by_store);
	free(*ledger);
	*ledger = NULL;
}

void weft_debts_ask(const struct weft_list *debts, int event)
{
	weft_list_each(node, debts)
		weft_sync_ask(&DEBT(node)->sync, event);
}

bool weft_debts_collect(struct weft_list *debts, enum weft_refusal *refusal)
{
	weft_list_each(node, debts) {
		struct debt *debt = DEBT(node);

		if (weft_sync_is_pending(&debt->sync))
			return false;
		if (!*refusal)
			*refusal = debt->sync.outcome;
		destroy(debt);
	}
	return true;
}

void weft_debts_drop(struct weft_list *debts)
{
	weft_list_each(node, debts)
		destroy(DEBT(node));
}
