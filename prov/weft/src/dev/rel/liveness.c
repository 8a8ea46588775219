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
#define RECHECK_DELAY (2 * WEFT_MS)

void weft_rel_reset_liveness(struct weft_rel_conn *rel)
{
	const struct weft_rel_ep *rel_ep = rel->rel_ep;
	const bool useful = rel->liveness_port && rel->peer.host != rel_ep->attr.addr.host;

	rel->liveness_reachable = false;
	rel->liveness_failures = 0;
	rel->liveness_due = useful ? rel_ep->now : WEFT_NEVER;
}

int weft_rel_check_liveness(struct weft_rel_conn *rel)
{
	struct weft_rel_ep *rel_ep = rel->rel_ep;
	const uint64_t gap = weft_rel_ep_keepalive_interval(rel_ep) / 4;
	const bool silent = rel->liveness_reachable && rel->backoff >= WEFT_REL_SILENT_PROBES &&
			    rel_ep->now >= weft_max(rel->last_rx, rel->last_liveness_probe) + gap;
	int ret;

	if (!silent && rel_ep->now < rel->liveness_due)
		return 0;
	ret = rel_ep->attr.callbacks->probe_liveness(rel_ep, rel);
	rel->last_liveness_probe = rel_ep->now;
	rel->liveness_due = WEFT_NEVER;
	if (ret == -EINPROGRESS)
		rel->liveness_due = rel_ep->now + weft_max(rel->srtt, RECHECK_DELAY);
	else if (!ret)
		rel->liveness_reachable = true;
	else if (rel->liveness_reachable)
		return ret == -ECONNREFUSED ? weft_rel_suspect_reset(rel) : 0;
	else if (ret == -EAGAIN || (ret != -ECONNREFUSED && ++rel->liveness_failures < FIRST_TRIES))
		rel->liveness_due = rel_ep->now + gap;
	return 0;
}
