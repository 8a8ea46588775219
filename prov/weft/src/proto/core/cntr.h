/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion counter (fi_cntr).
 *
 * Threads: the engine lock protects the counter, except where a field's comment says otherwise.
 */
#ifndef WEFT_PROTO_CORE_CNTR_H
#define WEFT_PROTO_CORE_CNTR_H

#include "proto/core/wait.h"

struct weft_triggers;

struct weft_cntr {
	struct weft_wait wait;
	uint64_t value; /* successful completions */
	uint64_t errors; /* failed completions */
	size_t trigger_count; /* triggers that wait for this counter */
	struct weft_triggers *triggers; /* allocated with the first trigger */
	/* Queues the triggers that are due. ep/trigger.c sets it along with triggers. */
	void (*check_triggers)(struct weft_cntr *cntr);
	size_t pending_updates; /* unfinished deferred work that will update this counter */

	/* The domain's control mutex protects entry and shared. */
	struct weft_list entry; /* in pd->cntrs */
	bool shared; /* every RMA target endpoint of the domain may update this counter */
};

/* Whether no thread or trigger waits for @cntr, so that weft_cntr_changed() may be skipped. */
WEFT_INLINE bool weft_cntr_has_no_waiters(const struct weft_cntr *cntr)
{
	return !(cntr->wait.armed | cntr->trigger_count);
}

/* Wakes sleeping threads and queues due triggers, after @cntr has been updated. */
WEFT_INLINE void weft_cntr_changed(struct weft_cntr *cntr)
{
	weft_wait_changed(&cntr->wait);
	if (weft_unlikely(cntr->trigger_count))
		cntr->check_triggers(cntr);
}

/* Counts one successful or failed completion. Does nothing if @cntr is NULL. */
WEFT_INLINE void weft_cntr_count(struct weft_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	if (failed)
		cntr->errors++;
	else
		cntr->value++;
	weft_cntr_changed(cntr);
}

#endif
