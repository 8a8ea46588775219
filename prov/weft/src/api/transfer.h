/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The bodies of the fi_msg(3) and fi_tagged(3) calls. Each call inlines the common case, with its
 * constant arguments folded in, and leaves everything else to one function out of line.
 */
#ifndef WEFT_API_TRANSFER_H
#define WEFT_API_TRANSFER_H

#include "api/objects.h"
#include "proto/recv.h"
#include "proto/send.h"

/* These check every argument, and set op->len. */
ssize_t weft_api_sendv(struct fid_ep *fid, struct weft_op *op);
ssize_t weft_api_recvv(struct fid_ep *fid, struct weft_op *op);

/* The same for the calls that take flags, which are added to those in @op. */
ssize_t weft_api_sendmsg(struct fid_ep *fid, struct weft_op *op, uint64_t flags);
ssize_t weft_api_recvmsg(struct fid_ep *fid, struct weft_op *op, uint64_t flags);

/* Returns 0. */
ssize_t weft_api_ring_and_leave(struct weft_chan *chan, struct weft_engine *engine);

WEFT_INLINE struct weft_ep *weft_ep_of(struct fid_ep *fid)
{
	return &weft_container(fid, struct weft_api_ep, fid)->ep;
}

/* The flags of a call that takes none. */
WEFT_INLINE uint64_t weft_tx_flags(struct fid_ep *fid, uint64_t own)
{
	const uint64_t defaults = atomic_load_explicit(&weft_ep_of(fid)->tx.op_flags,
						       memory_order_relaxed);

	return own | (defaults & WEFT_TX_OP_FLAGS);
}

WEFT_INLINE uint64_t weft_rx_flags(struct fid_ep *fid, uint64_t kind)
{
	const uint64_t defaults = atomic_load_explicit(&weft_ep_of(fid)->rx.op_flags,
						       memory_order_relaxed);

	return kind | (defaults & (kind == FI_MSG ? WEFT_RX_OP_FLAGS : FI_COMPLETION));
}

/* @op is passed by value, so that the common case never has to store it. */
WEFT_INLINE ssize_t weft_api_send(struct fid_ep *fid, const void *buf, struct weft_op op)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine = weft_enter_quickly(&ep->member);

	if (weft_likely(engine)) {
		struct weft_chan *chan = weft_send_short(ep, buf, &op);

		if (weft_likely(chan) && weft_chan_must_ring(chan))
			return weft_api_ring_and_leave(chan, engine);
		weft_leave(engine);
		if (weft_likely(chan))
			return 0;
	}
	return weft_api_sendv(fid, &(struct weft_op){ &(struct iovec){ (void *)buf, op.len }, 1,
						      op.len, op.addr, op.tag, 0, op.data,
						      op.context, op.flags });
}

WEFT_INLINE ssize_t weft_api_recv(struct fid_ep *fid, void *buf, struct weft_op op)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine = weft_enter_quickly(&ep->member);

	if (weft_likely(engine)) {
		const bool posted = weft_recv_post_simple(ep, buf, &op);

		weft_leave(engine);
		if (weft_likely(posted))
			return 0;
	}
	return weft_api_recvv(fid,
			      &(struct weft_op){ &(struct iovec){ buf, op.len }, 1, op.len, op.addr,
						 op.tag, op.ignore, 0, op.context, op.flags });
}

#endif
