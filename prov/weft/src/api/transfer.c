/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/transfer.h"

/* Programs pass these to say what they are doing, and they change nothing. */
#define IDLE_FLAGS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_MORE)
#define SEND_FLAGS (WEFT_TX_OP_FLAGS | FI_REMOTE_CQ_DATA)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

static WEFT_COLD int refuse_iov(const struct weft_op *op)
{
	return weft_refuse(EP_DATA, FI_EINVAL,
			   "%zu pieces: iov_limit is %d, and none may be NULL\n", op->iov_count,
			   WEFT_IOV_MAX);
}

/* A total that overflows comes out as SIZE_MAX. */
WEFT_INLINE int measure(struct weft_op *op)
{
	size_t len = 0;

	if (weft_unlikely(op->iov_count > WEFT_IOV_MAX || (op->iov_count && !op->iov)))
		return refuse_iov(op);
	for (size_t i = 0; i < op->iov_count; i++) {
		if (weft_unlikely(!op->iov[i].iov_base && op->iov[i].iov_len))
			return refuse_iov(op);
		if (__builtin_add_overflow(len, op->iov[i].iov_len, &len))
			len = SIZE_MAX;
	}
	op->len = len;
	return 0;
}

ssize_t weft_api_ring_and_leave(struct weft_chan *chan, struct weft_engine *engine)
{
	chan->device->ring(chan);
	weft_leave(engine);
	return 0;
}

ssize_t weft_api_sendv(struct fid_ep *fid, struct weft_op *op)
{
	const size_t limit = op->flags & FI_INJECT ? WEFT_INJECT_MAX : WEFT_MSG_MAX;
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	struct weft_chan *chan;
	ssize_t ret = measure(op);

	if (weft_unlikely(ret))
		return ret;
	if (weft_unlikely(op->len > limit))
		return weft_refuse(EP_DATA, FI_EMSGSIZE,
				   "%zu bytes: the limit of this call is %zu\n", op->len, limit);
	engine = weft_enter(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	chan = op->iov_count == 1 ? weft_send_short(ep, op->iov[0].iov_base, op) : NULL;
	if (chan)
		weft_chan_notify(chan);
	else
		ret = weft_send(ep, op);
	weft_leave(engine);
	return ret;
}

ssize_t weft_api_recvv(struct fid_ep *fid, struct weft_op *op)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	ssize_t ret = measure(op);

	if (weft_unlikely(ret))
		return ret;
	if (weft_unlikely((op->flags & FI_MULTI_RECV) && op->iov_count != 1))
		return weft_refuse(EP_DATA, FI_EINVAL, "FI_MULTI_RECV takes one buffer\n");
	engine = weft_enter(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	if (op->iov_count != 1 || !weft_recv_post_simple(ep, op->iov[0].iov_base, op))
		ret = weft_recv_post(ep, op);
	weft_leave(engine);
	return ret;
}

static WEFT_COLD ssize_t refuse_flags(uint64_t flags)
{
	return weft_refuse(EP_DATA, FI_EBADFLAGS, "this call cannot take the flags %#llx\n",
			   (unsigned long long)flags);
}

ssize_t weft_api_sendmsg(struct fid_ep *fid, struct weft_op *op, uint64_t flags)
{
	if (weft_unlikely(flags & ~(SEND_FLAGS | IDLE_FLAGS)))
		return refuse_flags(flags & ~(SEND_FLAGS | IDLE_FLAGS));
	op->flags |= (flags & SEND_FLAGS) | weft_ep_of(fid)->tx.forced;
	return weft_api_sendv(fid, op);
}

static int check_probe(struct weft_op *op)
{
	const uint64_t probe = op->flags & PROBE_FLAGS;

	if (probe == FI_DISCARD || probe == PROBE_FLAGS)
		return weft_refuse(EP_DATA, FI_EBADFLAGS,
				   "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM\n");
	if ((probe & FI_CLAIM) && !op->context)
		return weft_refuse(EP_DATA, FI_EINVAL, "FI_CLAIM needs a struct fi_context\n");
	/* Only a plain claim takes the payload, so the others need not describe a buffer. */
	if (probe != FI_CLAIM)
		op->iov_count = 0;
	return 0;
}

ssize_t weft_api_recvmsg(struct fid_ep *fid, struct weft_op *op, uint64_t flags)
{
	const uint64_t meant = FI_COMPLETION |
			       (op->flags & FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);
	const uint64_t unknown = flags & ~(meant | IDLE_FLAGS | FI_REMOTE_CQ_DATA | WEFT_LEVELS);
	int ret;

	if (weft_unlikely(unknown))
		return refuse_flags(unknown);
	op->flags |= (flags & meant) | weft_ep_of(fid)->rx.forced;
	ret = flags & PROBE_FLAGS ? check_probe(op) : 0;
	return ret ? ret : weft_api_recvv(fid, op);
}
