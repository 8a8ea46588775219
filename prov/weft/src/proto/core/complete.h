/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completing operations: writing CQ entries and updating counters.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_COMPLETE_H
#define WEFT_PROTO_CORE_COMPLETE_H

#include "proto/core/ep.h"

/* The fields of an operation that are needed to complete it. */
struct weft_comp_info {
	void *context;
	uint64_t flags; /* libfabric's operation flags and WEFT_OP_ flags */
	struct weft_cntr *cntr; /* with WEFT_OP_DEFERRED: the work's completion counter, or NULL */
};

WEFT_INLINE struct weft_comp_info weft_op_comp_info(const struct weft_op *op)
{
	return (struct weft_comp_info){ op->context, op->flags, op->cntr };
}

/*
 * Whether an operation with @flags is an inject, which the application regards as sent once posted.
 */
WEFT_INLINE bool weft_is_inject(uint64_t flags)
{
	return (flags & (FI_INJECT | FI_READ | FI_MATCH_COMPLETE)) == FI_INJECT;
}

/* The part of weft_count_completion() for deferred work. */
void weft_count_deferred(const struct weft_ep *ep, struct weft_cntr *bound,
			 const struct weft_comp_info *comp, bool failed);
/*
 * Returns the CQ error details for @error, a negative errno or a negated NAK. While a failed
 * connection's operations are being completed, the error data is the peer's address.
 */
struct weft_cq_error weft_error_details(const struct weft_ep *ep, int error);
/* The part of weft_complete_tx() for errors, closing endpoints and endpoints without a CQ. */
void weft_complete_tx_slow(struct weft_ep *ep, const struct weft_comp_info *comp, int error);

/*
 * Counts a completion on @bound, the endpoint's counter for the operation, which may be NULL.
 * Deferred work is counted on its own counter, and on @bound only with FI_COMPLETION.
 */
WEFT_INLINE void weft_count_completion(const struct weft_ep *ep, struct weft_cntr *bound,
				       const struct weft_comp_info *comp, bool failed)
{
	if (weft_unlikely(comp->flags & WEFT_OP_DEFERRED))
		weft_count_deferred(ep, bound, comp, failed);
	else if (weft_likely(!ep->closing))
		weft_cntr_count(bound, failed);
}

/* Returns the CQ entry for a send, RMA or atomic operation with @flags. */
WEFT_INLINE struct fi_cq_tagged_entry weft_tx_entry(void *context, uint64_t flags)
{
	const uint64_t kind = flags & (FI_MSG | FI_TAGGED | FI_MULTICAST | WEFT_ONE_SIDED |
				       FI_READ | FI_WRITE);

	return (struct fi_cq_tagged_entry){ .op_context = context,
					    .flags = kind | (kind & WEFT_ONE_SIDED ? 0 : FI_SEND) };
}

/* Returns the endpoint's counter for a transmit operation with @flags, or NULL. */
WEFT_INLINE struct weft_cntr *weft_tx_cntr(const struct weft_ep *ep, uint64_t flags)
{
	if (flags & FI_WRITE)
		return ep->cntrs[WEFT_CNTR_WRITE];
	return ep->cntrs[flags & FI_READ ? WEFT_CNTR_READ : WEFT_CNTR_SEND];
}

/* Completes a send, RMA or atomic operation. @error is 0, a negative errno or a negated NAK. */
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
