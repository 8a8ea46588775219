/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Code shared by the fi_msg(3) and fi_tagged(3) calls. Each call inlines the fast path, with its
 * constant arguments folded in, and leaves everything else to one out-of-line function.
 */
#ifndef WEFT_API_XFER_MSG_COMMON_H
#define WEFT_API_XFER_MSG_COMMON_H

#include "api/mr/desc.h"
#include "proto/msg/recv.h"
#include "proto/msg/send.h"

#define WEFT_SEND_FLAGS (WEFT_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE)

/* Validate the @flags of a call such as fi_sendmsg() or fi_recvmsg(), and add them to op->flags. */
int weft_api_send_flags(struct weft_op *op, uint64_t flags);
int weft_api_recv_flags(struct weft_op *op, uint64_t flags);
/* Validate the buffers and descriptors of a send or a receive, and set op->len. */
int weft_api_check_send(struct fid_ep *fid, struct weft_op *op, void *const *desc);
int weft_api_check_recv(struct fid_ep *fid, struct weft_op *op, void *const *desc);

/* The general path: validate a send or a receive, and post it. */
ssize_t weft_api_sendv(struct fid_ep *fid, struct weft_op *op, void *const *desc);
ssize_t weft_api_recvv(struct fid_ep *fid, struct weft_op *op, void *const *desc);
ssize_t weft_api_sendmsg(struct fid_ep *fid, struct weft_op *op, void *const *desc, uint64_t flags);
ssize_t weft_api_recvmsg(struct fid_ep *fid, struct weft_op *op, void *const *desc, uint64_t flags);

WEFT_COLD void weft_api_log_bad_iov(size_t count);
/* Log, and return -FI_EMSGSIZE and -FI_EBADFLAGS respectively. */
WEFT_COLD int weft_api_error_len(size_t len, size_t limit);
WEFT_COLD int weft_api_error_flags(uint64_t flags);

/*
 * Notifies the peer of @chan, unlocks @engine and returns 0. It is out of line, so that the fast
 * path can end in a tail call.
 */
ssize_t weft_api_notify_and_unlock(struct weft_chan *chan, struct weft_engine *engine);

WEFT_INLINE struct weft_ep *weft_ep_of(struct fid_ep *fid)
{
	return &weft_api_ep_of(fid)->ep;
}

/*
 * Validates @iov, and sets *@total to its length in bytes, or to SIZE_MAX on overflow. Returns 0 or
 * -FI_EINVAL.
 */
WEFT_INLINE int weft_api_check_iov(const struct iovec *iov, size_t count, size_t *total)
{
	size_t len = 0;
	bool valid = count <= WEFT_IOV_MAX && (iov || !count);

	for (size_t i = 0; valid && i < count; i++) {
		valid = iov[i].iov_base || !iov[i].iov_len;
		len = weft_add_saturating(len, iov[i].iov_len);
	}
	*total = len;
	if (weft_likely(valid))
		return 0;
	weft_api_log_bad_iov(count);
	return -FI_EINVAL;
}

WEFT_INLINE struct weft_op weft_op_of_msg(const struct fi_msg *msg)
{
	return (struct weft_op){ .iov = msg->msg_iov,
				 .iov_count = msg->iov_count,
				 .addr = msg->addr,
				 .data = msg->data,
				 .context = msg->context,
				 .flags = FI_MSG };
}

WEFT_INLINE struct weft_op weft_op_of_tagged(const struct fi_msg_tagged *msg)
{
	return (struct weft_op){ .iov = msg->msg_iov,
				 .iov_count = msg->iov_count,
				 .addr = msg->addr,
				 .tag = msg->tag,
				 .ignore = msg->ignore,
				 .data = msg->data,
				 .context = msg->context,
				 .flags = FI_TAGGED };
}

/* Returns the flags of a transmit call that takes none: @own plus the handle's defaults. */
WEFT_INLINE uint64_t weft_tx_flags(struct fid_ep *fid, uint64_t own)
{
	const uint64_t defaults = atomic_load_explicit(&weft_ep_handle_of(fid)->tx_flags,
						       memory_order_relaxed);

	return own |
	       ((defaults | weft_ep_of(fid)->tx.forced_flags) & (WEFT_TX_OP_FLAGS | FI_MULTICAST));
}

WEFT_INLINE uint64_t weft_rx_flags(struct fid_ep *fid, uint64_t kind)
{
	const uint64_t defaults = atomic_load_explicit(&weft_ep_handle_of(fid)->rx_flags,
						       memory_order_relaxed) |
				  weft_ep_of(fid)->rx.forced_flags;

	return kind | (defaults & (kind == FI_MSG ? WEFT_RX_OP_FLAGS : FI_COMPLETION | FI_TRIGGER));
}

WEFT_INLINE struct weft_engine *weft_api_lock_fast(struct fid_ep *fid, const void *desc)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);

	return weft_desc_skips_check(ep, desc) ? weft_engine_lock_fast(&ep->ep.member) : NULL;
}

/*
 * Sends one buffer, by the fast path if possible. @op is passed by value, so that the fast path
 * never has to store it in memory.
 */
WEFT_INLINE ssize_t weft_api_send(struct fid_ep *fid, const void *buf, void *desc,
				  struct weft_op op)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine = weft_api_lock_fast(fid, desc);

	if (weft_likely(engine)) {
		struct weft_chan *chan = weft_send_short(ep, buf, &op);

		if (weft_likely(chan) && weft_chan_needs_notify(chan))
			return weft_api_notify_and_unlock(chan, engine);
		weft_engine_unlock_fast(engine);
		if (weft_likely(chan))
			return 0;
	}
	return weft_api_sendv(fid,
			      &(struct weft_op){ &(struct iovec){ (void *)buf, op.len }, 1, op.len,
						 op.addr, op.tag, 0, op.data, op.context, op.flags,
						 NULL },
			      (void *[]){ desc });
}

WEFT_INLINE ssize_t weft_api_recv(struct fid_ep *fid, void *buf, void *desc, struct weft_op op)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine = weft_api_lock_fast(fid, desc);

	if (weft_likely(engine)) {
		const bool posted = weft_recv_post_simple(ep, buf, &op);

		weft_engine_unlock_fast(engine);
		if (weft_likely(posted))
			return 0;
	}
	return weft_api_recvv(fid,
			      &(struct weft_op){ &(struct iovec){ buf, op.len }, 1, op.len, op.addr,
						 op.tag, op.ignore, 0, op.context, op.flags, NULL },
			      (void *[]){ desc });
}

#endif
