/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Asking a silent peer's host whether the peer still lives.
 *
 * A firewall can refuse a knock just as a host does. So a refusal is believed only of a witness
 * that has once been reached, and a link tries that as soon as it is up.
 */
#include <errno.h>

#include "dev/rel/internal.h"

#define FIRST_TRIES 3
#define LOOK_AGAIN (2 * WEFT_MS)

void weft_link_meet_witness(struct weft_link *link)
{
	const struct weft_hub *hub = link->hub;
	const bool useful = link->witness && link->peer.host != hub->attr.addr.host;

	link->vouched = false;
	link->knocks = 0;
	link->knock_due = useful ? hub->now : WEFT_NEVER;
}

int weft_link_knock(struct weft_link *link)
{
	struct weft_hub *hub = link->hub;
	const uint64_t gap = weft_hub_quiet_max(hub) / 4;
	const bool silent = link->vouched && link->backoff >= WEFT_UNANSWERED &&
			    hub->now >= weft_max(link->heard, link->knocked) + gap;
	int ret;

	if (!silent && hub->now < link->knock_due)
		return 0;
	ret = hub->attr.user->knock(hub, link);
	link->knocked = hub->now;
	link->knock_due = WEFT_NEVER;
	if (ret == -EINPROGRESS)
		link->knock_due = hub->now + weft_max(link->rtt, LOOK_AGAIN);
	else if (!ret)
		link->vouched = true;
	else if (link->vouched)
		return ret == -ECONNREFUSED ? weft_link_doubt(link) : 0;
	else if (ret == -EAGAIN || (ret != -ECONNREFUSED && ++link->knocks < FIRST_TRIES))
		link->knock_due = hub->now + gap;
	return 0;
}
