/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/xfer/rma_common.h"

#include "api/xfer/trigger.h"

int weft_api_rma_check(struct fid_ep *fid, struct weft_rma_args *args, size_t remote_len)
{
	const uint64_t flags = args->comp.flags;
	size_t limit = flags & FI_ATOMIC ? WEFT_ATOMIC_MAX : WEFT_MSG_MAX;

	if ((flags & FI_INJECT) && args->source_count)
		limit = WEFT_INJECT_MAX;
	if (args->len > limit)
		return weft_api_error_len(args->len, limit);
	if (remote_len != args->len)
		return weft_api_error(
			EP_DATA, FI_EINVAL,
			"the local buffers hold %zu bytes, but the target ranges %zu\n", args->len,
			remote_len);
	if (flags & FI_TAGGED)
		return 0;
	return weft_raw_keys_resolve(weft_api_ep_of(fid)->domain, args->targets,
				     args->target_count);
}

ssize_t weft_api_rma_post(struct fid_ep *fid, const struct weft_rma_args *args)
{
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	ssize_t ret;

	if (weft_unlikely(args->comp.flags & FI_TRIGGER))
		return weft_api_trigger_post(
			fid, &args->comp, &(struct weft_task){ WEFT_TASK_RMA, ep, .args = args });
	engine = weft_engine_lock(&ep->member);
	if (weft_unlikely(!engine))
		return -FI_EOPBADSTATE;
	ret = weft_rma_post(ep, args);
	weft_engine_unlock(engine);
	return ret;
}
