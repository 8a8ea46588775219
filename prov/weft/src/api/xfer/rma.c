/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_rma(3) calls. A short transfer of one buffer takes an inlined fast path. */
#include "api/xfer/rma_common.h"

#define READ (FI_RMA | FI_READ)
#define WRITE (FI_RMA | FI_WRITE)

int weft_api_rma_prepare(struct fid_ep *fid, struct weft_rma_args *args,
			 const struct fi_msg_rma *msg, uint64_t flags)
{
	struct iovec *local = flags & FI_READ ? args->results : args->sources;
	size_t remote_len = 0;
	int ret = weft_api_check_iov(msg->msg_iov, msg->iov_count, &args->len);

	if (!ret)
		ret = weft_descs_check(weft_api_ep_of(fid), msg->msg_iov, msg->desc, msg->iov_count,
				       flags & (FI_READ | FI_WRITE | FI_INJECT));
	if (ret)
		return ret;
	if (msg->rma_iov_count > WEFT_TARGETS_MAX || (msg->rma_iov_count && !msg->rma_iov))
		return weft_api_error(EP_DATA, FI_EINVAL, "%zu targets: rma_iov_limit is %d\n",
				      msg->rma_iov_count, WEFT_TARGETS_MAX);

	args->comp = (struct weft_comp_info){ msg->context, flags, NULL };
	args->atomic = (struct weft_atomic){ 0 };
	args->persist = 0;
	args->addr = msg->addr;
	args->data = msg->data;
	args->result_count = flags & FI_READ ? (uint8_t)msg->iov_count : 0;
	args->source_count = (uint8_t)(msg->iov_count - args->result_count);
	args->target_count = (uint8_t)msg->rma_iov_count;
	for (size_t i = 0; i < msg->iov_count; i++)
		local[i] = msg->msg_iov[i];
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *target = &msg->rma_iov[i];

		args->targets[i] = (struct weft_rma_iov){ target->key, 0, target->addr,
							  target->len };
		remote_len = weft_add_saturating(remote_len, target->len);
	}
	return weft_api_rma_check(fid, args, remote_len);
}

static WEFT_NOINLINE ssize_t post(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	struct weft_rma_args args;
	const int ret = weft_api_rma_prepare(fid, &args, msg, flags);

	return ret ? ret : weft_api_rma_post(fid, &args);
}

/*
 * Posts a read or write of one buffer, by the fast path if possible. @args is passed by value, so
 * that the fast path never has to store it in memory.
 */
WEFT_INLINE ssize_t post_one(struct fid_ep *fid, const void *buf, void *desc,
			     struct weft_rma_short_args args)
{
	args.source = buf;
	args.result = (void *)buf;
	if (weft_likely(buf && weft_desc_skips_check(weft_api_ep_of(fid), desc) &&
			weft_api_rma_post_fast(fid, &args)))
		return 0;
	return post(fid,
		    &(struct fi_msg_rma){ &(struct iovec){ (void *)buf, args.len },
					  (void *[]){ desc }, 1, args.addr,
					  &(struct fi_rma_iov){ args.raddr, args.len, args.key }, 1,
					  args.context, args.data },
		    args.flags);
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
			     uint64_t kind)
{
	const int ret = weft_api_rma_flags(&flags, kind);

	if (weft_unlikely(ret))
		return ret;
	flags |= weft_ep_of(fid)->tx.forced_flags;
	if (weft_api_ep_of(fid)->needs_descs || msg->iov_count != 1 || msg->rma_iov_count != 1 ||
	    !msg->msg_iov || !msg->rma_iov || msg->msg_iov->iov_len != msg->rma_iov->len)
		return post(fid, msg, flags);
	return post_one(fid, msg->msg_iov->iov_base, weft_desc_at(msg->desc, 0),
			(struct weft_rma_short_args){ msg->addr, msg->context, flags,
						      msg->rma_iov->key, msg->rma_iov->addr,
						      msg->rma_iov->len, .data = msg->data });
}

WEFT_INLINE uint64_t read_flags(struct fid_ep *fid)
{
	return weft_tx_flags(fid, READ) & ~FI_INJECT;
}

static ssize_t post_vector(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   const struct weft_rma_short_args *args)
{
	struct fi_rma_iov target = { args->raddr, 0, args->key };
	const struct fi_msg_rma msg = {
		iov, desc, count, args->addr, &target, 1, args->context, 0
	};
	const int ret = weft_api_check_iov(iov, count, &target.len);

	return ret ? ret : post(fid, &msg, args->flags);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			uint64_t raddr, uint64_t key, void *context)
{
	return post_one(ep, buf, desc,
			(struct weft_rma_short_args){ addr, context, read_flags(ep), key, raddr,
						      .len = len });
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, uint64_t raddr, uint64_t key, void *context)
{
	return post_vector(ep, iov, desc, count,
			   &(struct weft_rma_short_args){ addr, context, read_flags(ep), key,
							  .raddr = raddr });
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, READ);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t addr,
			 uint64_t raddr, uint64_t key, void *context)
{
	return post_one(ep, buf, desc,
			(struct weft_rma_short_args){ addr, context, weft_tx_flags(ep, WRITE), key,
						      raddr, .len = len });
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t addr, uint64_t raddr, uint64_t key, void *context)
{
	return post_vector(ep, iov, desc, count,
			   &(struct weft_rma_short_args){ addr, context, weft_tx_flags(ep, WRITE),
							  key, .raddr = raddr });
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, WRITE);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr,
			  uint64_t raddr, uint64_t key)
{
	return post_one(ep, buf, NULL,
			(struct weft_rma_short_args){ addr, NULL, WRITE | FI_INJECT, key, raddr,
						      .len = len });
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t addr, uint64_t raddr, uint64_t key,
			     void *context)
{
	const uint64_t flags = weft_tx_flags(ep, WRITE | FI_REMOTE_CQ_DATA);

	return post_one(ep, buf, desc,
			(struct weft_rma_short_args){ addr, context, flags, key, raddr, len,
						      .data = data });
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr, uint64_t raddr, uint64_t key)
{
	const uint64_t flags = WRITE | FI_INJECT | FI_REMOTE_CQ_DATA;

	return post_one(ep, buf, NULL,
			(struct weft_rma_short_args){ addr, NULL, flags, key, raddr, len,
						      .data = data });
}

struct fi_ops_rma weft_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
