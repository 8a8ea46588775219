/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/internal.h"

void weft_link_add_shortcut(struct weft_link *link, struct weft_shortcut *shortcut)
{
	link->shortcut = shortcut;
	link->stranded = shortcut->sole;
	shortcut->asked = link->echo;
	weft_link_schedule(link);
}

void weft_link_take_shortcut(struct weft_link *link)
{
	struct weft_shortcut *shortcut = link->shortcut;

	if (link->bypassing)
		return;
	link->bypassing = true;
	link->stranded = false;
	shortcut->trying = false;
	shortcut->first = link->number;
	if (shortcut->gram_max) {
		weft_link_reset_path(link, (uint32_t)weft_min(shortcut->gram_max, link->gram_max));
		link->advanced = link->hub->now;
	}
	weft_link_resume(link);
}

/* What was on its way may have gone with the shortcut, and the peer's answer will tell. */
void weft_link_leave_shortcut(struct weft_link *link)
{
	link->shortcut->trying = false;
	if (!link->bypassing)
		return;
	link->bypassing = false;
	link->stranded = link->shortcut->sole;
	link->shortcut->asked = link->echo;
	if (link->shortcut->gram_max)
		weft_link_reset_path(link, 0);
	link->must_ask = true;
	link->backoff = 0;
	link->loss_due = link->hub->now;
	weft_link_resume(link);
}

bool weft_link_ask_again(struct weft_link *link)
{
	link->must_ask = true;
	if (weft_before(link->echo, link->shortcut->asked))
		return false;
	link->shortcut->asked = link->number;
	return true;
}

void weft_link_tend_at(struct weft_link *link, uint64_t due)
{
	link->shortcut->due = due;
	weft_link_schedule(link);
}

void weft_link_resume(struct weft_link *link)
{
	link->retry_due = WEFT_NEVER;
	weft_link_soil(link);
}
