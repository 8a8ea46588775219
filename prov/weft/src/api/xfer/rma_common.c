/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/xfer/rma_common.h"

#include "api/xfer/trigger.h"

int weft_onesided_check(struct fid_ep *fid, struct weft_rma *rma, size_t remote_len)
{
	const uint64_t flags = rma->ticket.flags;
	size_t limit = flags & FI_ATOMIC ? WEFT_ATOMIC_MAX : WEFT_MSG_MAX;

	if ((flags & FI_INJECT) && rma->source_count)
		limit = WEFT_INJECT_MAX;
	if (rma->len > limit)
		return weft_api_refuse_len(rma->len, limit);
	if (remote_len != rma->len)
		return weft_refuse(EP_DATA, FI_EINVAL, "%zu bytes here, but %zu at the target\n",
				   rma->len, remote_len);
	if (flags & FI_TAGGED)
		return 0;
	return weft_raw_keys_resolve(weft_api_ep_of(fid)->domain, rma->targets, rma->target_count);
}

ssize_t weft_onesided_post(struct fid_ep *fid, const struct weft_rma *rma)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	ssize_t ret;

	if (weft_unlikely(rma->ticket.flags & FI_TRIGGER))
		return weft_work_trigger(fid, &rma->ticket,
					 &(struct weft_task){ WEFT_TASK_REQUEST, ep, .rma = rma });
	engine = weft_enter(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	ret = weft_request_post(ep, rma);
	weft_leave(engine);
	return ret;
}
