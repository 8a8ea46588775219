/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ext/persist.h"

#include "api/xfer/rma_common.h"

#define FLAGS (FI_COMPLETION | FI_FENCE | FI_TRIGGER | FI_MORE)

/* NOLINTNEXTLINE(misc-redundant-expression): they must stay so */
static_assert(FI_WEFT_REMOTE_FLUSH == WEFT_REMOTE_FLUSH, "a region's rights are the caller's");

/* Posts @args as a write. On entry its flags are only those that the application passed. */
static ssize_t post(struct fid_ep *fid, struct weft_rma_args *args)
{
	int ret;

	if (!fid || !weft_is_ep_handle(&fid->fid) || !(weft_ep_handle_of(fid)->sides & FI_SEND))
		return weft_api_error(EP_DATA, FI_EINVAL,
				      "this call takes an endpoint of weft's that can transmit\n");
	args->comp.flags |= FI_RMA | FI_WRITE | weft_ep_of(fid)->tx.forced_flags;
	ret = weft_raw_keys_resolve(weft_api_ep_of(fid)->domain, args->targets, args->target_count);
	return ret ? ret : weft_api_rma_post(fid, args);
}

static ssize_t flush(struct fid_ep *ep, fi_addr_t dest, uint64_t addr, size_t len, uint64_t key,
		     enum fi_weft_flush_type type, uint64_t flags, void *context)
{
	struct weft_rma_args args = {
		.comp = { context, flags, NULL },
		.persist = WEFT_PERSIST_FLUSH,
		.target_count = 1,
		.targets[0] = { key, 0, addr,
				len == FI_WEFT_WHOLE_REGION ? WEFT_WHOLE_REGION : len },
		.addr = dest,
	};

	if (flags & ~FLAGS)
		return weft_api_error_flags(flags & ~FLAGS);
	if (type != FI_WEFT_FLUSH_VISIBLE && type != FI_WEFT_FLUSH_PERSISTENT)
		return weft_api_error(EP_DATA, FI_EINVAL, "there is no flush of type %d\n", type);
	if (type == FI_WEFT_FLUSH_PERSISTENT)
		args.persist |= WEFT_PERSIST_COMMIT;
	return post(ep, &args);
}

static ssize_t atomic_write(struct fid_ep *ep, uint64_t value, fi_addr_t dest, uint64_t addr,
			    uint64_t key, uint64_t flags, void *context)
{
	struct weft_rma_args args = {
		.comp = { context, flags, NULL },
		.persist = WEFT_PERSIST_ATOMIC_WRITE,
		.target_count = 1,
		.targets[0] = { key, 0, addr, sizeof(value) },
		.addr = dest,
		.data = value,
	};

	if (flags & ~(FLAGS | FI_COMMIT_COMPLETE))
		return weft_api_error_flags(flags & ~(FLAGS | FI_COMMIT_COMPLETE));
	return post(ep, &args);
}

static ssize_t resume(struct fid_ep *ep, fi_addr_t dest)
{
	/* This private context keeps fi_cancel() from ever matching the operation. */
	struct weft_rma_args args = { .comp.context = &weft_persist_ops,
				      .persist = WEFT_PERSIST_RESUME,
				      .addr = dest };

	return post(ep, &args);
}

struct fi_weft_ops_rma weft_persist_ops = {
	.size = sizeof(weft_persist_ops),
	.flush = flush,
	.atomic_write = atomic_write,
	.resume = resume,
};
