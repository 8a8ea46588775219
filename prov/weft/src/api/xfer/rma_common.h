/* SPDX-License-Identifier: BSD-2-Clause */
/* Code shared by the fi_rma(3) and fi_atomic(3) calls, and by their deferred forms. */
#ifndef WEFT_API_XFER_RMA_COMMON_H
#define WEFT_API_XFER_RMA_COMMON_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "api/mr/raw_key.h"
#include "api/xfer/msg_common.h"
#include "proto/rma/rma_op.h"

/* A vector of an atomic's local buffers, with their descriptors. */
struct weft_ioc_vec {
	const struct fi_ioc *iov;
	void **desc;
	size_t count;
};

/* The three families of calls: fi_atomic(), fi_fetch_atomic() and fi_compare_atomic(). */
enum weft_atomic_family { WEFT_FAMILY_BASE, WEFT_FAMILY_FETCH, WEFT_FAMILY_COMPARE };

struct weft_atomic_call {
	enum weft_atomic_family family;
	const struct fi_msg_atomic *msg;
	struct weft_ioc_vec compare;
	struct weft_ioc_vec result;
};

/*
 * Validate all arguments of an RMA or an atomic, and fill in @args. @flags are the operation's
 * final flags, with its type and direction.
 */
int weft_api_rma_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			 const struct fi_msg_rma *msg, uint64_t flags);
int weft_api_atomic_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			    const struct weft_atomic_call *call, uint64_t flags);

/*
 * The last step of preparing @args: checks its length against the limit and against @remote_len,
 * and resolves raw keys.
 */
int weft_api_rma_check(struct fid_ep *fid, struct weft_rma_args *args, size_t remote_len);
/* Posts a prepared operation or, with FI_TRIGGER, queues it on its counter. */
ssize_t weft_api_rma_post(struct fid_ep *fid, const struct weft_rma_args *args);

int weft_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags);

WEFT_INLINE uint64_t weft_family_flags(enum weft_atomic_family family)
{
	return FI_ATOMIC | (family == WEFT_FAMILY_BASE ? FI_WRITE : FI_READ);
}

/*
 * Validates the *@flags of a call such as fi_writemsg(), and turns them into those of an operation
 * of @kind.
 */
WEFT_INLINE int weft_api_rma_flags(uint64_t *flags, uint64_t kind)
{
	const uint64_t ignored = WEFT_ONE_SIDED | FI_READ | FI_WRITE | FI_SEND | FI_RECV;
	const uint64_t supported = WEFT_SEND_FLAGS | FI_MORE | (kind & FI_ATOMIC ? FI_TAGGED : 0);

	if (weft_unlikely(*flags & ~(supported | ignored)))
		return weft_api_error_flags(*flags & ~(supported | ignored));
	*flags = (*flags & supported) | kind;
	/* A read has no data to inject, and delivers no CQ data to its target. */
	if (kind == (FI_RMA | FI_READ))
		*flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	return 0;
}

/*
 * The fast path of a short RMA or atomic whose descriptors need no check. Returns false if it does
 * not apply; the caller then takes the general path, which reports any error.
 */
WEFT_INLINE bool weft_api_rma_post_fast(struct fid_ep *fid, const struct weft_rma_short_args *args)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);
	struct weft_engine *engine;
	bool sent;

	if (weft_unlikely(!weft_raw_keys_unused(ep->domain)))
		return false;
	engine = weft_engine_lock(&ep->ep.member);
	if (weft_unlikely(!engine))
		return false;
	sent = weft_rma_post_short(&ep->ep, args);
	weft_engine_unlock_fast(engine);
	return sent;
}

#endif
