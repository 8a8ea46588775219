/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/report.h"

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

void weft_report_unusual(struct weft_ep *ep, const struct weft_ticket *ticket, int error)
{
	const struct fi_cq_tagged_entry entry = weft_tx_entry(ticket->context, ticket->flags);

	if (weft_is_refusal((uint64_t)-error))
		weft_warn(EP_DATA, "a peer refused an access: %s\n", weft_text_of(-error));
	if (error && ep->tx.cq && !ep->closing)
		weft_cq_write_error(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL,
				    &(struct weft_cq_error){ .err = -error });
}
