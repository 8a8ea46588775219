/* SPDX-License-Identifier: BSD-2-Clause */
/* The fi_msg(3) calls. */
#include "api/xfer/msg_common.h"

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return weft_api_recv(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .context = context,
					       .flags = weft_rx_flags(ep, FI_MSG) });
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	struct weft_op op = { iov, count, .addr = addr, .context = context,
			      .flags = weft_rx_flags(ep, FI_MSG) };

	return weft_api_recvv(ep, &op, desc);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct weft_op op = weft_op_of_msg(msg);

	return weft_api_recvmsg(ep, &op, msg->desc, flags);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t addr,
			void *context)
{
	return weft_api_send(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .context = context,
					       .flags = weft_tx_flags(ep, FI_MSG) });
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t addr, void *context)
{
	struct weft_op op = { iov, count, .addr = addr, .context = context,
			      .flags = weft_tx_flags(ep, FI_MSG) };

	return weft_api_sendv(ep, &op, desc);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct weft_op op = weft_op_of_msg(msg);

	return weft_api_sendmsg(ep, &op, msg->desc, flags);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr)
{
	return weft_api_send(
		ep, buf, NULL,
		(struct weft_op){ .len = len, .addr = addr, .flags = FI_MSG | FI_INJECT });
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t addr, void *context)
{
	const uint64_t flags = weft_tx_flags(ep, FI_MSG | FI_REMOTE_CQ_DATA);

	return weft_api_send(ep, buf, desc,
			     (struct weft_op){ .len = len,
					       .addr = addr,
					       .data = data,
					       .context = context,
					       .flags = flags });
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t addr)
{
	const uint64_t flags = FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA;

	return weft_api_send(
		ep, buf, NULL,
		(struct weft_op){ .len = len, .addr = addr, .data = data, .flags = flags });
}

const struct fi_ops_msg weft_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};
