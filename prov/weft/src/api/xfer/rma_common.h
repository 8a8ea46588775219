/* SPDX-License-Identifier: BSD-2-Clause */
/* What the fi_rma(3) and fi_atomic(3) calls share with each other, and with deferred work. */
#ifndef WEFT_API_XFER_RMA_COMMON_H
#define WEFT_API_XFER_RMA_COMMON_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "api/mr/raw_key.h"
#include "api/xfer/msg_common.h"
#include "proto/rma/rma_op.h"

/* One vector of a call. */
struct weft_ioc_vec {
	const struct fi_ioc *iov;
	void **desc;
	size_t count;
};

/* The three families of fi_atomic(3). */
enum weft_atomic_family { WEFT_FAMILY_BASE, WEFT_FAMILY_FETCH, WEFT_FAMILY_COMPARE };

struct weft_atomic_call {
	enum weft_atomic_family family;
	const struct fi_msg_atomic *msg;
	struct weft_ioc_vec compare;
	struct weft_ioc_vec result;
};

/* These check every argument, and fill in @rma. @flags are the operation's. */
int weft_api_rma_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			 const struct fi_msg_rma *msg, uint64_t flags);
int weft_api_atomic_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			    const struct weft_atomic_call *call, uint64_t flags);

/* Makes the last checks of either. */
int weft_api_rma_check(struct fid_ep *fid, struct weft_rma_args *args, size_t remote_len);
/* Posts it, or has it wait for its trigger. */
ssize_t weft_api_rma_post(struct fid_ep *fid, const struct weft_rma_args *args);

int weft_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags);

WEFT_INLINE uint64_t weft_family_flags(enum weft_atomic_family family)
{
	return FI_ATOMIC | (family == WEFT_FAMILY_BASE ? FI_WRITE : FI_READ);
}

/* Turns the flags of a msg call into those of an operation of the given @kind. */
WEFT_INLINE int weft_api_rma_flags(uint64_t *flags, uint64_t kind)
{
	const uint64_t ignored = WEFT_ONE_SIDED | FI_READ | FI_WRITE | FI_SEND | FI_RECV;
	const uint64_t supported = WEFT_SEND_FLAGS | FI_MORE | (kind & FI_ATOMIC ? FI_TAGGED : 0);

	if (weft_unlikely(*flags & ~(supported | ignored)))
		return weft_api_error_flags(*flags & ~(supported | ignored));
	*flags = (*flags & supported) | kind;
	/* A read has nothing to inject, and tells its target nothing. */
	if (kind == (FI_RMA | FI_READ))
		*flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	return 0;
}

/* The common case, for buffers whose descriptors are idle. False means only "not so". */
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
