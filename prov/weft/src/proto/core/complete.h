/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Telling the application that an operation has ended.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_COMPLETE_H
#define WEFT_PROTO_CORE_COMPLETE_H

#include "proto/core/ep.h"

/* What a completion needs to know of its operation. */
struct weft_ticket {
	void *context;
	uint64_t flags;
	struct weft_cntr *cntr; /* meant only with WEFT_OP_DEFERRED; may be NULL */
};

WEFT_INLINE struct weft_ticket weft_op_ticket(const struct weft_op *op)
{
	return (struct weft_ticket){ op->context, op->flags, op->cntr };
}

/* Whether the application may take an operation with these flags to have gone once it is posted. */
WEFT_INLINE bool weft_is_inject(uint64_t flags)
{
	return (flags & (FI_INJECT | FI_READ | FI_MATCH_COMPLETE)) == FI_INJECT;
}

void weft_count_deferred(const struct weft_ep *ep, struct weft_cntr *bound,
			 const struct weft_ticket *ticket, bool failed);
/* For a negative errno or a refusal. If a connection has failed, they name the peer. */
struct weft_cq_error weft_error_details(const struct weft_ep *ep, int error);
void weft_report_unusual(struct weft_ep *ep, const struct weft_ticket *ticket, int error);

/* Counts on @bound, the endpoint's counter for the operation, or as deferred work says. */
WEFT_INLINE void weft_count(const struct weft_ep *ep, struct weft_cntr *bound,
			    const struct weft_ticket *ticket, bool failed)
{
	if (weft_unlikely(ticket->flags & WEFT_OP_DEFERRED))
		weft_count_deferred(ep, bound, ticket, failed);
	else if (weft_likely(!ep->closing))
		weft_cntr_count(bound, failed);
}

WEFT_INLINE struct fi_cq_tagged_entry weft_tx_entry(void *context, uint64_t flags)
{
	const uint64_t kind = flags & (FI_MSG | FI_TAGGED | FI_MULTICAST | WEFT_ONE_SIDED |
				       FI_READ | FI_WRITE);

	return (struct fi_cq_tagged_entry){ .op_context = context,
					    .flags = kind | (kind & WEFT_ONE_SIDED ? 0 : FI_SEND) };
}

WEFT_INLINE struct weft_cntr *weft_tx_cntr(const struct weft_ep *ep, uint64_t flags)
{
	if (flags & FI_WRITE)
		return ep->cntrs[WEFT_CNTR_WRITE];
	return ep->cntrs[flags & FI_READ ? WEFT_CNTR_READ : WEFT_CNTR_SEND];
}

/* For a send, or a one-sided operation. @error may be a refusal, and is negative or 0. */
WEFT_INLINE void weft_report_tx(struct weft_ep *ep, const struct weft_ticket *ticket, int error)
{
	if (weft_unlikely(error || ep->closing || !ep->tx.cq)) {
		weft_report_unusual(ep, ticket, error);
	} else if (ticket->flags & FI_COMPLETION) {
		const struct fi_cq_tagged_entry entry = weft_tx_entry(ticket->context,
								      ticket->flags);

		weft_cq_write(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL);
	}
	weft_count(ep, weft_tx_cntr(ep, ticket->flags), ticket, error);
}

#endif
