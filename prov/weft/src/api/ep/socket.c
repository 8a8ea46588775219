/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/socket.h"

#include "api/ep/ep.h"
#include "api/nosys.h"
#include "api/xfer/msg_common.h"

#define SEND_FLAGS (weft_socket_op_flags(FI_SEND) | FI_MSG | FI_SEND | FI_MORE)
#define RECV_FLAGS (FI_PEEK | FI_MSG | FI_RECV | FI_MORE)

const char *weft_socket_unsupported(const struct fi_info *hints)
{
	if (hints->tx_attr && (hints->tx_attr->op_flags & ~weft_socket_op_flags(FI_SEND)))
		return "tx_attr->op_flags";
	if (hints->rx_attr && hints->rx_attr->op_flags)
		return "rx_attr->op_flags";
	if (hints->tx_attr && hints->tx_attr->rma_iov_limit)
		return "tx_attr->rma_iov_limit";
	if (hints->ep_attr->tx_ctx_cnt == FI_SHARED_CONTEXT)
		return "ep_attr->tx_ctx_cnt";
	if (hints->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT)
		return "ep_attr->rx_ctx_cnt";
	if (hints->domain_attr && hints->domain_attr->cq_data_size)
		return "domain_attr->cq_data_size";
	return NULL;
}

void weft_socket_adjust_info(struct fi_info *info)
{
	size_t *buffered = &info->rx_attr->total_buffered_recv;

	*buffered = info->ep_attr->type == WEFT_EP_SOCK_STREAM ? WEFT_CREDITS :
								 weft_max(*buffered, WEFT_CREDITS);
	info->tx_attr->rma_iov_limit = 0;
	info->ep_attr->mem_tag_format = 0;
	info->domain_attr->cq_data_size = 0;
}

static ssize_t transfer(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags, bool sends)
{
	const uint64_t unknown = flags & ~(sends ? SEND_FLAGS : RECV_FLAGS);
	struct weft_op op = { msg->msg_iov, msg->iov_count, .addr = msg->addr, .flags = flags };
	struct weft_ep *ep = weft_ep_of(fid);
	struct weft_engine *engine;
	ssize_t ret;

	if (unknown)
		return weft_api_error_flags(unknown);
	ret = (sends ? weft_api_check_send : weft_api_check_recv)(fid, &op, msg->desc);
	if (ret)
		return ret;
	engine = weft_engine_lock(&ep->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	ret = sends ? weft_socket_send(ep, &op) : weft_socket_recv(ep, &op);
	weft_engine_unlock(engine);
	return ret;
}

static ssize_t socket_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return transfer(ep, msg, flags, false);
}

static ssize_t socket_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, void *context)
{
	return socket_recvmsg(ep, &(struct fi_msg){ iov, desc, count, .addr = addr },
			      weft_ep_handle_of(ep)->rx_flags);
}

static ssize_t socket_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t addr,
			   void *context)
{
	return socket_recvv(ep, &(struct iovec){ buf, len }, &desc, 1, addr, context);
}

static ssize_t socket_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return transfer(ep, msg, flags, true);
}

static ssize_t socket_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t addr, void *context)
{
	return socket_sendmsg(ep, &(struct fi_msg){ iov, desc, count, .addr = addr },
			      weft_ep_handle_of(ep)->tx_flags);
}

static ssize_t socket_send(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			   fi_addr_t addr, void *context)
{
	return socket_sendv(ep, &(struct iovec){ (void *)buf, len }, &desc, 1, addr, context);
}

static ssize_t socket_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t addr)
{
	const struct iovec iov = { (void *)buf, len };

	return socket_sendmsg(ep, &(struct fi_msg){ &iov, NULL, 1, .addr = addr }, FI_INJECT);
}

/* The stub for tagged and remote CQ data calls. Like weft_nosys(), it fits any slot of a table. */
static long unsupported(void)
{
	return weft_api_error(EP_DATA, FI_ENOSYS,
			      "a socket endpoint has no tags and no remote data\n");
}

#define UNSUPPORTED(table, member) \
	.member = WEFT_STUB_CAST(((struct table *)NULL)->member, unsupported)

static const struct fi_ops_msg msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = socket_recv,
	.recvv = socket_recvv,
	.recvmsg = socket_recvmsg,
	.send = socket_send,
	.sendv = socket_sendv,
	.sendmsg = socket_sendmsg,
	.inject = socket_inject,
	UNSUPPORTED(fi_ops_msg, senddata),
	UNSUPPORTED(fi_ops_msg, injectdata),
};

static const struct fi_ops_tagged tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	UNSUPPORTED(fi_ops_tagged, recv),
	UNSUPPORTED(fi_ops_tagged, recvv),
	UNSUPPORTED(fi_ops_tagged, recvmsg),
	UNSUPPORTED(fi_ops_tagged, send),
	UNSUPPORTED(fi_ops_tagged, sendv),
	UNSUPPORTED(fi_ops_tagged, sendmsg),
	UNSUPPORTED(fi_ops_tagged, inject),
	UNSUPPORTED(fi_ops_tagged, senddata),
	UNSUPPORTED(fi_ops_tagged, injectdata),
};

void weft_socket_set_ops(struct weft_ep_handle *handle)
{
	handle->msg = msg_ops;
	handle->tagged = tagged_ops;
	handle->fid.rma = &weft_no_rma;
	handle->fid.atomic = &weft_no_atomic;
}

int weft_socket_control(struct weft_ep *ep, int command, void *arg)
{
	struct weft_engine *engine;
	int fd;

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return weft_api_error(EP_CTRL, FI_EINVAL, "the command's argument is NULL\n");
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = FI_WAIT_FD;
		return 0;
	}
	engine = weft_engine_lock_remote(&ep->member);
	fd = weft_socket_fd(ep);
	weft_engine_unlock_remote(engine);
	if (fd < 0)
		return fd;
	*(int *)arg = fd;
	return 0;
}

int weft_socket_getpeer(struct weft_api_ep *ep, void *bytes, size_t *len)
{
	struct weft_engine *engine = weft_engine_lock(&ep->ep.member);
	struct weft_addr source;

	if (!engine)
		return -FI_EOPBADSTATE;
	source = ep->socket.source;
	weft_engine_unlock(engine);
	if (!source.version)
		return weft_api_error(EP_CTRL, FI_ENOTCONN, "no datagram has been received yet\n");
	return weft_copy_name_out(&source, ep->domain->addr_format, bytes, len);
}
