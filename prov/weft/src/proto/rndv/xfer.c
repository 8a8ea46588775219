/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rndv/xfer.h"

#include "base/log.h"
#include "base/param.h"
#include "proto/core/send_op.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

bool weft_rndv_xfer_is_faster(struct weft_chan *chan, size_t len)
{
	return chan->cma && len >= chan->device->cma->min_len &&
	       (len > weft_params.eager_max || chan->device->cma->preferred(chan, len));
}

bool weft_rndv_xfer_is_revocable(struct weft_chan *chan)
{
	return chan->cma && chan->device->cma->guard_reads(chan);
}

bool weft_rndv_xfer_send(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 struct iovec bytes, bool exposed, struct weft_rndv_desc *desc)
{
	const struct weft_op op = { &bytes, 1, .len = bytes.iov_len };
	struct weft_send *send = ep->tx_count < WEFT_OPS_MAX ? weft_send_create(ep, peer, &op) :
							       NULL;

	if (!send)
		return false;
	send->state = WEFT_SEND_RTS_SENT;
	send->xfer = xfer;
	weft_list_append(&peer->rndv.rts_sent, &send->txq.entry);
	xfer->send = send;
	*desc = exposed ? weft_rndv_expose(ep, send) :
			  (struct weft_rndv_desc){ .id = weft_pool_index(&ep->sends, send) };
	return true;
}

bool weft_rndv_xfer_recv(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 const struct weft_rndv_desc *desc, size_t len, void *buf)
{
	struct weft_recv *recv = weft_pool_get(&ep->xfer_recvs);

	if (!recv)
		return false;
	recv->size = len;
	recv->iov_count = buf != NULL;
	recv->iov[0] = (struct iovec){ buf, len };
	recv->msg = (struct weft_envelope){ .peer = peer, .len = len };
	recv->xfer = xfer;
	xfer->recv = recv;
	weft_rndv_recv_start(ep, recv, desc);
	return true;
}

void weft_rndv_xfer_revoke(struct weft_peer *peer, struct weft_rndv_xfer *xfer)
{
	struct weft_chan *chan = peer->conn.chan;
	bool exposed = xfer->send;

	weft_rdma_handle_release(&xfer->rdma);
	if (xfer->send)
		xfer->send->revoked = true;
	if (xfer->recv)
		exposed = weft_rndv_recv_detach_buffer(xfer->recv);
	if (!exposed)
		return;
	weft_info(EP_DATA, "a buffer was revoked in mid-transfer; no more CMA with this peer\n");
	weft_chan_revoke_cma(chan);
}
