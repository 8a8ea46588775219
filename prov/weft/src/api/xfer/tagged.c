/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_tagged(3) calls. */
#include "api/xfer/msg_common.h"

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return weft_api_recv(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .tag = tag,
					       .ignore = ignore,
					       .context = context,
					       .flags = weft_rx_flags(ep, FI_TAGGED) });
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, uint64_t ignore, void *context)
{
	struct weft_op op = { iov,
			      count,
			      .addr = addr,
			      .tag = tag,
			      .ignore = ignore,
			      .context = context,
			      .flags = weft_rx_flags(ep, FI_TAGGED) };

	return weft_api_recvv(ep, &op, desc);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct weft_op op = weft_op_of_tagged(msg);

	return weft_api_recvmsg(ep, &op, msg->desc, flags);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, uint64_t tag, void *context)
{
	return weft_api_send(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .tag = tag,
					       .context = context,
					       .flags = weft_tx_flags(ep, FI_TAGGED) });
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, uint64_t tag, void *context)
{
	struct weft_op op = { iov,
			      count,
			      .addr = addr,
			      .tag = tag,
			      .context = context,
			      .flags = weft_tx_flags(ep, FI_TAGGED) };

	return weft_api_sendv(ep, &op, desc);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct weft_op op = weft_op_of_tagged(msg);

	return weft_api_sendmsg(ep, &op, msg->desc, flags);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr,
			     uint64_t tag)
{
	return weft_api_send(
		ep, buf, NULL,
		(struct weft_op){
			.len = len, .addr = addr, .tag = tag, .flags = FI_TAGGED | FI_INJECT });
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t addr, uint64_t tag, void *context)
{
	const uint64_t flags = weft_tx_flags(ep, FI_TAGGED | FI_REMOTE_CQ_DATA);

	return weft_api_send(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .tag = tag,
					       .data = data,
					       .context = context,
					       .flags = flags });
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t addr, uint64_t tag)
{
	const uint64_t flags = FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA;

	return weft_api_send(
		ep, buf, NULL,
		(struct weft_op){
			.len = len, .addr = addr, .tag = tag, .data = data, .flags = flags });
}

const struct fi_ops_tagged weft_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
