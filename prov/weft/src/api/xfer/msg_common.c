/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/xfer/msg_common.h"

#include "api/xfer/trigger.h"
#include "proto/ep/tx_dispatch.h"

/* Flags that programs pass to describe the call, and that have no effect. */
#define IGNORED_FLAGS (FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_MORE)
#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

void weft_api_log_bad_iov(size_t count)
{
	weft_warn(EP_DATA, "%zu iovecs: iov_limit is %d, and none may be NULL\n", count,
		  WEFT_IOV_MAX);
}

int weft_api_error_len(size_t len, size_t limit)
{
	return weft_api_error(EP_DATA, FI_EMSGSIZE, "%zu bytes: the limit of this call is %zu\n",
			      len, limit);
}

int weft_api_error_flags(uint64_t flags)
{
	return weft_api_error(EP_DATA, FI_EBADFLAGS, "this call cannot take the flags %#llx\n",
			      (unsigned long long)flags);
}

ssize_t weft_api_notify_and_unlock(struct weft_chan *chan, struct weft_engine *engine)
{
	chan->device->notify(chan);
	weft_engine_unlock(engine);
	return 0;
}

WEFT_INLINE int check_descs(struct fid_ep *fid, const struct weft_op *op, void *const *desc,
			    uint64_t access)
{
	const struct weft_api_ep *ep = weft_api_ep_of(fid);

	if (weft_likely(op->iov_count == 1 && weft_desc_skips_check(ep, weft_desc_at(desc, 0))))
		return 0;
	return weft_descs_check(ep, op->iov, desc, op->iov_count, access);
}

WEFT_INLINE int check_send(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	const size_t limit = op->flags & FI_INJECT ? WEFT_INJECT_MAX : weft_ep_of(fid)->msg_max;
	const int ret = weft_api_check_iov(op->iov, op->iov_count, &op->len);

	if (weft_unlikely(ret))
		return ret;
	if (weft_unlikely(op->len > limit))
		return weft_api_error_len(op->len, limit);
	return check_descs(fid, op, desc, FI_SEND | (op->flags & FI_INJECT));
}

/*
 * Programs written for the tcp provider post a NULL buffer with a length where they expect an empty
 * message. On FI_EP_MSG or a shared receive context, that becomes a receive of 0 bytes.
 */
static WEFT_COLD bool allows_null_buffer(struct fid_ep *fid, const struct weft_op *op)
{
	return !(op->flags & FI_MULTI_RECV) &&
	       (weft_ep_of(fid)->attr.kind == WEFT_EP_MSG || fid->fid.fclass == FI_CLASS_SRX_CTX);
}

WEFT_INLINE int check_recv(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	if (weft_unlikely(op->iov_count == 1 && op->iov && !op->iov->iov_base) &&
	    allows_null_buffer(fid, op))
		op->iov_count = 0;
	if (weft_unlikely(weft_api_check_iov(op->iov, op->iov_count, &op->len)))
		return -FI_EINVAL;
	if (weft_unlikely((op->flags & FI_MULTI_RECV) && op->iov_count != 1))
		return weft_api_error(EP_DATA, FI_EINVAL, "FI_MULTI_RECV takes one buffer\n");
	return check_descs(fid, op, desc, FI_RECV);
}

int weft_api_check_send(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	return check_send(fid, op, desc);
}

int weft_api_check_recv(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	return check_recv(fid, op, desc);
}

static WEFT_NOINLINE int trigger(struct fid_ep *fid, const struct weft_op *op,
				 enum weft_task_kind kind)
{
	const struct weft_comp_info comp = weft_op_comp_info(op);

	return weft_api_trigger_post(fid, &comp,
				     &(struct weft_task){ kind, weft_ep_of(fid), .op = op });
}

ssize_t weft_api_sendv(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	struct weft_chan *chan;
	ssize_t ret = check_send(fid, op, desc);

	if (weft_unlikely(ret))
		return ret;
	if (weft_unlikely(op->flags & FI_TRIGGER))
		return trigger(fid, op, WEFT_TASK_SEND);
	engine = weft_engine_lock(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	chan = op->iov_count == 1 ? weft_send_short(ep, op->iov[0].iov_base, op) : NULL;
	if (chan)
		weft_chan_notify(chan);
	else
		ret = weft_send(ep, op);
	weft_engine_unlock(engine);
	return ret;
}

ssize_t weft_api_recvv(struct fid_ep *fid, struct weft_op *op, void *const *desc)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	ssize_t ret = check_recv(fid, op, desc);

	if (weft_unlikely(ret))
		return ret;
	if (weft_unlikely(op->flags & FI_TRIGGER))
		return trigger(fid, op, WEFT_TASK_RECV);
	engine = weft_engine_lock(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	if (op->iov_count != 1 || !weft_recv_post_simple(ep, op->iov[0].iov_base, op))
		ret = weft_recv_post(ep, op);
	weft_engine_unlock(engine);
	return ret;
}

int weft_api_send_flags(struct weft_op *op, uint64_t flags)
{
	const uint64_t supported = WEFT_SEND_FLAGS | FI_MULTICAST;

	if (weft_unlikely(flags & ~(supported | IGNORED_FLAGS)))
		return weft_api_error_flags(flags & ~(supported | IGNORED_FLAGS));
	op->flags |= flags & supported;
	return 0;
}

static int check_probe(struct weft_op *op)
{
	const uint64_t probe = op->flags & PROBE_FLAGS;

	if (probe == FI_DISCARD || probe == PROBE_FLAGS)
		return weft_api_error(EP_DATA, FI_EBADFLAGS,
				      "FI_DISCARD goes with one of FI_PEEK and FI_CLAIM\n");
	if ((probe & FI_CLAIM) && !op->context)
		return weft_api_error(EP_DATA, FI_EINVAL, "FI_CLAIM needs a struct fi_context\n");
	/* Only FI_CLAIM by itself receives the payload, so the other probes ignore the buffers. */
	if (probe != FI_CLAIM)
		op->iov_count = 0;
	return 0;
}

int weft_api_recv_flags(struct weft_op *op, uint64_t flags)
{
	const uint64_t supported = FI_COMPLETION | FI_TRIGGER | WEFT_AUTH_KEY |
				   (op->flags & FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);
	const uint64_t unknown = flags & ~(supported | IGNORED_FLAGS | FI_REMOTE_CQ_DATA |
					   WEFT_COMPLETION_LEVELS);

	if (weft_unlikely(unknown))
		return weft_api_error_flags(unknown);
	op->flags |= flags & supported;
	return flags & PROBE_FLAGS ? check_probe(op) : 0;
}

ssize_t weft_api_sendmsg(struct fid_ep *fid, struct weft_op *op, void *const *desc, uint64_t flags)
{
	const int ret = weft_api_send_flags(op, flags | weft_ep_of(fid)->tx.forced_flags);

	return ret ? ret : weft_api_sendv(fid, op, desc);
}

ssize_t weft_api_recvmsg(struct fid_ep *fid, struct weft_op *op, void *const *desc, uint64_t flags)
{
	const int ret = weft_api_recv_flags(op, flags | weft_ep_of(fid)->rx.forced_flags);

	return ret ? ret : weft_api_recvv(fid, op, desc);
}
