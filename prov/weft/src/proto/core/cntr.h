/* SPDX-License-Identifier: BSD-2-Clause */
/* A counter of completions. The engine covers it. */
#ifndef WEFT_PROTO_CORE_CNTR_H
#define WEFT_PROTO_CORE_CNTR_H

#include "proto/core/wait.h"

struct weft_triggers;

struct weft_cntr {
	struct weft_wait wait;
	uint64_t value;
	uint64_t errors;
	size_t trigger_count; /* triggers that it has yet to set off */
	struct weft_triggers *triggers; /* made when first needed */
	/* Queues the triggers that are due. ep/trigger.c sets it along with triggers. */
	void (*check_triggers)(struct weft_cntr *cntr);
	size_t pending_updates; /* operations that have yet to change it, other than through a
				   binding */

	/* The control mutex covers these. */
	struct weft_list entry; /* in its domain */
	bool shared; /* any target of the domain may count on it */
};

/* Whether a change need not be followed by weft_cntr_changed(). */
WEFT_INLINE bool weft_cntr_has_no_waiters(const struct weft_cntr *cntr)
{
	return !(cntr->wait.armed | cntr->trigger_count);
}

WEFT_INLINE void weft_cntr_changed(struct weft_cntr *cntr)
{
	weft_wait_changed(&cntr->wait);
	if (weft_unlikely(cntr->trigger_count))
		cntr->check_triggers(cntr);
}

/* @cntr may be NULL. */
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
