/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_rma(3) calls. */
#include "api/xfer/rma_common.h"

#define READ (FI_RMA | FI_READ)
#define WRITE (FI_RMA | FI_WRITE)

int weft_rma_prepare(struct fid_ep *fid, struct weft_rma *rma, const struct fi_msg_rma *msg,
		     uint64_t flags)
{
	struct iovec *local = flags & FI_READ ? rma->results : rma->sources;
	size_t remote_len = 0;
	int ret = weft_api_measure(msg->msg_iov, msg->iov_count, &rma->len);

	if (!ret)
		ret = weft_descs_check(weft_api_ep_of(fid), msg->msg_iov, msg->desc, msg->iov_count,
				       flags & (FI_READ | FI_WRITE | FI_INJECT));
	if (ret)
		return ret;
	if (msg->rma_iov_count > WEFT_TARGETS_MAX || (msg->rma_iov_count && !msg->rma_iov))
		return weft_refuse(EP_DATA, FI_EINVAL, "%zu targets: rma_iov_limit is %d\n",
				   msg->rma_iov_count, WEFT_TARGETS_MAX);

	rma->ticket = (struct weft_ticket){ msg->context, flags, NULL };
	rma->atomic = (struct weft_atomic){ 0 };
	rma->terms = 0;
	rma->addr = msg->addr;
	rma->data = msg->data;
	rma->result_count = flags & FI_READ ? (uint8_t)msg->iov_count : 0;
	rma->source_count = (uint8_t)(msg->iov_count - rma->result_count);
	rma->target_count = (uint8_t)msg->rma_iov_count;
	for (size_t i = 0; i < msg->iov_count; i++)
		local[i] = msg->msg_iov[i];
	for (size_t i = 0; i < msg->rma_iov_count; i++) {
		const struct fi_rma_iov *target = &msg->rma_iov[i];

		rma->targets[i] = (struct weft_target){ target->key, 0, target->addr, target->len };
		remote_len = weft_add_or_max(remote_len, target->len);
	}
	return weft_onesided_check(fid, rma, remote_len);
}

static WEFT_NOINLINE ssize_t post(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	struct weft_rma rma;
	const int ret = weft_rma_prepare(fid, &rma, msg, flags);

	return ret ? ret : weft_onesided_post(fid, &rma);
}

/* @brief is passed by value, so that the common case never has to store it. */
WEFT_INLINE ssize_t post_one(struct fid_ep *fid, const void *buf, void *desc,
			     struct weft_brief brief)
{
	brief.source = buf;
	brief.result = (void *)buf;
	if (weft_likely(buf && weft_desc_idle(weft_api_ep_of(fid), desc) &&
			weft_onesided_short(fid, &brief)))
		return 0;
	return post(fid,
		    &(struct fi_msg_rma){ &(struct iovec){ (void *)buf, brief.len },
					  (void *[]){ desc }, 1, brief.addr,
					  &(struct fi_rma_iov){ brief.at, brief.len, brief.key }, 1,
					  brief.context, brief.data },
		    brief.flags);
}

WEFT_INLINE ssize_t post_msg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
			     uint64_t kind)
{
	const int ret = weft_onesided_flags(&flags, kind);

	if (weft_unlikely(ret))
		return ret;
	flags |= weft_ep_of(fid)->tx.forced;
	if (weft_api_ep_of(fid)->needs_descs || msg->iov_count != 1 || msg->rma_iov_count != 1 ||
	    !msg->msg_iov || !msg->rma_iov || msg->msg_iov->iov_len != msg->rma_iov->len)
		return post(fid, msg, flags);
	return post_one(fid, msg->msg_iov->iov_base, weft_desc_at(msg->desc, 0),
			(struct weft_brief){ msg->addr, msg->context, flags, msg->rma_iov->key,
					     msg->rma_iov->addr, msg->rma_iov->len,
					     .data = msg->data });
}

WEFT_INLINE uint64_t read_flags(struct fid_ep *fid)
{
	return weft_tx_flags(fid, READ) & ~FI_INJECT;
}

static ssize_t post_vector(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   const struct weft_brief *brief)
{
	struct fi_rma_iov target = { brief->at, 0, brief->key };
	const struct fi_msg_rma msg = {
		iov, desc, count, brief->addr, &target, 1, brief->context, 0
	};
	const int ret = weft_api_measure(iov, count, &target.len);

	return ret ? ret : post(fid, &msg, brief->flags);
}

static ssize_t rma_read(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			uint64_t at, uint64_t key, void *context)
{
	return post_one(ep, buf, desc,
			(struct weft_brief){ addr, context, read_flags(ep), key, at, .len = len });
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, uint64_t at, uint64_t key, void *context)
{
	return post_vector(ep, iov, desc, count,
			   &(struct weft_brief){ addr, context, read_flags(ep), key, .at = at });
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, READ);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t addr,
			 uint64_t at, uint64_t key, void *context)
{
	return post_one(ep, buf, desc,
			(struct weft_brief){ addr, context, weft_tx_flags(ep, WRITE), key, at,
					     .len = len });
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t addr, uint64_t at, uint64_t key, void *context)
{
	return post_vector(ep, iov, desc, count,
			   &(struct weft_brief){ addr, context, weft_tx_flags(ep, WRITE), key,
						 .at = at });
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_msg(ep, msg, flags, WRITE);
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr,
			  uint64_t at, uint64_t key)
{
	return post_one(ep, buf, NULL,
			(struct weft_brief){ addr, NULL, WRITE | FI_INJECT, key, at, .len = len });
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t addr, uint64_t at, uint64_t key,
			     void *context)
{
	const uint64_t flags = weft_tx_flags(ep, WRITE | FI_REMOTE_CQ_DATA);

	return post_one(ep, buf, desc,
			(struct weft_brief){ addr, context, flags, key, at, len, .data = data });
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr, uint64_t at, uint64_t key)
{
	const uint64_t flags = WRITE | FI_INJECT | FI_REMOTE_CQ_DATA;

	return post_one(ep, buf, NULL,
			(struct weft_brief){ addr, NULL, flags, key, at, len, .data = data });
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
