/* SPDX-License-Identifier: BSD-2-Clause */
/* When what has been written to a link goes: at once, or packed with what follows. */
#include "dev/rel/internal.h"

/* A record that comes later than this after the last is alone. */
#define BACK_TO_BACK (25 * WEFT_US)
#define LONE_MAX 8
/* After so many backlogs in a row, another is expected. A wrong guess that was dear takes more. */
#define BACKLOGS 2
#define BACKLOGS_DISTRUSTED 100

/* A caller that sends a few records and then goes away is better served by not waiting for more. */
static void learn_from_hold(struct weft_link *link, bool unattended)
{
	if (link->held >= LONE_MAX) {
		link->lone_max = 1;
		if (link->backlogs < BACKLOGS)
			link->backlogs++;
		return;
	}
	if (unattended)
		link->lone_max = (uint16_t)weft_min(link->lone_max + link->held, LONE_MAX);
	if (unattended && link->backlogs == BACKLOGS)
		link->backlogs = -BACKLOGS_DISTRUSTED;
	else if (link->backlogs > 0)
		link->backlogs = 0;
}

void weft_hub_end_hold(struct weft_hub *hub, bool unattended)
{
	weft_list_each(node, &hub->dirty) {
		struct weft_link *link = weft_container(node, struct weft_link, dirty);

		if (link->held)
			learn_from_hold(link, unattended);
	}
	weft_hub_flush(hub);
}

static void send_all(struct weft_link *link)
{
	weft_list_detach(&link->dirty);
	link->held = 0;
	link->stuck = false;
	if (weft_unlikely(link->verdict || link->state != WEFT_LINK_UP))
		return;
	weft_link_emit(link, true);
	weft_link_schedule(link);
}

void weft_hub_flush(struct weft_hub *hub)
{
	hub->batching = false;
	hub->deferring = false;
	hub->hold_due = WEFT_NEVER;
	while (!weft_list_empty(&hub->dirty)) {
		struct weft_link *link = weft_list_first(&hub->dirty, struct weft_link, dirty);

		if (link->out.sending)
			hub->now = hub->attr.carrier->now(hub);
		send_all(link);
	}
}

static void hold(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;

	weft_link_soil(link);
	if (!hub->batching && hub->hold_due == WEFT_NEVER)
		hub->hold_due = hub->attr.carrier->now(hub) + hub->attr.hold;
}

void weft_link_push_part(struct weft_link *link)
{
	hold(link);
	if (!weft_outbox_has_burst(&link->out) || link->stuck || link->verdict)
		return;
	link->hub->now = link->hub->attr.carrier->now(link->hub);
	weft_link_emit(link, false);
	link->stuck = weft_outbox_has_burst(&link->out);
}

void weft_link_defer(struct weft_link *link)
{
	weft_link_soil(link);
	link->hub->deferring = true;
}

/* The first record of a backlog would have a datagram to itself, and delay the rest by as much. */
static bool goes_alone(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;
	bool follows;

	hub->now = hub->attr.carrier->now(hub);
	follows = hub->attr.hold && hub->now - link->sent_at <= BACK_TO_BACK;
	if (!follows || link->polls != hub->polls)
		link->lone = 0;
	link->polls = hub->polls;
	if (follows && link->backlogs == BACKLOGS)
		return false;
	return link->lone++ < link->lone_max;
}

void weft_link_push(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;

	if (link->held || hub->batching || !goes_alone(link)) {
		link->held += !hub->batching;
		weft_link_push_part(link);
		return;
	}
	send_all(link);
	if (weft_unlikely(hub->deferring))
		weft_hub_flush(hub);
	if (weft_list_empty(&hub->dirty))
		hub->hold_due = WEFT_NEVER;
}
