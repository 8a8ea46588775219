/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/complete.h"

#include "base/log.h"

/* fi_trigger(3) keeps deferred work from the endpoint's counters unless it asks to complete. */
void weft_count_deferred(const struct weft_ep *ep, struct weft_cntr *bound,
			 const struct weft_ticket *ticket, bool failed)
{
	if (ticket->cntr)
		ticket->cntr->holds--;
	if (ep->closing)
		return;
	if ((ticket->flags & FI_COMPLETION) && bound != ticket->cntr)
		weft_cntr_count(bound, failed);
	weft_cntr_count(ticket->cntr, failed);
}

struct weft_cq_error weft_error_details(const struct weft_ep *ep, int error)
{
	struct weft_cq_error details = { .err = -error };

	if (ep->failing && error && error != -FI_ECANCELED)
		details.data_len = weft_addr_encode(ep->failing, FI_ADDR_STR, details.data,
						    sizeof(details.data));
	return details;
}

void weft_report_unusual(struct weft_ep *ep, const struct weft_ticket *ticket, int error)
{
	const struct fi_cq_tagged_entry entry = weft_tx_entry(ticket->context, ticket->flags);
	const struct weft_cq_error details = weft_error_details(ep, error);

	if (weft_is_refusal((uint64_t)-error)) {
		weft_warn(EP_DATA, "a peer refused an access: %s\n", weft_text_of(-error));
		ep->refusals_received++;
	}
	if (error && ep->tx.cq && !ep->closing)
		weft_cq_write_error(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL, &details);
}
