/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/complete.h"

#include "base/log.h"

/* Per fi_trigger(3), deferred work updates the endpoint's counters only with FI_COMPLETION. */
void weft_count_deferred(const struct weft_ep *ep, struct weft_cntr *bound,
			 const struct weft_comp_info *comp, bool failed)
{
	if (comp->cntr)
		comp->cntr->pending_updates--;
	if (ep->closing)
		return;
	if ((comp->flags & FI_COMPLETION) && bound != comp->cntr)
		weft_cntr_count(bound, failed);
	weft_cntr_count(comp->cntr, failed);
}

struct weft_cq_error weft_error_details(const struct weft_ep *ep, int error)
{
	struct weft_cq_error details = { .err = -error };

	if (ep->failing_peer && error && error != -FI_ECANCELED)
		details.data_len = weft_addr_encode(ep->failing_peer, FI_ADDR_STR, details.data,
						    sizeof(details.data));
	return details;
}

void weft_complete_tx_slow(struct weft_ep *ep, const struct weft_comp_info *comp, int error)
{
	const struct fi_cq_tagged_entry entry = weft_tx_entry(comp->context, comp->flags);
	const struct weft_cq_error details = weft_error_details(ep, error);

	if (weft_is_nak((uint64_t)-error)) {
		weft_warn(EP_DATA, "a peer rejected a remote access: %s\n",
			  weft_nak_strerror(-error));
		ep->naks_received++;
	}
	if (error && ep->tx.cq && !ep->closing)
		weft_cq_write_error(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL, &details);
}
