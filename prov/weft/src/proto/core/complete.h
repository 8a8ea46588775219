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
struct weft_comp_info {
	void *context;
	uint64_t flags;
	struct weft_cntr *cntr; /* meant only with WEFT_OP_DEFERRED; may be NULL */
};

WEFT_INLINE struct weft_comp_info weft_op_comp_info(const struct weft_op *op)
{
	return (struct weft_comp_info){ op->context, op->flags, op->cntr };
}

/* Whether the application may take an operation with these flags to have gone once it is posted. */
WEFT_INLINE bool weft_is_inject(uint64_t flags)
{
	return (flags & (FI_INJECT | FI_READ | FI_MATCH_COMPLETE)) == FI_INJECT;
}

void weft_count_deferred(const struct weft_ep *ep, struct weft_cntr *bound,
			 const struct weft_comp_info *comp, bool failed);
/* For a negative errno or a refusal. If a connection has failed, they name the peer. */
struct weft_cq_error weft_error_details(const struct weft_ep *ep, int error);
void weft_complete_tx_slow(struct weft_ep *ep, const struct weft_comp_info *comp, int error);

/* Counts on @bound, the endpoint's counter for the operation, or as deferred work says. */
WEFT_INLINE void weft_count_completion(const struct weft_ep *ep, struct weft_cntr *bound,
				       const struct weft_comp_info *comp, bool failed)
{
	if (weft_unlikely(comp->flags & WEFT_OP_DEFERRED))
		weft_count_deferred(ep, bound, comp, failed);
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
WEFT_INLINE void weft_complete_tx(struct weft_ep *ep, const struct weft_comp_info *comp, int error)
{
	if (weft_unlikely(error || ep->closing || !ep->tx.cq)) {
		weft_complete_tx_slow(ep, comp, error);
	} else if (comp->flags & FI_COMPLETION) {
		const struct fi_cq_tagged_entry entry = weft_tx_entry(comp->context, comp->flags);

		weft_cq_write(ep->tx.cq, &entry, FI_ADDR_NOTAVAIL);
	}
	weft_count_completion(ep, weft_tx_cntr(ep, comp->flags), comp, error);
}

#endif
