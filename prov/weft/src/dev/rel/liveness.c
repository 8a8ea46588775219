/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Detecting a dead peer: when a peer is silent, connect to a TCP port that is open while the peer's
 * process lives.
 *
 * A firewall can refuse the connection just as the peer's host does. So a refusal counts only for a
 * port that has been reached before, and a connection probes the port as soon as it is established.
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
